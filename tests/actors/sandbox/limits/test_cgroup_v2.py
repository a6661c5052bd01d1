"""Sandboxes on a real cgroup v2 kernel with systemd, in an emulated machine."""

import json
import shlex
import sys

import pytest

from tests.support.commands import wait_until
from tests.support.guest.machine import CHECKOUT, UID, USER, running_guest
from tests.support.oom import HOG

pytestmark = pytest.mark.long
PROBE = f"env --chdir={CHECKOUT} {sys.executable} -m tests.support.guest.probe"
AS_USER = f"setpriv --reuid={UID} --regid={UID} --clear-groups"
ENFORCED = {"hog": "memory", "forks": "processes", "modest": None}
SETTINGS = {"memory.max": str(64 << 20), "pids.max": "16", "cpu.weight": "4"}


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    with running_guest(tmp_path_factory.mktemp("guest")) as guest:
        yield guest


def probe(guest, script):
    """The reports of all probes that the script runs."""
    return [json.loads(line) for line in guest.run(script).splitlines()]


def login(user, script):
    return f"runuser --login {user} --shell /bin/sh --command {shlex.quote(script)}"


def in_scope(name, *properties):
    return f"systemd-run --quiet --scope --unit={name} " + " ".join(f"-p {text}" for text in properties)


def has(report, expected):
    return report.items() >= expected.items()


@pytest.mark.parametrize(("user", "uid"), [("root", 0), (USER, UID)])
def test_a_login_session_gets_cgroups_in_its_users_slice(guest, user, uid):
    (report,) = probe(guest, login(user, f"{PROBE} limits"))
    assert has(report, ENFORCED | SETTINGS), report
    assert report["started_in"].startswith(f"/user.slice/user-{uid}.slice/session-")
    assert report["ended_in"] == report["started_in"]
    assert report["parent"].startswith(f"/user.slice/user-{uid}.slice/")
    wait_until(
        lambda: not guest.run("find /sys/fs/cgroup/user.slice -ignore_readdir_race -name 'clawtree-*.service'"), 60
    )


def test_a_scope_that_is_delegated_to_a_user_holds_its_sandboxes(guest):
    (report,) = probe(guest, f"{in_scope('ray', 'Delegate=yes', f'User={USER}')} {AS_USER} {PROBE} limits")
    places = {"parent": "/system.slice/ray.scope", "ended_in": "/system.slice/ray.scope/clawtree-main"}
    assert has(report, ENFORCED | SETTINGS | places), report


def test_actors_share_a_scope_when_they_start_at_once_and_later(guest):
    forking = "while :; do sleep 0.05 & sleep 0.05; done & forking=$!"
    script = (
        f'{forking}; for n in 1 2 3; do {PROBE} place & all="$all $!"; done; wait $all; {PROBE} place; kill $forking'
    )
    reports = probe(guest, login(USER, f"{in_scope('many', 'Delegate=yes')} --user sh -c {shlex.quote(script)}"))
    scope = f"/user.slice/user-{UID}.slice/user@{UID}.service/app.slice/many.scope"
    assert [has(report, SETTINGS | {"parent": scope}) for report in reports] == [True] * 4, reports
    assert reports[-1]["started_in"] == f"{scope}/clawtree-main"


def test_a_service_that_is_delegated_to_root_holds_its_sandboxes(guest):
    (report,) = probe(guest, f"systemd-run --quiet --pipe --unit=own -p Delegate=yes {PROBE} place")
    assert has(report, SETTINGS | {"parent": "/system.slice/own.service"}), report


LIMIT_THE_SESSION = "systemctl set-property --runtime session-$XDG_SESSION_ID.scope MemoryMax=1G"
NOT_OURS = {
    "a job": f"{in_scope('job', 'MemoryMax=1G')} {PROBE} limits",
    "a daemon's delegation": f"systemd-run --quiet --pipe -p Delegate=yes env -u INVOCATION_ID {PROBE} place",
    "a user's own unit": login(USER, f"{in_scope('terminal', 'MemoryMax=1G')} --user {PROBE} place"),
    "a limited session": login("root", f"{LIMIT_THE_SESSION} && {PROBE} place"),
}


@pytest.mark.parametrize("where", NOT_OURS)
def test_a_cgroup_that_is_not_ours_is_neither_left_nor_rearranged(guest, where):
    (report,) = probe(guest, NOT_OURS[where])
    assert (report["parent"], report["ended_in"]) == (None, report["started_in"])
    assert where != "a job" or has(report, ENFORCED), report


@pytest.mark.parametrize(
    ("start", "parent"),
    [(in_scope("beside", "Delegate=yes"), "/system.slice/beside.scope"), ("echo 0 > /sys/fs/cgroup/cgroup.procs;", "")],
    ids=["scope", "root"],
)
def test_a_kill_in_another_cgroup_harms_no_sandbox(guest, start, parent):
    hog = f"systemd-run --quiet --scope -p MemoryMax=32M -p Delegate=yes {shlex.join(HOG)}"
    (report,) = probe(guest, f"{start} {PROBE} kills {hog}")
    assert has(report, {"default": "unharmed", "watchdog": "unharmed", "parent": parent}), report


# An emulated machine is slow to fill, so its kernel is asked to act as it does when it is full.
@pytest.mark.parametrize(
    ("full", "hog"), [("job", HOG), ("node", ["sh", "-c", "echo f > /proc/sysrq-trigger"])], ids=["job", "node"]
)
def test_a_kill_at_the_limit_of_the_job_or_the_node_is_a_fault(guest, full, hog):
    (report,) = probe(
        guest, f"{in_scope(f'full-{full}', 'Delegate=yes', 'MemoryMax=300M')} {PROBE} kills {shlex.join(hog)}"
    )
    assert report["parent"] == f"/system.slice/full-{full}.scope"
    for limiter in ("default", "watchdog"):
        assert report[limiter].startswith("node: it ran short of memory"), report


@pytest.fixture(scope="module")
def docker(guest):
    guest.run("systemd-run --unit=engine -p Type=notify -p Delegate=yes dockerd --iptables=false --bridge=none")
    guest.run("tar --create --directory / bin lib lib64 sbin | docker import - links")
    return guest


def test_root_in_a_privileged_container_gets_cgroups_inside_it(docker):
    shared = {"/usr", "/etc", str(CHECKOUT), sys.prefix, sys.base_prefix}
    mounts = " ".join(f"--volume {path}:{path}:ro" for path in shared)
    docker.run(f"docker run --detach --name node --privileged --network none --tmpfs /tmp {mounts} links sleep 3600")
    first, later = probe(docker, f"docker exec node {PROBE} limits && docker exec node {PROBE} place")
    docker.run("docker rm --force node")
    assert has(first, ENFORCED | SETTINGS | {"started_in": "/", "ended_in": "/clawtree-main", "parent": ""}), first
    assert has(later, SETTINGS | {"started_in": "/clawtree-main", "parent": ""}), later


def test_an_agent_cannot_have_its_containers_first_process_killed(docker):
    (report,) = probe(docker, f"{PROBE} container")
    assert has(report, {"limit": "memory", "stdout": "refused\n"}), report
