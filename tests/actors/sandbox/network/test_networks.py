"""The network's checks on both kinds of sandbox, each in a small internet of its own."""

import pytest

from tests.support import network_suite as suite
from tests.support.docker import IMAGE
from tests.support.internet import run_check
from tests.support.ordinary_user import USERS, ordinary_user

QUICK = [suite.check_only_the_public_internet_is_reached, suite.check_the_verifier_alone_has_a_network]


def marked(mark):
    return [check if check in QUICK else pytest.param(check, marks=mark) for check in suite.CHECKS]


@pytest.mark.parametrize("check", marked(pytest.mark.slow))
def test_on_bubblewrap(check):
    run_check(check, "bubblewrap")


@pytest.mark.slow
@pytest.mark.parametrize("check", marked(pytest.mark.long))
def test_on_docker(api, check):
    run_check(check, "docker", IMAGE)


@pytest.mark.slow
def test_as_an_ordinary_user():
    with ordinary_user(USERS[0]) as (prefix, _):
        for check in QUICK:
            run_check(check, "bubblewrap", prefix=prefix)
