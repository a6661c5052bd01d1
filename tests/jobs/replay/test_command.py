"""`clawtree replay`, on a run that `clawtree eval` has made against a scripted endpoint."""

import json
import os
import pty
import subprocess
from contextlib import contextmanager, suppress

import pytest

from clawtree.core.errors import InputError
from clawtree.core.records.transcript import main_transcript
from clawtree.core.storage.rollout_log import read_rollouts
from clawtree.jobs.replay.origin import find_origin
from tests.support.chat_server import running_chat_server
from tests.support.commands import CLAWTREE, run_json
from tests.support.rollouts import fenced, write_task

pytestmark = pytest.mark.slow
KEY = {"CLAWTREE_ENDPOINT_KEY": "key"}
CHECKER = '[ "$(cat out | xargs)" = "a b c" ] && echo 1 || echo 0'


@contextmanager
def endpoint(model, *commands):
    def answer(request):
        turn = sum(message["role"] == "assistant" for message in request["messages"])
        return {"choices": [{"message": {"content": [*map(fenced, commands), "Done."][turn]}}]}

    with running_chat_server("key", model, answer) as server:
        yield server


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    """The folder of a run with two sources, and the id of a rollout that went wrong in its third turn."""
    folder = tmp_path_factory.mktemp("replay")
    write_task(folder / "first/one", CHECKER)
    write_task(folder / "second/one", CHECKER, {"note": "second\n"})
    with endpoint("weak", "echo a > out; echo kept > /tmp/x", "echo b >> out; ls -l", "echo wrong >> out") as server:
        words = ["tasks=[first,second]", f"endpoint={server.url}", "sandbox=bubblewrap", "run.dir=run"]
        run_json(folder, "eval", *words, env=KEY)
    (rollout,) = [each for each in read_rollouts(folder / "run") if each.task == "second/one"]
    assert (rollout.score, len(rollout.calls)) == (0, 4)
    return folder, rollout.id


def test_another_model_goes_on_from_a_turn(failed):
    folder, rollout_id = failed
    with endpoint("strong", "false", "false", "echo c >> out") as server:
        words = ["run", rollout_id[:8], "--from-turn", 3, f"endpoint={server.url}", "tasks.attempts=2"]
        fork = run_json(folder, "replay", *words, env=KEY)
    assert (fork["model"], fork["old_score"], len(server.requests)) == ("strong", 0, 4)
    assert [(each["score"], each["replayed"], each["mismatch"]) for each in fork["attempts"]] == [(1, 2, "")] * 2
    for rollout in read_rollouts(folder / fork["run_dir"]):
        assert (rollout.task, rollout.fork_of) == ("second/one", f"{folder / 'run'}:{rollout_id}")
        assert [message.role for message in main_transcript(rollout.calls)] == ["system", *["user", "assistant"] * 4]
    assert len(list(read_rollouts(folder / "run"))) == 2


@pytest.mark.parametrize(
    ("turn", "printed"),
    [(["--from-turn", "3"], "second a b kept"), pytest.param([], "second a b wrong kept", marks=pytest.mark.long)],
)
def test_a_script_runs_in_the_sandbox_as_it_was(failed, turn, printed):
    folder, rollout_id = failed
    command = [CLAWTREE, "replay", "run", rollout_id, *turn, "--shell"]
    script = "cat note out /tmp/x | xargs; exit 7"
    result = subprocess.run(command, cwd=folder, input=script, capture_output=True, text=True, timeout=300)
    assert (result.stdout.strip(), result.returncode) == (printed, 7), result.stderr


def test_a_terminal_gets_an_interactive_shell(failed):
    folder, rollout_id = failed
    ours, theirs = pty.openpty()
    command = [CLAWTREE, "replay", "run", rollout_id, "--from-turn", "2", "--shell"]
    with subprocess.Popen(command, cwd=folder, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        os.write(ours, b'test -t 0 && echo "got $(cat out)!"; exit 3\n')
        shown = b""
        with suppress(OSError):
            while True:
                shown += os.read(ours, 4096)
    os.close(ours)
    assert (b"got a!" in shown, process.returncode) == (True, 3), shown


@pytest.mark.parametrize(
    ("rollout_id", "turn", "error"),
    [
        ("nothing", 1, "has no rollout `nothing`"),
        ("", 1, "has no rollout"),
        (None, 0, "from 1 to 5"),
        (None, 6, "4 turns"),
    ],
)
def test_a_wrong_rollout_or_turn_is_refused(failed, rollout_id, turn, error):
    with pytest.raises(InputError, match=error):
        find_origin(str(failed[0] / "run"), failed[1] if rollout_id is None else rollout_id, turn, [])


def test_a_task_with_a_network_is_replayed_only_when_the_user_says_so(failed):
    folder, rollout_id = failed
    entry = folder / "second/one/data_entry.json"
    before = entry.read_text()
    entry.write_text(json.dumps(json.loads(before) | {"sandbox": {"network": True}}))
    try:
        with pytest.raises(InputError, match=r"add rollouts\.resume=on"):
            find_origin(str(folder / "run"), rollout_id, 2, ["sandbox.network=true"])
        assert find_origin(str(folder / "run"), rollout_id, 2, ["sandbox.network=true", "rollouts.resume=on"]).calls
    finally:
        entry.write_text(before)


def test_a_run_that_resumes_no_rollout_can_be_forked(failed):
    folder, rollout_id = failed
    assert len(find_origin(str(folder / "run"), rollout_id, 2, ["rollouts.resume=off"]).calls) == 1
