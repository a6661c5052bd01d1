"""Each layout of a chat file gives the tokens that the same conversation gives as OpenAI messages."""

import json

import pyarrow
import pytest
from pyarrow import parquet

from clawtree.api import InputError, load_settings
from clawtree.core.storage.images import data_url, image_hash
from clawtree.jobs.plan.plan import prepare
from clawtree.jobs.sft.chats import read_chats
from clawtree.jobs.sft.examples import load_examples
from clawtree.proxy.rendering.demonstrations import tokenize_demonstrations
from clawtree.proxy.rendering.family_renderer import load_renderer
from tests.support.models import save_vision_model
from tests.support.proxy import text_of
from tests.support.vision import picture

CAT = picture(0)
DOG = picture(1)
READ = {"name": "read", "description": "Reads.", "parameters": {"type": "object", "properties": {"path": {}}}}


def said(role, content, **fields):
    return {"role": role, "content": content, **fields}


def shared(*pairs):
    return [{"from": speaker, "value": text} for speaker, text in pairs]


def image(data):
    return {"type": "image_url", "image_url": {"url": data_url(data)}}


def text(words):
    return {"type": "text", "text": words}


SYSTEM = said("system", "Be brief.")
FIRST = [said("user", "Hi"), said("assistant", "Hello.")]
SECOND = [said("user", "Add\n1 and 2"), said("assistant", "3")]


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    return load_renderer(save_vision_model(tmp_path_factory.mktemp("qwen"), "qwen3_vl"), "qwen")


@pytest.fixture(scope="module")
def renderer(tiny_model):
    return load_renderer(tiny_model, "tiny")


def save(folder, rows, name):
    path = folder / name
    if name.endswith(".parquet"):
        parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif name.endswith(".json"):
        path.write_text(json.dumps(rows, indent=1))
    else:
        path.write_text("\n".join(map(json.dumps, rows)))
    return path


def calls_of(renderer, folder, row, name="a.jsonl"):
    ((_, demonstrations),) = read_chats(save(folder, [row], name))
    return tokenize_demonstrations(renderer, demonstrations, 4096).calls


def tokens_of(*arguments):
    return [(call.added, call.reply, call.media) for call in calls_of(*arguments)]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.parquet"])
@pytest.mark.parametrize(
    "row",
    [
        {"system": "Be brief.", "messages": FIRST + SECOND, "conversation_id": 7, "prompt": "Hi", "score": 0.5},
        {"system": "Be brief.", "messages": [SYSTEM, *FIRST, *SECOND]},
        {"messages": [{"role": each["role"], "text": each["content"]} for each in [SYSTEM, *FIRST, *SECOND]]},
        {"messages": [SYSTEM, *FIRST, SECOND[0]], "response": "3"},
        {
            "system": "Be brief.",
            "conversations": shared(("human", "Hi"), ("gpt", "Hello."), ("human", "Add\n1 and 2"), ("gpt", "3")),
        },
        {"system": "Be brief.", "history": [["Hi", "Hello."]], "instruction": "Add", "input": "1 and 2", "output": "3"},
        {"prompt": [SYSTEM, FIRST[0]], "completion": [FIRST[1], *SECOND]},
        {"prompt": [SYSTEM, *FIRST, *SECOND]},
        {"input": json.dumps([SYSTEM, FIRST[0]]), "output": json.dumps([FIRST[1], *SECOND]), "reasoning": "off"},
    ],
)
def test_each_layout_and_container_trains_the_same_tokens(renderer, tmp_path, row, name):
    assert tokens_of(renderer, tmp_path, row, name) == tokens_of(
        renderer, tmp_path, {"messages": [SYSTEM, *FIRST, *SECOND]}
    )
    first, second = calls_of(renderer, tmp_path, row, name)
    assert "Be brief." in text_of(first.added)
    assert [text_of(call.reply) for call in (first, second)] == ["Hello.<|im_end|>", "3<|im_end|>"]


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Hi", "completion": "Hello.", "reasoning": "Hm."},
        {"instruction": "Hi", "input": "", "output": "<think>Hm.</think>Hello.", "text": "### Instruction: Hi"},
        {"question": "Hi", "response": "Hello.", "answer": 4, "system_prompt": "", "thinking": "Hm."},
    ],
)
def test_a_pair_of_texts_is_one_exchange(tmp_path, row):
    reply = said("assistant", "Hello.", reasoning_content="Hm.")
    plain = save(tmp_path, [{"messages": [FIRST[0], reply]}], "plain.jsonl")
    assert next(read_chats(save(tmp_path, [row], "a.jsonl")))[1] == next(read_chats(plain))[1]


