"""The trainer's tests must run with PyTorch, transformers and peft alone, so the rest is imported on use."""

import logging

import pytest
import torch

from tests.support.models import make_tokenizer, save_model

torch.set_num_threads(1)
pytest.register_assert_rewrite(
    *(f"tests.support.{name}" for name in ("sandbox_suite", "live_suite", "device_suite", "phones.suite"))
)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")


@pytest.fixture(autouse=True)
def logs_reach_caplog():
    """A command that an earlier test ran in this process has taken Clawtree's log for the terminal."""
    logging.getLogger("clawtree").propagate = True


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("tiny-llama"))


@pytest.fixture(scope="session")
def renderer():
    from clawtree.proxy.rendering.renderer import Renderer

    return Renderer(make_tokenizer())


@pytest.fixture(scope="session")
def docker_host():
    from tests.support.docker import running_engine

    with running_engine() as host:
        yield host


@pytest.fixture
async def sandboxes():
    from clawtree.actors.sandbox.bubblewrap.sandboxes import Bubblewrap
    from clawtree.actors.sandbox.settings import SandboxSettings

    sandboxes = Bubblewrap(SandboxSettings())
    yield sandboxes
    await sandboxes.close()
