"""Each child writes to one pipe, whose end shows that all of them are gone."""

import subprocess
import sys

from clawtree.actors.runtime.children import tied_to_owner

DEADLINE_S = 60


def start(script, grace_s):
    command = tied_to_owner(["/bin/sh", "-c", script], grace_s)
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)


def test_closing_the_pipe_lets_a_child_end_by_itself():
    with start("trap 'exit 7' TERM; echo up; while :; do sleep 0.1; done", grace_s=DEADLINE_S / 2) as child:
        assert child.stdout.readline() == b"up\n"
        child.stdin.close()
        assert child.wait(DEADLINE_S) == 7


def test_a_childs_status_is_passed_on_and_what_it_left_is_ended():
    with start("sleep 600 & sleep 0.2; exit 3", grace_s=5) as child:
        assert child.wait(DEADLINE_S) == 3
        assert child.stdout.read() == b""


def test_a_stubborn_child_dies_with_its_killed_owner():
    command = tied_to_owner(["/bin/sh", "-c", "trap '' TERM; echo up; sleep 600"], grace_s=0)
    code = f"import subprocess as s; s.Popen({command!r}, stdin=s.PIPE, start_new_session=True).wait()"
    owner = subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE)
    assert owner.stdout.readline() == b"up\n"
    owner.kill()
    assert owner.communicate(timeout=DEADLINE_S)[0] == b""
