"""Harbor tasks without an image, from their folders to their scores, in real live containers."""

import pytest

from clawtree.bench.scoring.verifier import Scoring, Verifier
from clawtree.bench.scoring.workspace import workspace_of
from clawtree.bench.tasks.solving import solve_through
from clawtree.core.errors import Fault
from tests.bench.formats.samples import harbor, load, write

REPORT = "\necho $(($? == 0)) > /logs/verifier/reward.txt\n"
OFFLINE = "echo 'curl: (6) Could not resolve host: tools.test'; missing-tool"


async def graded(sandboxes, folder, solved=True):
    (task,) = load(folder)
    transcript = []
    async with workspace_of(sandboxes, task) as sandbox_id:
        if solved:
            run = await solve_through(sandboxes, sandbox_id, task, task.solution, 60)
            task = run.task
            transcript = run.transcript
        return await Verifier(sandboxes, Scoring()).score(sandbox_id, task, transcript)


def task(folder, test, solution, toml="", **files):
    return harbor(folder, test + REPORT, toml, **{"solution/solve.sh": solution} | files)


@pytest.mark.parametrize(
    ("test", "solution"),
    [
        pytest.param("kill -0 $(cat /tmp/pid)", "sleep 60 > /dev/null & echo $! > /tmp/pid", id="a process lives on"),
        pytest.param(
            "cp done /tests/copy && cp /logs/agent/a /logs/artifacts", "touch done /logs/agent/a", id="folders"
        ),
        pytest.param(
            "mkdir -p /tmp/site/own; touch /tmp/site/own/__init__.py; export PYTHONPATH=$PYTHONPATH:/tmp/site\n"
            "echo 'import own; assert own.FIXED' > /tests/t.py; python3 /tests/t.py",
            "mkdir own; echo FIXED = True > own/__init__.py",
            id="a package that is also installed",
        ),
        pytest.param("python3 -c 'import code; code.FIXED'", "echo FIXED = 1 > code.py", id="a standard module's name"),
        pytest.param(
            "python3 -c 'import importlib.metadata as m; m.version(\"own\")'",
            "mkdir own.egg-info; printf 'Name: own\\nVersion: 1\\n' > own.egg-info/PKG-INFO",
            id="a distribution in the workspace",
        ),
    ],
)
async def test_right_work_scores_as_in_harbor(sandboxes, tmp_path, test, solution):
    task(tmp_path, test, solution)
    assert [(await graded(sandboxes, tmp_path, solved)).score for solved in (False, True)] == [0, 1]


async def test_scripts_are_run_by_their_first_line(sandboxes, tmp_path):
    test = "#!/usr/bin/env python3\nopen('/logs/verifier/reward.txt', 'w').write(open('out').read())"
    solution = "#!/usr/bin/env python3\nopen('out', 'w').write('0.25')"
    assert (await graded(sandboxes, harbor(tmp_path, test, **{"solution/solve.sh": solution}))).score == 0.25


@pytest.mark.slow
async def test_named_rewards_come_first_and_no_reward_is_no_score(sandboxes, tmp_path):
    both = """cd /logs/verifier; echo {; echo 1 > reward.txt; printf '{\\n"a": 1,\\n"b": 0}' > reward.json"""
    assert (await graded(sandboxes, harbor(tmp_path, both), solved=False)).checks == {"a": 1, "b": 0}
    with pytest.raises(Fault, match=r"wrote no reward.*ended with: 1"):
        await graded(sandboxes, harbor(tmp_path, "touch /logs/verifier/reward.txt; echo 1"), solved=False)


@pytest.mark.slow
async def test_a_failed_download_is_a_fault_unless_the_agent_caused_it(sandboxes, tmp_path):
    with pytest.raises(Fault, match=r"cannot download their tools \(curl: \(6\)"):
        await graded(sandboxes, task(tmp_path / "a", OFFLINE, "true"))
    offline = task(tmp_path / "c", OFFLINE, "true", "[environment]\nallow_internet = false")
    assert (await graded(sandboxes, offline, solved=False)).score == 0
    feigned = await graded(sandboxes, task(tmp_path / "b", "bash work.sh", f'echo "{OFFLINE}" > work.sh'))
    assert (feigned.score, feigned.problem) == (0, "")


@pytest.mark.slow
async def test_work_is_checked_again_once_an_outage_has_passed(sandboxes, tmp_path):
    test = f"if rm outage; then {OFFLINE}; else test -e done; fi"
    assert (await graded(sandboxes, task(tmp_path, test, "touch done outage"))).score == 1


