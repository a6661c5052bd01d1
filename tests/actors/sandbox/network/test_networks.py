"""The network's checks on both kinds of sandbox, each in a small internet of its own."""

import pytest

from tests.support import network_suite as suite
from tests.support.docker import IMAGE
from tests.support.internet import run_check
from tests.support.ordinary_user import USERS, ordinary_user

pytestmark = pytest.mark.slow  # They need `ip`, which only the slow tests' tools bring.
MAIN_CHECKS = [suite.check_only_the_public_internet_is_reached, suite.check_the_verifier_alone_has_a_network]


@pytest.mark.parametrize("check", suite.CHECKS)
def test_on_bubblewrap(check):
    run_check(check, "bubblewrap")


@pytest.mark.parametrize(
    "check", [check if check in MAIN_CHECKS else pytest.param(check, marks=pytest.mark.long) for check in suite.CHECKS]
)
def test_on_docker(api, check):
    run_check(check, "docker", IMAGE)


def test_as_an_ordinary_user():
    with ordinary_user(USERS[0]) as (prefix, _):
        for check in MAIN_CHECKS:
            run_check(check, "bubblewrap", prefix=prefix)
