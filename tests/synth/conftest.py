import json
from contextlib import nullcontext
from functools import partial

import pytest
from huggingface_hub import snapshot_download

from clawtree.cli.main import app
from clawtree.synth import job
from clawtree.synth.checks.audit import DraftAuditor
from tests.synth.scripted import KEY


@pytest.fixture(scope="session")
def encoder_folder():
    return snapshot_download(job.Options.embedder, allow_patterns=["*.json", "model.safetensors"])


@pytest.fixture(scope="session")
def embedder(encoder_folder):
    return job.load_embedder(encoder_folder)


class InProcess:
    """Audits in this process, in the place of the pool of Ray actors."""

    def __init__(self, settings, scoring):
        self._build = partial(DraftAuditor, settings, scoring)

    async def audit(self, task):
        auditor = self._build()
        try:
            return await auditor.audit(task)
        finally:
            await auditor.close()


@pytest.fixture
def synth(tmp_path, monkeypatch, capsys, embedder):
    """Runs the command into `out`, in this process and without Ray. It gives the exit code and what was printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CLAWTREE_ENDPOINT_KEY", KEY)
    monkeypatch.setattr(job, "load_embedder", lambda name: embedder)

    def synth(server, *words, auditor=InProcess, as_json=True):
        monkeypatch.setattr(job, "open_auditors", lambda *arguments: nullcontext(auditor(*arguments)))
        command = ["tasks", "synth", "out", f"endpoint={server.url}", *words, *["--json"] * as_json]
        code = app(command, standalone_mode=False) or 0
        printed = capsys.readouterr().out
        return code, json.loads(printed) if as_json else printed

    return synth
