import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from transformers import AutoConfig
from typer.testing import CliRunner

from clawtree.actors.device.android import emulator
from clawtree.cli.commands import doctor
from clawtree.cli.main import app
from clawtree.core.sandboxing import PYTHON
from tests.support import vllm
from tests.support.families import FAMILIES, save_family
from tests.support.models import ARCHITECTURES, SIZES
from tests.support.ordinary_user import USERS, ordinary_user


def test_what_gui_tasks_lack_is_only_noted(monkeypatch, tmp_path):
    def states():
        return {check.name: check.state for check in doctor.gui_checks()}

    monkeypatch.setattr(emulator, "KVM", "/dev/null")
    assert states() == dict.fromkeys(("browser", "xvfb", "adb", "kvm"), "ok")
    monkeypatch.setattr(emulator, "KVM", str(tmp_path / "kvm"))
    for variable in ("PATH", "HOME", "PLAYWRIGHT_BROWSERS_PATH"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert [states()[name] for name in ("browser", "xvfb", "kvm")] == ["note"] * 3


@pytest.mark.slow
def test_vllm_is_looked_for_where_the_gpu_recipes_want_it(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert doctor.vllm_check().state == "note"
    (tmp_path / "vllm").symlink_to(Path(vllm.PYTHON).parents[1])
    assert doctor.vllm_check().detail.startswith("0.32.0")


def check_after(mount, check):
    """The state and the detail of a check, in a mount namespace of its own."""
    namespace = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    code = f"from clawtree.cli.commands.doctor import *; check = {check}; print(check.state, check.detail)"
    script = f'{mount} && exec "$0" -c "$1"'
    return subprocess.check_output([*namespace, "sh", "-c", script, sys.executable, code], text=True)


def test_the_limits_in_use_are_named_with_the_way_to_cgroups():
    assert doctor.limits_check().detail.startswith("cgroup v")
    printed = check_after("mount -t tmpfs -o ro tmpfs /sys/fs/cgroup", "limits_check()")
    assert printed.startswith("note a watchdog limits")
    assert "To get cgroups" in printed


@pytest.mark.long
@pytest.mark.parametrize("user", USERS)
def test_emulated_users_are_named_with_the_way_to_real_ones(user):
    code = "from clawtree.cli.commands.doctor import *; print(*(c for c in sandbox_checks() if c.name == 'images'))"
    with ordinary_user(user) as (prefix, _):
        printed = subprocess.check_output([*prefix, sys.executable, "-c", code], text=True)
    assert "images run with no daemon" in printed
    assert user == "own" or ("/etc/subuid" in printed) == (user == "single")


@pytest.mark.slow
def test_an_engine_that_cannot_see_the_nodes_python_is_named(docker_host, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", docker_host)
    assert doctor.sandbox_checks()[-1] == doctor.Check("docker", "ok", "a container ran, so tasks may have images")
    # The doctor has a Python that the engine lacks, as in a container that was given the host's socket.
    shutil.copy(PYTHON, tmp_path / "python3-of-this-node")
    (tmp_path / "python3").symlink_to("python3-of-this-node")
    tmp_path.chmod(0o755)
    printed = check_after(f"mount -t overlay -o lowerdir={tmp_path}:/usr/bin overlay /usr/bin", "sandbox_checks()[-1]")
    assert printed.startswith("note Docker answers, but cannot start a sandbox")
    assert "python3-of-this-node" in printed


def examine(folder, *words):
    result = CliRunner().invoke(app, ["doctor", f"model={folder}", *words, "--json"])
    return result.exit_code, {check["name"]: check for check in json.loads(result.stdout)}


@pytest.mark.parametrize(
    ("template", "kind", "format", "forest"),
    [
        ("qwen3_coder", "qwen3_5_text", "qwen-xml", "ok"),
        ("gptoss", "gpt_oss", "harmony", "ok"),
        ("qwen3_coder", "diffllama", "qwen-xml", "note"),
    ],
)
def test_a_model_is_checked_without_its_weights(tmp_path, template, kind, format, forest):
    family = FAMILIES[template]
    AutoConfig.for_model(kind, **SIZES | ARCHITECTURES.get(kind, {})).save_pretrained(save_family(tmp_path, family))
    code, checks = examine(tmp_path)
    assert f"in the {format} format" in checks["renderer"]["detail"]
    assert checks.pop("forest")["state"] == forest
    assert {"prompts", "tool calls"} < checks.keys()
    assert (code, {check["state"] for check in checks.values()}) == (0, {"ok"})


def test_a_renderer_that_differs_from_the_template_is_wrong(tmp_path):
    AutoConfig.for_model("qwen3", **SIZES).save_pretrained(save_family(tmp_path, FAMILIES["qwen3_thinking_2507"]))
    code, checks = examine(tmp_path, "proxy.renderer=qwen3")
    assert (code, checks["prompts"]["state"]) == (1, "wrong")
    assert "<think>" in checks["prompts"]["detail"]
