"""With a stand-in for the package, which is optional."""

import json
import logging
import sys
from types import SimpleNamespace

import pytest

from clawtree.core.errors import InputError
from clawtree.jobs.config.recipe import load_settings
from clawtree.jobs.plan.plan import prepare
from clawtree.jobs.reporting import wandb_logger
from clawtree.jobs.reporting.wandb_logger import WandbLogger

STAND_IN = """
import json, time

Settings = dict

class init:
    offline, url = False, "a page"

    def __init__(self, **arguments):
        self.file = open(arguments["dir"] + "/sent.jsonl", "a", buffering=1)
        self.note("init", arguments)

    def define_metric(self, name, step_metric): ...
    def log(self, values): self.note("log", values)
    def finish(self): self.note("finish", None)

    def note(self, call, value):
        print("noise")
        print(json.dumps([call, value]), file=self.file)
        if call == {call!r}:
            {trouble}
"""


@pytest.fixture
def send(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    caplog.set_level(logging.INFO, "clawtree")

    def send(times, steps, call="", trouble="pass"):
        (tmp_path / "wandb.py").write_text(STAND_IN.format(call=call, trouble=trouble))
        launches = [SimpleNamespace(time=each, settings={"run.dir": each, "steps": len(times)}) for each in times]
        logger = WandbLogger("team/project", tmp_path, launches)
        for step in steps:
            logger.log_scalars(step, {"reward": step / 10})
        logger.close()

    return send


def test_a_resumed_run_goes_on_in_the_same_place(send, tmp_path, caplog):
    send(["monday"], [1, 2])
    send(["monday", "tuesday"], [2])
    send(["friday"], [])
    calls = [json.loads(line) for line in (tmp_path / "sent.jsonl").read_text().splitlines()]
    first, resumed, other = (value for call, value in calls if call == "init")
    assert first["id"] == resumed["id"] != other["id"] and resumed["config"]["steps"] == 2
    assert (resumed["entity"], resumed["project"], resumed["resume"]) == ("team", "project", "allow")
    assert [value for call, value in calls if call == "log"] == [{"reward": n / 10, "step": n} for n in (1, 2, 2)]
    assert caplog.messages == ["Weights & Biases: a page"] * 3 and calls[-1][0] == "finish"


@pytest.mark.parametrize("call", ["init", "log", "finish"])
def test_its_failure_is_one_warning(send, caplog, call):
    send(["monday"], range(10_000), call, "raise OSError('no key')")
    (warning,) = (record.getMessage() for record in caplog.records if record.levelno == logging.WARNING)
    assert "does not affect the run: OSError: no key" in warning


def test_an_error_that_is_not_utf8_is_still_reported(send, caplog):
    send(["monday"], [], "init", r"import os; os.write(2, b'no key \xff'); os._exit(1)")
    assert "does not affect the run: no key \ufffd" in caplog.text


def test_one_that_hangs_is_ended(send, caplog, monkeypatch):
    monkeypatch.setattr(wandb_logger, "FINISH_S", 1.5)
    send(["monday"], range(10_000), "log", "time.sleep(600)")
    assert "did not finish in time" in caplog.text


def test_a_missing_package_is_refused_before_anything_launches(tmp_path, monkeypatch):
    (tmp_path / "wandb").mkdir()
    settings = load_settings("demo", ["run.wandb=project", f"run.dir={tmp_path}/run"])
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    with pytest.raises(InputError, match=r"pip install 'clawtree\[wandb\]'"), prepare("train", settings):
        pass
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["a/b/c", "https://wandb.ai/a", "a/"])
def test_a_bad_project_is_refused(name):
    with pytest.raises(InputError, match="give PROJECT or ENTITY/PROJECT"):
        load_settings(None, [f"run.wandb={name}"])
