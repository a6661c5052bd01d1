import functools

import pytest

from tests.support.models import ARCHITECTURES, save_model


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """The folder of a small model of each kind, made on first use."""
    return functools.cache(lambda kind: save_model(tmp_path_factory.mktemp(kind), kind, **ARCHITECTURES[kind]))
