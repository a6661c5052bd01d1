import json
import socket
import subprocess

import pytest

from tests.support.commands import CLAWTREE, run_json, started
from tests.support.models import save_model
from tests.support.rollouts import write_task

PROGRESS = ("reading the tasks", "preparing the sandbox")
"""What a slow machine may show first."""


def refusal(folder, *words, **options):
    with started(folder, *words, **options) as running:
        assert running.process.wait(60) == 2
        (line,) = [line for line in running.errors.splitlines() if not line.startswith(PROGRESS)]
    assert not (folder / "runs").exists()
    return line


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train dmeo", "one of: clawgym-mini, demo"),
        ("train demo stesp=1", "did you mean `steps`"),
        ("train", "add tasks=DIR"),
        ("train tiny.yaml context=9000", "give at most 8192"),
        ("train tiny.yaml endpoint=http://127.0.0.1:1", "cannot be trained"),
        ("train tiny.yaml model=./missing", "not a folder"),
        ("train tiny.yaml model=tasks", "has no config.json"),
        ("train tiny.yaml learner.minibatches=3", "raise algorithm.groups_per_step"),
        ("train tiny.yaml algorithm=ppo algorithm.replace_flat=1", "set it to 0"),
        ("train tiny.yaml engine=vllm", "give its Python as engine.python"),
        ("eval tiny.yaml engine=vllm engine.python=missing", "cannot be run"),
        ("eval tasks=missing", "no tasks at missing"),
        ("eval tasks=~nobody-here/t", "no tasks at"),
        ("serve", "CLAWTREE_API_KEY"),
        ("export missing out", "no checkpoint"),
    ],
)
def test_wrong_input_exits_2_with_one_line(tmp_path, recipe, words, message):
    assert message in refusal(tmp_path, *words.split(), env={"CLAWTREE_API_KEY": ""})


def test_a_model_without_a_chat_template_is_named(tmp_path, recipe):
    (save_model(tmp_path / "base") / "chat_template.jinja").unlink()
    assert "no chat template" in refusal(tmp_path, "train", recipe, "model=base")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"quantization_config": {"quant_method": "fp8"}}, "unquantised"),
        ({"rope_parameters": {"rope_type": "longrope"}, "original_max_position_embeddings": 512}, "at most 512"),
    ],
)
def test_a_model_that_would_train_wrongly_is_refused(tmp_path, recipe, changes, message):
    config = save_model(tmp_path / "odd") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    assert message in refusal(tmp_path, "train", recipe, "model=odd", "context=1000")


def test_a_harness_that_cannot_use_a_tasks_mcp_server_is_refused(tmp_path, recipe):
    write_task(tmp_path / "tasks/d", mcp_servers={"notes": {"command": "true"}})
    assert "which shell cannot use" in refusal(tmp_path, "train", recipe)


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = refusal(tmp_path, "serve", f"port={taken.getsockname()[1]}", env={"CLAWTREE_API_KEY": "key"})
    assert "give another host or port" in line


def test_without_bubblewrap_the_command_to_install_it_is_given(tmp_path, recipe):
    assert "install -y bubblewrap`" in refusal(tmp_path, "train", recipe, env={"PATH": str(tmp_path)})
    doctor = subprocess.run(
        [CLAWTREE, "doctor", "--json"], env={"PATH": str(tmp_path)}, capture_output=True, check=False
    )
    assert (doctor.returncode, json.loads(doctor.stdout)[0]["state"]) == (1, "missing")


def test_where_bubblewrap_may_not_run_the_ways_out_are_named(tmp_path, recipe):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    line = refusal(tmp_path, "train", recipe, env={"PATH": str(tmp_path)})
    assert "No permissions" in line and "--privileged" in line


def test_doctor_finds_the_sandbox(tmp_path):
    assert {check["name"]: check["state"] for check in run_json(tmp_path, "doctor")}["sandbox"] == "ok"
