import asyncio
import io
import json
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

from clawtree.core.chat import client as chat_client
from clawtree.core.errors import ClawtreeError, Fault, InputError
from clawtree.core.storage.images import from_data_url
from clawtree.grounding.data.items import Answer, Item, Target
from clawtree.grounding.inference.dispatch import MAX_ERRORS_IN_A_ROW, Dispatch
from clawtree.grounding.inference.endpoint_model import EndpointModel
from clawtree.grounding.inference.grounder import Grounder
from clawtree.grounding.inference.job import infer
from clawtree.grounding.inference.options import Options
from clawtree.grounding.profile import load_grounding_profile
from clawtree.grounding.scoring.judged import judge_file
from tests.support.commands import run_json
from tests.support.judge import JUDGE_KEY, running_judge
from tests.support.paths import FIXTURES

OWN_PROFILE = str(FIXTURES / "grounding-v1/profile.yaml")


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Four screenshots, each with one red square."""
    monkeypatch.setenv("CLAWTREE_ENDPOINT_KEY", JUDGE_KEY)
    monkeypatch.setattr(chat_client, "RETRY_WAITS_S", (0,))
    records = []
    for index in range(4):
        image, box = (
            Image.new("RGB", (400, 200), "white"),
            [10 + 120 * index, 40 * index, 22 + 120 * index, 40 * index + 12],
        )
        image.paste("red", box)
        image.save(tmp_path / f"{index}.png")
        records.append({"id": index, "image": f"{index}.png", "answer": box, "question": f"square {index}"})
    (tmp_path / "items.json").write_text(json.dumps(records))
    return tmp_path / "items.json"


def shown(request):
    url = next(part for part in request["messages"][-1]["content"] if "image_url" in part)["image_url"]["url"]
    return Image.open(io.BytesIO(from_data_url(url)))


def red_spot(request):
    image = shown(request)
    rows, columns = np.nonzero(np.asarray(image)[:, :, 1] < 100)
    return round(columns.mean() / image.width * 1000), round(rows.mean() / image.height * 1000)


def pointing(request):
    return "[{},{}]".format(*red_spot(request))


class LocalGrounder:
    """A grounder without Ray. It starts in the loop that uses it."""

    def __init__(self, options, model, profile, key):
        self._make = lambda: Grounder(
            EndpointModel(options.endpoint, key, model, profile.sampling), profile, options.verbatim
        )

    async def answer(self, item, screenshot):
        await (grounder := self._make()).start()
        try:
            return await grounder.answer(item, screenshot)
        finally:
            await grounder.close()


@contextmanager
def in_process(*arguments):
    yield [LocalGrounder(*arguments)]


def asked(data, server, profile="mai-ui", **options):
    out = options.pop("out", data.with_name("out.jsonl"))
    return infer(
        Options(data, out, "screenspot-pro", profile, endpoint=server.url, concurrency=1, **options), in_process
    )


def summary(data):
    return judge_file(data.with_name("out.jsonl"), None, None, None).summary()


def test_a_request_is_as_its_profile_pins_it(data):
    with running_judge(pointing) as server:
        result = asked(data, server)
    request = server.requests[0]
    assert [request[key] for key in ("model", "temperature", "max_tokens")] == ["Tongyi-MAI/MAI-UI-8B", 0, 256]
    assert [message["role"] for message in request["messages"]] == ["system", "user"]
    assert request["messages"][1]["content"][0] == {"type": "text", "text": "square 0\n"}
    assert shown(request).size == (384, 192)
    assert (summary(data)["correct"], summary(data)["profile_hash"]) == (4, result["profile_hash"])


def test_the_same_command_asks_only_what_failed_or_was_cut_off(data):
    out = data.with_name("out.jsonl")
    with running_judge((503, "busy"), pointing, (400, f"bad {JUDGE_KEY}"), pointing) as server:
        assert asked(data, server)["errors"] == 1
        assert [summary(data)[key] for key in ("n", "correct", "errors")] == [4, 3, 1]
        assert JUDGE_KEY not in out.read_text()
        out.write_bytes(out.read_bytes()[:-40])
        server.requests.clear()
        assert asked(data, server)["errors"] == 0
        assert [request["messages"][1]["content"][0]["text"] for request in server.requests] == [
            "square 3\n",
            "square 1\n",
        ]
        assert asked(data, server)["asked"] == 0
    assert [json.loads(line)["id"] for line in out.read_text().splitlines()] == ["0", "1", "2", "3"]
    assert summary(data)["correct"] == 4


def test_a_file_is_never_continued_under_other_settings_nor_overwritten(data):
    with running_judge(pointing) as server:
        asked(data, server, limit=1)
        for other in [{"model": "other"}, {"profile": "maiui"}, {"zoom": 0.5}, {"verbatim": True}]:
            with pytest.raises(InputError, match="give another --out"):
                asked(data, server, **other)
        (own := data.with_name("own.jsonl")).write_text('{"id": 1}')
        with pytest.raises(InputError, match="not written by this command"):
            asked(data, server, out=own)
    assert own.read_text() == '{"id": 1}' and len(server.requests) == 1


def test_a_file_is_never_continued_with_another_wording_or_system_prompt(data):
    records = [record | {"system_prompt": ["Point."]} for record in json.loads(data.read_text())]
    data.write_text(json.dumps(records))
    with running_judge(pointing) as server:
        asked(data, server, limit=1)
        for change, message in [({"question": "The square"}, "other words"), ({"system_prompt": "Aim."}, "prompts")]:
            data.write_text(json.dumps([record | change for record in records]))
            with pytest.raises(InputError, match=message):
                asked(data, server)


def test_a_profile_may_move_between_two_runs(data):
    (own := data.with_name("own.yaml")).write_text("extends: mai-ui")
    with running_judge(pointing) as server:
        asked(data, server, str(own), limit=1)
        asked(data, server, str(own.rename(data.with_name("moved.yaml"))))
    assert summary(data)["correct"] == 4


def test_neither_a_broken_reply_nor_a_parsed_call_counts_against_the_model(data):
    def parsed(request):
        arguments = json.dumps({"action": "left_click", "coordinate": red_spot(request)})
        return {"message": {"content": None, "tool_calls": [{"function": {"name": "use", "arguments": arguments}}]}}

    with running_judge({"message": {"content": ""}, "finish_reason": "error"}, parsed) as server:
        asked(data, server, "qwen3vl")
    assert summary(data)["correct"] == 4


def test_zoom_corrects_a_near_miss(data):
    def rough_until_zoomed(request):
        x, y = red_spot(request)
        return f"at {x}/{y}" if shown(request).size == (640, 320) else f"at {x + 60}/{y}"

    with running_judge(rough_until_zoomed) as server:
        asked(data, server, OWN_PROFILE, zoom=0)
        assert summary(data)["correct"] == 0
        data.with_name("out.jsonl").unlink()
        asked(data, server, OWN_PROFILE)
    assert summary(data)["correct"] == 4 and len(server.requests) == 12


def test_a_records_own_prompt_is_sent_as_it_is(data):
    records = [record | {"system_prompt": ["Theirs, {{width}}."]} for record in json.loads(data.read_text())]
    data.write_text(json.dumps(records))
    with running_judge(pointing) as server:
        asked(data, server, "uivenus15", limit=1)
    system, user = server.requests[0]["messages"]
    assert system["content"] == "Theirs, {{width}}."
    assert [part.get("text") for part in user["content"]] == [None, "square 0"]


def test_an_endpoints_refusals(data, monkeypatch):
    with running_judge((400, "Use 'max_completion_tokens' instead."), pointing) as server:
        assert asked(data, server, limit=1)["errors"] == 0
        assert server.requests[1]["max_completion_tokens"] == 256 and "max_tokens" not in server.requests[1]
        monkeypatch.setenv("CLAWTREE_ENDPOINT_KEY", "wrong")
        with pytest.raises(InputError, match="set CLAWTREE_ENDPOINT_KEY"):
            asked(data, server)


class Scripted:
    def __init__(self, answer, lives=1000):
        self._answer, self._lives = answer, lives

    async def answer(self, item, screenshot):
        await asyncio.sleep(0)
        self._lives -= 1
        if self._lives < 0:
            raise Fault("engine", "it died")
        return self._answer


async def dispatched(data, workers, count):
    jobs = [(Item(str(index), "Go", "0.png", (400, 200), Target("refusal")), data.parent) for index in range(count)]
    kept = {}
    await Dispatch(jobs, lambda job, answer: kept.update({int(job[0].id): answer.reply})).run(workers, 2)
    return kept


async def test_a_lost_workers_items_go_to_the_others(data):
    kept = await dispatched(data, [Scripted(Answer("a"), lives=1), Scripted(Answer("b"))], 9)
    assert sorted(kept[index] for index in range(9)) == ["a", *"b" * 8]
    with pytest.raises(ClawtreeError, match="every worker is lost"):
        await dispatched(data, [Scripted(Answer("a"), lives=1)], 3)
    with pytest.raises(ClawtreeError, match="in a row failed"):
        await dispatched(data, [Scripted(Answer(error="down"))], 2 * MAX_ERRORS_IN_A_ROW)


async def test_a_damaged_screenshot_fails_only_its_item():
    grounder = Grounder(None, load_grounding_profile("mai-ui", "screenspot-pro"), verbatim=False)
    answer = await grounder.answer(Item("a", "Go", "a.png", (400, 200), Target("refusal")), b"junk")
    assert answer == Answer(error="the screenshot cannot be decoded (UnidentifiedImageError)")


def test_the_flags_become_the_engines_settings(data):
    def options(**flags):
        return Options(data, data, "screenspot-pro", "mai-ui", **flags)

    assert options(engine="transformers").engine_settings == options().engine_settings
    served = options(vllm_args="--max-model-len 8192", gpus=2)
    assert (served.engine_settings.name, served.engine_settings.tensor_parallel) == ("vllm", 2)
    assert (served.context, served.in_flight) == (8192, 32)
    contexts = [options(vllm_args=f"--max-model-len={length}").context for length in ("8k", "8K", "25.6k")]
    assert contexts == [8000, 8192, 25600]
    with pytest.raises(InputError, match="--gpus above 1 needs vLLM; add --engine vllm"):
        options(gpus=2)
    with pytest.raises(InputError, match="need --engine vllm"):
        options(engine="transformers", vllm_python="python")


@pytest.mark.slow
def test_the_three_commands_on_ray(data):
    folder, key = data.parent, {"CLAWTREE_ENDPOINT_KEY": JUDGE_KEY}
    words = ["grounding", "infer", data, "--benchmark", "screenspot-v2", "--profile", "mai-ui", "--out", "p.jsonl"]
    with running_judge("[500,999]", pointing) as server:
        assert run_json(folder, *words, "--endpoint", server.url, "--workers", 2, env=key)["asked"] == 4
    judged = run_json(folder, "grounding", "judge", "p.jsonl")
    assert [judged[key] for key in ("n", "correct", "accuracy")] == [4, 3, 0.75]
    assert run_json(folder, "grounding", "metric", "p.jsonl", "--draw", "misses")["drawn"] == 1
