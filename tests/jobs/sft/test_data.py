"""Chat files as people save them, and what `sft` refuses before it starts."""

import json
import shutil

import pytest

from clawtree.api import InputError, load_settings, sft
from clawtree.core.storage.checkpoints import DataPosition, new_checkpoint
from clawtree.core.storage.run_folder import RunFolder
from clawtree.jobs.config.sft_settings import SftSettings
from clawtree.jobs.plan.plan import prepare
from clawtree.jobs.sft.chats import read_chats
from clawtree.jobs.sft.examples import Examples, load_examples
from clawtree.jobs.sft.job import learning_rate
from tests.support.paths import FIXTURES
from tests.support.proxy import text_of

FIXTURE = FIXTURES / "collect-v1"
TOOLS = [{"type": "function", "function": {"name": "read", "description": "Reads.", "parameters": {"type": "object"}}}]


def calling(path, id):
    return {"id": id, "type": "function", "function": {"name": "read", "arguments": json.dumps({"path": path})}}


CHAT = {
    "messages": [
        {"role": "user", "content": "Read café."},
        {"role": "assistant", "content": None, "reasoning_content": "Hm.", "tool_calls": [calling("a", "one")]},
        {"role": "tool", "content": "See b.", "tool_call_id": "one"},
        {"role": "assistant", "content": None, "tool_calls": [calling("b", "two")]},
        {"role": "tool", "content": "Nothing.", "tool_call_id": "two"},
        {"role": "assistant", "content": "It is empty."},
    ],
    "tools": TOOLS,
}
LINE = json.dumps(CHAT, ensure_ascii=False)


def demonstrations_in(tmp_path, data, name="chats.jsonl"):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return [demonstrations for _, demonstrations in read_chats(tmp_path / name)]


def inline(message):
    if not message.get("tool_calls"):
        return {"role": message["role"], "content": message["content"]}
    thinking = "<think>Hm.</think>" * ("reasoning_content" in message)
    return {
        "role": "assistant",
        "content": f"{thinking}<tool_call>{json.dumps(message['tool_calls'][0]['function'])}</tool_call>",
    }


@pytest.mark.parametrize(
    "saved",
    [
        f"\ufeff\r\n{LINE}\r\n\r\n",
        json.dumps([CHAT], indent=2),
        LINE.replace('"role": "user"', '"Role": "User"').replace('"messages"', '"Messages"'),
        LINE.replace('"two"', '"one"'),
        LINE.replace("reasoning_content", "thinking"),
        LINE.replace(json.dumps('{"path": "a"}'), '{"path": "a"}'),
        json.dumps({"messages": json.dumps(CHAT["messages"]), "tools": json.dumps([TOOLS[0]["function"]])}),
        json.dumps(CHAT | {"messages": list(map(inline, CHAT["messages"]))}),
    ],
)
def test_other_ways_to_save_a_chat_give_the_same_tokens(tmp_path, tiny_model, saved):
    assert examples_of(tmp_path, tiny_model, saved).digest() == examples_of(tmp_path, tiny_model, LINE).digest()
    assert demonstrations_in(tmp_path, saved)[0][0].reply.reasoning == "Hm."


def examples_of(tmp_path, model, data=None, *words):
    if data is not None:
        (tmp_path / "chats.jsonl").write_bytes(data if isinstance(data, bytes) else data.encode())
    words = [f"model={model}", f"sft.data={tmp_path}/chats.jsonl", f"run.dir={tmp_path}/run", *words]
    with prepare("sft", load_settings(None, words)) as plan:
        return load_examples(plan)


def trained_text(examples):
    return [text_of(call.reply) for each in examples.conversations for call in each.calls if call.reply]


