"""A node's settings and its command that starts Ray, under a real systemd in an emulated machine."""

import json
import shlex
import sys

import pytest
import yaml

from tests.clusters.test_files import FILES, ROOT
from tests.support.commands import wait_until
from tests.support.guest.machine import UID, USER, running_guest

pytestmark = pytest.mark.long
# Ray is too slow to emulate. Like `ray start`, this returns and leaves a process behind, which later runs a sandbox.
RAY = f"""#!/bin/sh
echo "$(ulimit -n) $RAY_CLOUD_INSTANCE_ID $* $(cat /proc/self/cgroup)" > /tmp/started
[ "$RAY_CLOUD_INSTANCE_ID" = sandboxes ] || exit 0
cd {ROOT}
(read -r _ < /tmp/go; {sys.executable} -m tests.support.guest.probe place > /tmp/report) > /tmp/log 2>&1 &
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with running_guest(tmp_path_factory.mktemp("guest")) as guest:
        guest.run("echo docker:x:4322: >> /etc/group")
        for _ in range(2):
            guest.run(f"bash {ROOT}/clusters/node_settings.sh {USER}")
        guest.run(f"mkdir /opt/ray; printf %s {shlex.quote(RAY)} > /opt/ray/ray; chmod 755 /opt/ray /opt/ray/ray")
        yield guest


def start_ray(node, file, role, instance):
    """Run the file's start command in a login of its own, with variables as Ray's launcher sets them."""
    commands = yaml.safe_load(file.read_text())[f"{role}_start_ray_commands"]
    (command,) = (command for command in commands if "ray start" in command)
    script = f"export PATH=/opt/ray:$PATH RAY_HEAD_IP=192.0.2.1 RAY_CLOUD_INSTANCE_ID={instance}; ({command})"
    node.run(f"runuser --login {USER} --shell /bin/bash --command {shlex.quote(script)}")
    return node.run("cat /tmp/started").split()


@pytest.mark.parametrize("role", ["head", "worker"])
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_ray_starts_in_a_scope_with_the_logins_environment_and_limit(node, file, role):
    open_files, instance, *arguments, cgroup = start_ray(node, file, role, "i-1")
    assert (open_files, instance) == ("65536", "i-1")
    expected = {"head": "--autoscaling-config=~/ray_bootstrap_config.yaml", "worker": "--address=192.0.2.1:6379"}
    assert expected[role] in arguments
    assert f"/user@{UID}.service/" in cgroup


def test_sandboxes_get_cgroups_long_after_the_login_has_ended(node):
    node.run("mkfifo -m 666 /tmp/go")
    scope = start_ray(node, FILES[0], "worker", "sandboxes")[-1].removeprefix("0::")
    wait_until(lambda: not node.run("loginctl list-sessions --no-legend"), 60)
    node.run("sleep 15")  # Without lingering, the user's systemd stops after 10 s.
    node.run("timeout 10 sh -c 'echo > /tmp/go'")
    wait_until(lambda: node.run("cat /tmp/report /tmp/log 2> /dev/null; sleep 1"), 300)
    report = json.loads(node.run("cat /tmp/log /tmp/report"))
    assert (report["parent"], report["memory.max"]) == (scope, str(64 << 20))


def test_the_user_has_one_range_of_subordinate_ids(node):
    assert node.run(f"grep -hc '^{USER}:.*:65536$' /etc/subuid /etc/subgid").split() == ["1", "1"]


def test_the_user_owns_dockers_socket_also_when_it_is_made_again(node):
    assert node.run("stat -c %U /run/docker.sock").strip() == USER
    node.run("systemctl stop docker.socket; rm -f /run/docker.sock; systemctl start docker.socket")
    assert node.run("stat -c %U /run/docker.sock").strip() == USER
