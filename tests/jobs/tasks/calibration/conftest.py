import json
import sys

import pytest

from clawtree.cli.main import app


@pytest.fixture
def calibrate(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, where it cannot start Ray, and gives its exit code and what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "clawtree.actors.runtime.cluster", None)

    def calibrate(*words):
        capsys.readouterr()
        code = app(["tasks", "calibrate", *map(str, words)], standalone_mode=False) or 0
        printed = capsys.readouterr().out
        return code, json.loads(printed) if "--json" in words else printed

    return calibrate
