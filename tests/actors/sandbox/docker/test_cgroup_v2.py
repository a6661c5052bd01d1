"""Live containers on a cgroup v2 kernel with systemd, in an emulated machine."""

import sys

import pytest

from tests.support.guest.machine import CHECKOUT, running_guest


@pytest.mark.long
def test_a_live_container_hides_its_tests_and_outlives_a_kill_for_memory(tmp_path):
    with running_guest(tmp_path) as guest:
        guest.run("systemd-run --unit=engine -p Type=notify -p Delegate=yes dockerd --iptables=false --bridge=none")
        assert guest.run(f"env --chdir={CHECKOUT} {sys.executable} -m tests.support.guest.live") == "memory alive\n"
