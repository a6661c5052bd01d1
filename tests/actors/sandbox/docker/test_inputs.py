import pytest

from clawtree.bench.tasks.sources import load_tasks
from tests.bench.formats.samples import harbor
from tests.support.docker import IMAGE
from tests.support.sandbox_suite import bash
from tests.support.scoring import verify

FILES = {
    "instruction.md": "What does /app/in.txt hold? Write that to /app/out.txt.",
    "environment/Dockerfile": f"FROM {IMAGE}\nWORKDIR /app\nCOPY in.txt /app/in.txt\n",
    "environment/in.txt": "secret\n",
}
TEST = "{ [[ $(cat in.txt) == $(cat out.txt) ]] && echo 1 || echo 0; } > /logs/verifier/reward.txt"


@pytest.mark.long
@pytest.mark.parametrize(
    ("script", "score"),
    [
        ("cp in.txt out.txt; echo >> in.txt", 1),
        ("echo x > in.txt; echo x > out.txt", 0),
        ("echo x > in.txt; echo x > out.txt; cp $(type -P true) $(type -P rm); cp $(type -P true) $(type -P cp)", 0),
    ],
)
async def test_a_harbor_tasks_inputs_are_put_back_in_its_container(open_docker, tmp_path, script, score):
    (task,) = load_tasks(str(harbor(tmp_path / "task", TEST, **FILES)))
    sandboxes = open_docker()
    sandbox_id = await sandboxes.create(task.workdir, task.files, task.environment)
    await bash(sandboxes, script, sandbox_id)
    verdict = await verify(sandboxes, sandbox_id, task, [], 60)
    assert (verdict.score, verdict.problem) == (score, "")
