import asyncio
import json
import socket
import urllib.request

import anthropic
import openai
import pytest

from clawtree.api import read_rollouts
from clawtree.cli.commands.evaluation import show_evaluation
from tests.support.commands import alive, free_port, named, started
from tests.support.proxy import ADMIN_KEY, KEY, ScriptedEngine, running_proxy, scripted_backend
from tests.support.rollouts import fenced, write_task


def accepts(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def is_healthy(url):
    try:
        with urllib.request.urlopen(f"{url}/health") as health:
            return health.status == 200
    except OSError:
        return False


def admin_post(url, **body):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Authorization": f"Bearer {ADMIN_KEY}"})
    with urllib.request.urlopen(request) as response:
        return json.load(response)


@pytest.mark.slow
def test_the_official_clients_work_against_serve(tmp_path, tiny_model):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    words = [
        "serve",
        f"model={tiny_model}",
        f"port={port}",
        "run.dir=run",
        "sampling.temperature=0",
        "ray.dashboard=no",
    ]
    request = {"model": "m", "messages": [{"role": "user", "content": "hello"}], "max_tokens": 6}
    overlong = request | {"messages": [{"role": "user", "content": "x" * 9000}]}
    with started(tmp_path, *words, env={"CLAWTREE_API_KEY": KEY, "CLAWTREE_ADMIN_KEY": ADMIN_KEY}) as running:
        running.wait_until(lambda: accepts(port))
        assert is_healthy(url)
        with openai.OpenAI(base_url=f"{url}/v1", api_key=KEY) as client:
            client.chat.completions.create(**request)
        (replica,) = named(running.family(), "ServeReplica")
        replica.kill()
        running.wait_until(lambda: not alive([replica]) and is_healthy(url))
        with openai.OpenAI(base_url=f"{url}/v1", api_key=KEY) as client:
            text = client.chat.completions.create(**request).choices[0].message.content
            chunks = client.chat.completions.create(**request, stream=True)
            assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text != ""
            with pytest.raises(openai.AuthenticationError):
                client.with_options(api_key="wrong").chat.completions.create(**request)
            with pytest.raises(openai.BadRequestError, match="maximum context length") as refused:
                client.chat.completions.create(**overlong)
            assert refused.value.code == "context_length_exceeded"
        with anthropic.Anthropic(base_url=url, api_key=KEY) as client:
            assert client.messages.create(**request).content[0].text == text
            with client.messages.stream(**request) as stream:
                assert stream.get_final_text() == text
            with pytest.raises(anthropic.AuthenticationError):
                client.with_options(api_key="wrong").messages.create(**request)
            with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
                client.messages.create(**overlong)
        opened = admin_post(f"{url}/admin/rollouts", task="greet")
        with openai.OpenAI(base_url=f"{url}/v1", api_key=opened["key"]) as client:
            assert client.responses.create(model="m", input="hello", max_output_tokens=6).output_text == text
        admin_post(f"{url}/admin/rollouts/{opened['id']}/reward", reward=0.5)
        assert ("greet", 0.5) in [(rollout.task, rollout.score) for rollout in read_rollouts(tmp_path / "run")]
        family = running.family()
        assert running.press_ctrl_c() == 0, running.errors
        assert not alive(family)
    stored = sorted((len(rollout.calls), rollout.end) for rollout in read_rollouts(tmp_path / "run"))
    assert stored == [(1, "finished"), (1, "interrupted"), (4, "")]
    assert KEY not in (tmp_path / "run/config.yaml").read_text()


@pytest.mark.parametrize(
    "where",
    [[], pytest.param(["ray.address=local", "ray.dashboard=false"], marks=pytest.mark.slow)],
    ids=["in process", "on Ray"],
)
async def test_eval_against_an_endpoint(tmp_path, renderer, capsys, where):
    write_task(tmp_path / "tasks/solved", metadata={"category": "[red]files\x1b[2J"})
    write_task(tmp_path / "tasks/half", "echo 0.5")
    write_task(tmp_path / "tasks/broken", "exit 1")
    async with running_proxy(scripted_backend(renderer, ScriptedEngine(fenced("touch done")))) as server:
        words = ["eval", "tasks=tasks", f"endpoint={server.url}/v1", "harness.max_turns=2"]
        words += ["tasks.attempts=2", *where]
        scratch = tmp_path / ("scratch" * 12)  # No socket's path under it is short enough.
        scratch.mkdir()
        variables = {"CLAWTREE_ENDPOINT_KEY": KEY, "TMPDIR": str(scratch)}
        with started(tmp_path, *words, "--json", env=variables) as running:
            output, _ = await asyncio.to_thread(running.process.communicate)
    assert running.process.returncode == 1
    assert "between 0.500 and 0.833" in running.errors
    assert ("Prometheus metrics" in running.errors) == bool(where)
    assert not list(scratch.iterdir())
    summary = json.loads(output)
    assert (summary["ends"], summary["cut_attempts"]) == ({"turns": 4}, 0)
    assert summary["tasks"] == {"broken": None, "half": 0.5, "solved": 1}
    assert (summary["mean_score"], summary["scored"], summary["faults"]) == (0.75, 4, {"checker": 6})
    assert (summary["overall"]["pass_at"]["2"]["value"], summary["overall"]["lost_attempts"]) == (0.5, 2)
    assert [own["mean_score"]["value"] for own in summary["by_category"].values()] == [0.5, 1]
    assert summary["scores"] == {"shell": {"broken": [], "half": [0.5, 0.5], "solved": [1, 1]}}
    show_evaluation(summary)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "category [red]files [2J 1" + " 1.000 [0.025, 1.000]" * 3 + " 0" in lines
    assert "turns 4 limited by harness.max_turns" in lines
    assert lines[-1].startswith("broken shell checker: ")
    assert not any(KEY.encode() in path.read_bytes() for path in (tmp_path / "runs").rglob("*") if path.is_file())