@pytest.mark.parametrize(
    "row",
    [
        *(
            {"messages": [FIRST[0], FIRST[1] | mask, *SECOND]}
            for mask in ({"weight": 0}, {"step_loss_mask": 0}, {"loss_mask": 0}, {"loss": False}, {"train": False})
        ),
        {"prompt": [*FIRST, SECOND[0]], "completion": [SECOND[1]]},
        {"prompt": [*FIRST, SECOND[0]], "completion": "3"},
    ],
)
def test_a_masked_reply_is_context_and_carries_no_loss(renderer, tmp_path, row):
    first, second = calls_of(renderer, tmp_path, row)
    assert "Hello." in text_of(first.added) and not first.reply
    assert text_of(second.reply) == "3<|im_end|>"


def test_calls_in_the_other_spellings_train_the_same_tokens(renderer, tmp_path):
    call = {"name": "read", "arguments": {"path": "a"}}
    asked = said("user", "Read a.")
    done = said("assistant", "Empty.")
    plain = [asked, said("assistant", "Reading.", tool_calls=[{"id": "1", "function": call}]), said("tool", "0"), done]
    expected = tokens_of(renderer, tmp_path, {"messages": plain, "tools": [{"type": "function", "function": READ}]})
    legacy = [asked, said("assistant", "Reading.", function_call=call), said("function", "0", name="read"), done]
    factory = shared(("human", "Read a."), ("gpt", "Reading."), ("function_call", json.dumps(call)))
    hermes = shared(("human", "Read a."), ("gpt", f"Reading.\n<tool_call>\n{json.dumps(call)}\n</tool_call>"))
    for row in [
        {"messages": legacy, "functions": [READ]},
        {"conversations": factory + shared(("observation", "0"), ("gpt", "Empty.")), "tools": json.dumps([READ])},
        {
            "conversations": hermes + shared(("tool", "<tool_response>\n0\n</tool_response>"), ("gpt", "Empty.")),
            "tools": [{"name": "read", "description": "Reads.", "input_schema": READ["parameters"]}],
        },
    ]:
        assert tokens_of(renderer, tmp_path, row) == expected


def test_parquet_does_not_give_one_tool_the_parameters_of_another(tmp_path):
    def row(name):
        call = {"function": {"name": name, "arguments": {name: "x"}}}
        tool = {"name": name, "parameters": {"properties": {name: {"type": "string"}}}}
        return {"messages": [FIRST[0], {"role": "assistant", "tool_calls": [call]}], "tools": [tool]}

    rows = [row("a"), row("b")]
    table, lines = ([each for _, each in read_chats(save(tmp_path, rows, name))] for name in ("a.parquet", "a.jsonl"))
    assert table == lines


@pytest.mark.parametrize(
    ("prompt", "columns", "name"),
    [
        ("<image><image>Which?", {"images": ["cat.png", "more/dog.png"]}, "a.jsonl"),
        (
            "Which?",
            {"images": [{"bytes": CAT, "path": "gone.png"}, {"bytes": None, "path": "more/dog.png"}]},
            "a.parquet",
        ),
        ([{"type": "image"}, {"type": "image"}, text("Which?")], {"images": [CAT, DOG]}, "a.parquet"),
        (
            [{"type": "image", "image": "cat.png"}, {"type": "image"}, text("Which?")],
            {"image": data_url(DOG)},
            "a.json",
        ),
    ],
)
def test_images_reach_the_tokens_in_their_places(seeing, tmp_path, prompt, columns, name):
    (tmp_path / "more").mkdir()
    (tmp_path / "cat.png").write_bytes(CAT)
    (tmp_path / "more/dog.png").write_bytes(DOG)
    blocks = [said("user", [image(CAT), image(DOG), text("Which?")]), FIRST[1]]
    row = {"prompt": [said("user", prompt)], "completion": "Hello.", **columns}
    tokens = tokens_of(seeing, tmp_path, row, name)
    assert tokens == tokens_of(seeing, tmp_path, {"messages": blocks})
    assert [media.hash for media in tokens[0][2]] == [image_hash(CAT), image_hash(DOG)]


