"""Adding an engine takes one file, and one line to ship it."""

import pickle
import subprocess
import sys

import pytest

from clawtree.actors.engine.build import build_engine
from clawtree.actors.engine.kinds import ENGINES
from clawtree.actors.engine.metered import MeteredEngine
from clawtree.actors.engine.protocol import EngineRole
from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.model_files.delivery import ModelSource
from clawtree.actors.model_files.local import Compute
from clawtree.core.errors import InputError
from clawtree.core.records.tokens import ints
from clawtree.core.sampling import SampleRequest
from clawtree.jobs.config.recipe import load_settings

ECHO = """
from clawtree.actors.engine.kinds import EngineKind
from clawtree.actors.engine.protocol import Engine
from clawtree.core.records.tokens import floats, ints
from clawtree.core.sampling import Sample


class Echo(Engine):
    async def sample(self, request):
        return Sample(request.prompt[-1:], floats([0.0]), ints([0]), "length")


KIND = EngineKind(build=lambda spec: Echo(), tensor_parallel=True)
"""


@pytest.mark.parametrize("name", ["{folder}/echo_engine.py:KIND", "echo_engine:KIND", "echo"])
async def test_a_new_engine_is_named_by_its_file_its_import_path_or_a_line_of_the_table(
    tmp_path, monkeypatch, tiny_model, name
):
    file = tmp_path / "echo_engine.py"
    file.write_text(ECHO)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(ENGINES.shipped, "echo", "echo_engine:KIND")
    settings = load_settings(None, [f"engine={name.format(folder=tmp_path)}", "engine.tensor_parallel=2"]).engine

    sent = pickle.dumps((settings.entry, settings))
    file.unlink()  # The actor's node does not have it.
    entry, settings = pickle.loads(sent)
    model = ModelSource(str(tiny_model), "", {})
    engine = MeteredEngine(lambda: build_engine(entry, model, settings, Compute("cpu", "float32", 1), EngineRole(64)))
    await engine.start()
    assert (await engine.sample(SampleRequest(ints([5, 6]), 1, 1.0))).tokens == ints([6])
    assert await engine.prompt_counts() == (2, 0)
    with pytest.raises(InputError, match="Echo takes no weights, so it cannot be trained"):
        await engine.begin_sync(0, None)
    with pytest.raises(InputError, match=r"engine\.transfer=ray"):
        await engine.nccl_versions()


def test_a_wrong_engine_is_refused():
    with pytest.raises(InputError, match="vllm"):
        EngineSettings("sglang")
    with pytest.raises(InputError, match="engine=json:loads is no EngineKind"):
        _ = EngineSettings("json:loads").kind
    with pytest.raises(InputError, match="tensor_parallel needs vLLM"):
        EngineSettings(tensor_parallel=2)


def test_reading_traits_imports_no_torch():
    code = """
import sys
from clawtree.actors.engine.kinds import ENGINES, load_kind
for name in ENGINES.shipped:
    load_kind(ENGINES.entry(name))
sys.exit("torch" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