@pytest.mark.slow
async def test_a_health_check_that_does_not_pass_is_a_fault(sandboxes, tmp_path):
    toml = '[environment.healthcheck]\ncommand = "echo >> tries; (($(wc -l < tries) > 2))"\ninterval_sec = 0\n'
    assert (await graded(sandboxes, task(tmp_path, "true", "true", toml))).score == 1
    with pytest.raises(Fault, match="health check"):
        await graded(sandboxes, task(tmp_path, "true", "true", toml + "retries = 2"))


async def test_a_separate_verifier_gets_only_the_artifacts(sandboxes, tmp_path):
    toml = 'artifacts = ["/app/saved", {source = "/out", exclude = ["*.tmp"]}, "/missing"]\n'
    toml += '[verifier]\nenvironment_mode = "separate"\ncollect = [{command = "cp state saved"}]'
    solution = "echo 1 > state; mkdir -p /out/d; touch /out/{a,b.tmp,d/c.tmp} /logs/artifacts/e; ln -s /tests /out/link"
    test = '[[ $(echo $(find /app /out /logs/artifacts ! -type d | sort)) == "/app/saved /logs/artifacts/e /out/a" ]]'
    assert (await graded(sandboxes, task(tmp_path, test, solution, toml))).score == 1


async def test_no_chain_of_links_leads_from_an_artifact_to_the_tests(sandboxes, tmp_path):
    toml = 'artifacts = ["/out"]\n[verifier]\nenvironment_mode = "separate"'
    solution = "mkdir -p /out/d; cd /out; ln -s .. d/up; ln -s d/up/../tests/test.sh answer"
    test = "[[ -L /out/d/up && ! -L /out/answer ]]"
    assert (await graded(sandboxes, task(tmp_path, test, solution, toml))).score == 1


def stepped(folder, first, toml="", second_table=""):
    """Write two steps. The first scores what its solution writes to `score`, and the second needs its setup."""
    files = {
        "task.toml": f'{toml}\n[[steps]]\nname = "one"\nmin_reward = 0.5\n[[steps]]\nname = "two"\n{second_table}',
        "steps/one/instruction.md": "One.",
        "steps/one/tests/test.sh": "(cat score || echo 0) > /logs/verifier/reward.txt",
        "steps/one/solution/solve.sh": first,
        "steps/two/instruction.md": "Two.",
        "steps/two/workdir/setup.sh": "cp score ready && test ! -e /tests/test.sh",
        "steps/two/tests/test.sh": f"test -e done{REPORT}",
        "steps/two/solution/solve.sh": "cp ready done",
    }
    return write(folder, files)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "toml", "second_table", "score"),
    [
        ("echo 0.5 > score", "", "", 0.75),
        ("echo 0.5 > score", 'multi_step_reward_strategy = "final"', "", 1),
        ("echo 0.25 > score", "", "", 0.25),
        ("echo 1 > score; mkdir -p ready/score", "", "", 0.5),
        ("echo 1 > score", "", 'healthcheck = {command = "false", retries = 1, interval_sec = 0}', 0.5),
    ],
)
async def test_steps_end_at_a_low_score_and_one_that_is_broken_counts(
    sandboxes, tmp_path, first, toml, second_table, score
):
    verdict = await graded(sandboxes, stepped(tmp_path, first, toml, second_table))
    assert (verdict.score, verdict.problem) == (score, "")


async def test_breaking_a_step_is_no_way_around_the_later_ones(sandboxes, tmp_path):
    stepped(tmp_path, "echo 1 > score; mkdir -p ready/score", second_table='[[steps]]\nname = "three"')
    write(tmp_path, {"steps/three/instruction.md": "Three.", "steps/three/tests/test.sh": f"true{REPORT}"})
    write(tmp_path, {"steps/three/solution/solve.sh": "true"})
    assert (await graded(sandboxes, tmp_path)).score == pytest.approx(1 / 3)


@pytest.mark.slow
async def test_untouched_steps_are_checked_too(sandboxes, tmp_path):
    assert (await graded(sandboxes, stepped(tmp_path, ""), solved=False)).checks == {"reward": 0, "step/one": 0}


@pytest.mark.slow
async def test_a_later_step_that_cannot_download_faults_before_any_attempt(sandboxes, tmp_path):
    write(stepped(tmp_path, ""), {"steps/two/tests/test.sh": f"false && pip install a; {OFFLINE}{REPORT}"})
    with pytest.raises(Fault, match="cannot download"):
        await Verifier(sandboxes, Scoring()).control(load(tmp_path)[0])