def test_only_assistant_messages_of_weight_1_are_trained(tmp_path, tiny_model):
    chat = json.loads(LINE)
    chat["messages"][1]["weight"] = 0
    examples = examples_of(tmp_path, tiny_model, json.dumps(chat))
    assert trained_text(examples) == [
        '<tool_call>\n{"name": "read", "arguments": {"path": "b"}}\n</tool_call><|im_end|>',
        "It is empty.<|im_end|>",
    ]
    assert '{"path": "a"}' in text_of(examples.conversations[0].tokens(2))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{oops", "JSON"),
        ('{"conversations": []}', "`messages`"),
        ('{"messages": [{"role": "user", "content": "?"}]}', "no assistant message"),
        ('{"messages": [{"role": "narrator", "content": "?"}]}', "`role`"),
        (LINE.replace('"content": "It', '"weight": 0.5, "content": "It'), "`weight`"),
        (LINE.replace('"tool_calls"', '"function_call"'), "`function_call`"),
        (LINE.replace('"See b."', '[{"type": "image_url", "image_url": {"url": "x"}}]'), "image"),
        (LINE.replace('"It is empty."', '[{"type": "tool_use", "name": "read"}]'), "tool_use"),
        (json.dumps({"messages": CHAT["messages"]}), "no `tools`"),
        (json.dumps({"messages": list(map(inline, CHAT["messages"]))}), "no `tools`"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    with pytest.raises(InputError, match=f"chats.jsonl, line 3: .*{cause}"):
        demonstrations_in(tmp_path, f"{LINE}\n\n{line}\n")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named(tmp_path, encoding):
    with pytest.raises(InputError, match="line 1: the text is not UTF-8"):
        demonstrations_in(tmp_path, LINE.encode(encoding))


def test_a_stored_collection_and_its_export_still_train(tmp_path, tiny_model):
    run = shutil.copytree(FIXTURE, tmp_path / "collected")
    of_run, of_file = (examples_of(tmp_path, tiny_model, None, f"sft.data={at}") for at in (run, run / "chats.jsonl"))
    assert trained_text(of_run) == [
        "```bash\nbash /dev/fd/3 3<<'END'\ntouch done\nEND\n```<|im_end|>",
        "Done.<|im_end|>",
    ]
    assert of_run.digest() == of_file.digest()
    everything = examples_of(tmp_path, tiny_model, None, f"sft.data={run}", "collect.min_score=0")
    assert len(everything.conversations) == 2
    starts = run / "rollouts/starts.jsonl"
    starts.write_text(starts.read_text().replace('"collect.min_score": 0.5', '"collect.min_score": 0'))
    assert examples_of(tmp_path, tiny_model, None, f"sft.data={run}").digest() == everything.digest()


def test_a_call_with_broken_arguments_is_not_trained(tmp_path, tiny_model):
    examples = examples_of(tmp_path, tiny_model, LINE.replace(json.dumps('{"path": "b"}'), json.dumps('{"path": "b')))
    assert (examples.unreadable, len(trained_text(examples))) == (1, 2)


@pytest.mark.parametrize(
    ("stored", "renderer"),
    [
        ({"model": "MiniMaxAI/MiniMax-M2"}, "minimax-m2"),
        ({"proxy": {"renderer": "template"}}, "template"),
        ({}, "auto"),
    ],
)
def test_a_run_as_the_model_brings_its_renderer(tmp_path, tiny_model, stored, renderer):
    with RunFolder(tmp_path / "tuned", "sft") as folder:
        folder.write_config({"model": "other"} | stored)
        with new_checkpoint(folder.path, 1, DataPosition(), 1) as checkpoint:
            shutil.copytree(tiny_model, checkpoint.model)
    with prepare("sft", load_settings(None, [f"model={folder.path}", f"run.dir={tmp_path}/next"])) as plan:
        assert plan.settings.proxy.renderer == renderer


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("sft.data=", "no data is given"),
        ("sft.data=missing.jsonl", "missing.jsonl is not there"),
        (f"sft.data=[{FIXTURE},/dev/null]", "/dev/null holds no conversation"),
        (f"sft.data={FIXTURE.with_name('run-v1')}", "holds a run of `train`"),
        ("endpoint=http://127.0.0.1:1", "cannot be fine-tuned"),
        ("context=8", "raise `context`"),
    ],
)
def test_wrong_input(tmp_path, tiny_model, word, message):
    words = [f"model={tiny_model}", f"sft.data={FIXTURE}/chats.jsonl", f"run.dir={tmp_path}/run", word]
    with pytest.raises(InputError, match=message):
        sft(load_settings(None, words))


def test_a_run_is_not_resumed_on_other_data(tmp_path, tiny_model):
    with RunFolder(tmp_path / "run", "sft") as folder:
        folder.write_summary(
            {"data_digest": examples_of(tmp_path / "run/.other", tiny_model, None, f"sft.data={FIXTURE}").digest()}
        )
        folder.write_config({"model": str(tiny_model), "context": 8192, "verifier": {"averaging": "reward"}})
        with new_checkpoint(folder.path, 1, DataPosition(), 1):
            pass
    (tmp_path / "chats.jsonl").write_text(LINE)
    words = [f"model={tiny_model}", f"sft.data={tmp_path}/chats.jsonl", f"run.dir={tmp_path}/run"]
    with pytest.raises(InputError, match="was started on other data"):
        sft(load_settings(None, words))


def test_each_epoch_has_every_conversation_once_in_even_batches():
    examples, settings = Examples(list(range(11))), SftSettings(epochs=2, batch_size=5)
    batches = [examples.batch(step, settings, 0) for step in range(1, examples.steps(settings) + 1)]
    assert list(map(len, batches)) == [4, 4, 3] * 2
    assert [sorted(n for batch in epoch for n in batch) for epoch in (batches[:3], batches[3:])] == [
        list(range(11))
    ] * 2
    assert batches[:3] != batches[3:]


def test_the_rate_rises_then_falls_to_a_tenth():
    rates = [learning_rate(step, 5, SftSettings(lr=1, warmup=0.4)) for step in range(1, 6)]
    assert rates == pytest.approx([0.5, 1, 1, 0.55, 0.1])
