import pytest

from clawtree.bench.tasks.sources import load_tasks
from tests.bench.formats.samples import clawgym, jsonl, load, record, refusal, score, write

SERVICES = {"files": {"command": "python3 -m http.server 8123 --bind 127.0.0.1", "port": 8123}}
FETCH = "python3 -c 'import urllib.request as u; print(u.urlopen(\"http://127.0.0.1:8123/n\").read().decode())'"


async def test_a_service_answers_the_agent_and_the_checker_and_hides_its_files(sandboxes, tmp_path):
    checker = f"[[ $({FETCH}) == 41 && $(cat out) == 41 ]] && echo 1 || echo 0"
    (task,) = load(write(clawgym(tmp_path, services=SERVICES), {"services/files/n": "41", "reward/reward.sh": checker}))
    scripts = [f"{FETCH} > out", "cat /opt/service/n /proc/*/cwd/n > out"]
    assert [(await score(sandboxes, task, script)).score for script in scripts] == [1, 0]


def test_packages_come_from_the_file_or_the_field_and_reach_the_services(tmp_path):
    listed = "\ufeff# Tools\r\npandas >= 2  # why\r\n\r\nsix==1.16.0 \\\r\n  --hash=sha256:00\r\n"
    tasks = load_tasks(str(write(clawgym(tmp_path / "a", services=SERVICES), {"Requirements.txt": listed})))
    environment = tasks[0].environment
    assert environment.requirements == "pandas >= 2  # why\nsix==1.16.0    --hash=sha256:00\n"
    assert environment.services["files"].requirements == environment.requirements
    assert "service" in tasks.needs
    (task,) = load(jsonl(tmp_path / "b.jsonl", record(requirements=["rich", "six"], service="billing")))
    assert (task.environment.requirements, task.metadata) == ("rich\nsix\n", {"service": "billing"})


@pytest.mark.parametrize(
    ("fields", "files", "message"),
    [
        ({}, {"requirements.txt": "-r /etc/passwd"}, "is no package of an index"),
        ({}, {"requirements.txt": "a @ file:///home"}, "is no package of an index"),
        ({"requirements": "Be polite to the user."}, {}, "is no package of an index"),
        ({"requirements": "a"}, {"requirements.txt": "b"}, "keep one"),
        ({"services": {"a": {"command": "b"}}}, {}, "has no `port`"),
        ({"services": {"a": {"command": "b", "prot": 1}}}, {}, "did you mean `port`"),
        ({"services": SERVICES}, {"services/other/a": ""}, "belongs to no service"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, fields, files, message):
    assert message in refusal(write(clawgym(tmp_path, **fields), files))
