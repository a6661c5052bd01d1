from contextlib import ExitStack

import pytest

from tests.support.rollouts import COIN_CHECKER, write_task
from tests.support.shared_ray import running_ray

_RAY = pytest.StashKey()


@pytest.fixture
def shared_ray(request, tmp_path_factory):
    """A Ray for commands that kill none of its processes. It runs for as long as the next test wants it too."""
    stash = request.config.stash
    if _RAY not in stash:
        stack = ExitStack()
        stash[_RAY] = stack, stack.enter_context(running_ray(tmp_path_factory.mktemp("ray")))
    return stash[_RAY][1]


def wants_ray(item):
    return item is not None and "shared_ray" in item.fixturenames


def pytest_collection_modifyitems(items):
    """Run the tests of the shared Ray in a row, since an idle Ray costs a seventh of a core."""
    first = next((index for index, item in enumerate(items) if wants_ray(item)), 0)
    items[first:] = sorted(items[first:], key=wants_ray, reverse=True)


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item, nextitem):
    stash = item.config.stash
    if _RAY in stash and not wants_ray(nextitem):
        stack, _ = stash[_RAY]
        del stash[_RAY]
        stack.close()


@pytest.fixture
def recipe(tmp_path, tiny_model):
    """A few seconds of training, with a gradient at almost every step."""
    for name in "abc":
        write_task(tmp_path / "tasks" / name, COIN_CHECKER, user_query=f"Say {name}.")
    (tmp_path / "tiny.yaml").write_text(f"""
        model: {tiny_model}
        steps: 2
        tasks: {{source: tasks, heldout: tasks}}
        harness: {{max_turns: 2}}
        sampling: {{max_tokens: 8, temperature: 0.9}}
        algorithm: {{group_size: 6, groups_per_step: 2}}
        learner: {{lr: 1e-3}}
        rollouts: {{concurrency: 6, train_on_heldout: true}}
        ray: {{dashboard: false}}
    """)
    return "tiny.yaml"