def test_a_model_that_cannot_see_is_not_taught_to_describe_images(tiny_model, tmp_path):
    path = save(tmp_path, [{"messages": FIRST, "images": [data_url(CAT)]}], "a.jsonl")
    words = [f"model={tiny_model}", f"sft.data={path}", f"run.dir={tmp_path}/run"]
    with pytest.raises(InputError, match="line 1 holds an image"), prepare("sft", load_settings(None, words)) as plan:
        load_examples(plan)
    with prepare("sft", load_settings(None, [*words, "sampling.max_image_pixels=0"])) as plan:
        assert len(load_examples(plan).conversations) == 1


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": FIRST, "videos": ["a.mp4"]}, "`videos`"),
        ({"messages": FIRST, "loss_mask": [0, 1]}, "`loss_mask`"),
        ({"messages": FIRST, "weight": 0}, "`weight`"),
        ({"messages": FIRST, "chat_template_kwargs": {"enable_thinking": False}}, "`chat_template_kwargs`"),
        ({"messages": FIRST, "sytem": "Be brief."}, "call it `system`"),
        ({"messages": FIRST, "image_path": "a.png"}, "call it `images`"),
        ({"messages": [SYSTEM, *FIRST], "system": "Be long."}, "`system` differs"),
        ({"messages": FIRST, "conversations": SECOND}, "`messages` and `conversations` differ"),
        ({"messages": FIRST, "output": "Bye."}, "`output` differs"),
        ({"messages": FIRST, "clawtree": {"version": 3}}, "version 3"),
        ({"messages": FIRST, "images": ["gone.png"]}, "gone.png is not in"),
        ({"messages": FIRST, "images": ["https://example.test/a.png"]}, "none is fetched"),
        ({"messages": FIRST, "tools": [{"type": "web_search"}]}, "web_search"),
        ({"prompt": "<image><image>", "completion": "a", "images": ["a.png"]}, "has 1 images.* 2 places"),
        ({"prompt": "Hi", "completion": "Go away.", "label": False}, "`label`"),
        ({"conversations": [*FIRST, SECOND[0]], "chosen": "3", "rejected": "4"}, "`chosen`"),
        ({"prompt": FIRST, "completion": "More."}, "part of a reply"),
        ({"prompt": "Hi"}, "no `completion`"),
        ({"text": "Once upon a time"}, "it has `text`, and no `messages`"),
        ({"messages": [FIRST[0], {"role": "assistant", "body": "Hello."}]}, "`body`"),
        ({"messages": [FIRST[0], {"role": "assistant"}]}, "no `content`"),
        ({"messages": [FIRST[0], FIRST[1] | {"text": "Bye."}]}, "both `content` and `text`"),
        ({"messages": [FIRST[0] | {"train": True}, FIRST[1]]}, "`train` asks"),
        ({"messages": [FIRST[0], said("assistant", [text("a") | {"train": False}])]}, "`train`"),
        ({"messages": [FIRST[0], said("assistant", [image(CAT)])]}, "holds an image"),
    ],
)
def test_what_would_change_the_training_is_refused_by_name(tmp_path, row, cause):
    with pytest.raises(InputError, match=f"a.jsonl, line 2: .*{cause}"):
        list(read_chats(save(tmp_path, [{"messages": FIRST}, row], "a.jsonl")))


def test_a_bad_row_or_a_cut_file_of_parquet_is_named(tmp_path):
    path = save(tmp_path, [{"messages": FIRST}, {"messages": FIRST[:1]}], "a.parquet")
    with pytest.raises(InputError, match=r"a.parquet, row 2: no assistant message"):
        list(read_chats(path))
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        list(read_chats(path))
