import os
import subprocess
import tomllib

import pytest
import yaml

from clawtree.actors.sandbox.bubblewrap.sandboxes import Bubblewrap
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.bench.formats.harbor.task import HARBOR
from clawtree.bench.importers.sources import import_tasks
from clawtree.bench.scoring.verifier import Scoring, Verifier
from clawtree.bench.scoring.workspace import workspace_of
from clawtree.bench.tasks.solving import solve_through
from tests.support.registry import layer, running_registry, shell_layer

CLIENT = {
    "build": {"dockerfile": "Dockerfile"},
    "image": "${T_BENCH_TASK_DOCKER_CLIENT_IMAGE_NAME}",
    "container_name": "${T_BENCH_TASK_DOCKER_CLIENT_CONTAINER_NAME}",
    "command": ["sh", "-c", "sleep infinity"],
    "environment": ["TEST_DIR=${T_BENCH_TEST_DIR}"],
    "volumes": ["${T_BENCH_TASK_LOGS_PATH}:${T_BENCH_CONTAINER_LOGS_PATH}"],
}
FILES = {
    "task.yaml": "instruction: |-\n  Write hello.\ncategory: files\nmax_agent_timeout_sec: 90\nmax_test_timeout_sec:\n",
    "Dockerfile": "FROM debian:12\nWORKDIR /app\nCOPY . /app\n",
    "data.txt": "data",
    "run-tests.sh": "pytest $TEST_DIR/test_outputs.py -rA",
    "tests/test_outputs.py": "def test_hello(): pass\n",
    "solution.sh": "echo hello > hello\n",
}
SUMMARY = "=========== short test summary info ===========\n"


@pytest.fixture
async def sandboxes():
    sandboxes = Bubblewrap(SandboxSettings(network_allow=["127.0.0.1"]))
    yield sandboxes
    await sandboxes.close()


def write_task(folder, files=(), services=None, **client):
    compose = yaml.safe_dump({"services": services or {"client": CLIENT | client}})
    for name, content in (FILES | {"docker-compose.yaml": compose} | dict(files)).items():
        if content is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(content)


def imported(tmp_path, *args, **kwargs):
    write_task(tmp_path / "source/tasks/hello", *args, **kwargs)
    outcome = import_tasks(str(tmp_path / "source"), tmp_path / "out")
    assert (outcome.written, outcome.refused) == (["hello"], [])
    return tmp_path / "out/hello"


def listing(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def compose_of(task):
    return yaml.safe_load((task / "environment/docker-compose.yaml").read_text())["services"]


def test_a_plain_task_needs_no_compose_and_keeps_its_answers_out_of_the_image(tmp_path):
    folder = imported(tmp_path)
    task = HARBOR.read(folder, True)
    assert (task.prompt, task.timeout_s, task.checker.timeout_s) == ("Write hello.", 90, 60)
    assert task.metadata == {"category": "files"}
    assert listing(folder / "environment") == ["Dockerfile", "data.txt"]
    assert (folder / "solution/solution.sh").read_text() == FILES["solution.sh"]


def test_only_the_test_files_that_the_dockerfile_names_reach_the_image(tmp_path):
    dockerfile = "FROM debian:12\nCOPY --chmod=644 /tests/given/ \\\n  ./tests/*.c /app/\nCOPY data.txt tests\n"
    files = {"Dockerfile": dockerfile, "tests/given/a.txt": "", "tests/main.c": ""}
    found = listing(imported(tmp_path, files) / "environment")
    assert found == ["Dockerfile", "data.txt", "tests/given/a.txt", "tests/main.c"]


def test_a_script_that_ran_the_workspaces_copy_of_the_tests_runs_the_hidden_ones(tmp_path):
    folder = imported(tmp_path, {"run-tests.sh": "pytest tests/test_outputs.py tests/the_agents.py"})
    assert (folder / "tests/run-tests.sh").read_text() == "pytest /tests/test_outputs.py tests/the_agents.py"


def test_what_task_toml_can_say_leaves_the_compose_file(tmp_path):
    folder = imported(
        tmp_path,
        environment={"DEBUG": True, "TEST_DIR": "${T_BENCH_TEST_DIR}"},
        working_dir="/srv",
        platform="linux/amd64",
        ports=["80:80"],
        deploy={"resources": {"limits": {"memory": "4.0G", "cpus": "2"}}},
    )
    assert tomllib.loads((folder / "task.toml").read_text())["environment"] == {
        "network_mode": "public",
        "workdir": "/srv",
        "memory_mb": 4096,
        "cpus": 2,
        "env": {"TEST_DIR": "/tests", "DEBUG": "true"},
    }
    assert (folder / "environment/Dockerfile").read_text().startswith("FROM --platform=linux/amd64 debian:12\n")
    assert not (folder / "environment/docker-compose.yaml").exists()


def test_the_agents_command_and_volumes_stay_beside_its_side_services(tmp_path):
    agent = CLIENT | {
        "command": ["sh", "-c", "serve & sleep infinity"],
        "volumes": [*CLIENT["volumes"], "./data.txt:/d"],
    }
    database = {"image": "postgres:16", "container_name": "the_db", "ports": ["5432:5432"], "depends_on": ["web"]}
    folder = imported(tmp_path, {"data.txt": "host=the_db"}, {"db": database, "web": agent})
    assert compose_of(folder) == {
        "main": {"command": agent["command"], "volumes": ["./data.txt:/d"]},
        "db": {"image": "postgres:16", "depends_on": ["main"], "networks": {"default": {"aliases": ["the_db"]}}},
    }


def test_an_image_built_from_a_subfolder_does_not_gain_the_servers_files(tmp_path):
    files = {"client/Dockerfile": FILES["Dockerfile"], "api/Dockerfile": "FROM debian:12\n", "api/secret": "42"}
    services = {"client": CLIENT | {"build": "client"}, "api": {"build": "./api", "volumes": ["./data.txt:/d:ro"]}}
    folder = imported(tmp_path, files, services)
    assert compose_of(folder)["api"] == {"build": "./compose-files/api", "volumes": ["./compose-files/data.txt:/d:ro"]}
    environment = HARBOR.read(folder, True).environment
    assert not [name for name in environment.build if "secret" in name]
    assert environment.services["api"].build["secret"].data == b"42"


def test_without_a_command_the_images_own_runs(tmp_path):
    client = {key: value for key, value in CLIENT.items() if key != "command"}
    folder = imported(tmp_path, {"Dockerfile": 'FROM debian:12\nCMD ["serve", "$PORT"]\n'}, {"client": client})
    assert compose_of(folder) == {"main": {"command": ["serve", "$$PORT"]}}


def test_typed_commands_become_a_script_unless_they_include_keys(tmp_path):
    write_task(tmp_path / "in/a", {"solution.sh": None, "solution.yaml": "- command: cd /\n- command: ls\n"})
    write_task(tmp_path / "in/b", {"solution.sh": None, "solution.yaml": "- command: vim\n- command: Escape\n"})
    outcome = import_tasks(str(tmp_path / "in"), tmp_path / "out")
    assert (tmp_path / "out/a/solution/solution.sh").read_text() == "cd /\nls\n"
    assert not (tmp_path / "out/b/solution").exists()
    assert [note.task for note in outcome.notes] == ["b"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"task.yaml": "difficulty: easy"}, "has no `instruction`"),
        ({"task.yaml": "instruction: [a"}, "not YAML"),
        ({"task.yaml": "instruction: a\nparser_name: swelancer"}, "parser_name: swelancer is not supported"),
        ({"run-tests.sh": None}, "has no run-tests.sh"),
        ({"Dockerfile": None}, "builds from Dockerfile, which the task does not have"),
        ({"docker-compose.yaml": "services: [a]"}, "is not a valid Compose file"),
    ],
)
def test_a_broken_task_is_named_and_spoils_no_other(tmp_path, files, cause):
    write_task(tmp_path / "in/broken", files)
    write_task(tmp_path / "in/sound")
    outcome = import_tasks(str(tmp_path / "in"), tmp_path / "out")
    assert [(each.task, cause in each.text) for each in outcome.refused] == [("broken", True)]
    assert [name for name in os.listdir(tmp_path / "out") if name != ".import.lock"] == ["sound"]


@pytest.mark.parametrize(
    ("parser", "printed", "code", "reward"),
    [
        ("pytest", f"{SUMMARY}PASSED t.py::a\nSKIPPED [1] t.py:3: no\nXFAIL t.py::b", 1, "1"),
        ("pytest", f"ERROR in the set-up, which went on\n{SUMMARY}\x1b[32mPASSED\x1b[0m t.py::a", 0, "1"),
        ("pytest", f"{SUMMARY}PASSED t.py::a\nFAILED t.py::b - assert 0", 0, "0"),
        ("pytest", f"{SUMMARY}PASSED t.py::a\nERROR t.py::b", 0, "0"),
        ("pytest", "PASSED t.py::a", 0, "0"),
        ("pytest", SUMMARY, 0, "0"),
        ("swebench", "SWEBench results starts here\nPASSED\nSWEBench results ends here", 1, "1"),
        ("swebench", "SWEBench results starts here\nFAILED\nSWEBench results ends here", 0, "0"),
    ],
)
def test_the_verdict_is_what_the_tests_print_and_not_their_exit_code(tmp_path, parser, printed, code, reward):
    files = {"task.yaml": f"instruction: a\nparser_name: {parser}", "run-tests.sh": f"echo '{printed}'; exit {code}"}
    folder = imported(tmp_path, files)
    script = (folder / "tests/test.sh").read_text()
    script = script.replace("/logs/verifier", str(tmp_path)).replace("/tests/", f"{folder}/tests/")
    variables = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    plain_shell = script.replace("bash -lic", "bash -c")  # This machine's profile is no part of the test.
    subprocess.run(["bash", "-c", plain_shell], env=variables, capture_output=True, check=True)
    assert (tmp_path / "reward.txt").read_text().strip() == reward


@pytest.mark.slow
async def test_tests_and_solution_run_as_in_a_login_shell_that_keeps_the_images_path(tmp_path, sandboxes):
    profile = layer({"etc/profile": "PATH=/nowhere\nexport WORD=hello\n"})
    run_tests = f'test "$(cat hello)" = "$WORD" -a -n "$WORD" && echo "{SUMMARY}PASSED $TEST_DIR/a.py::b"'
    verifier = Verifier(sandboxes, Scoring())
    with running_registry() as registry:
        dockerfile = f"FROM {registry.push('base:1', [shell_layer(), profile])}\nWORKDIR /app\n"
        files = {"Dockerfile": dockerfile, "run-tests.sh": run_tests, "solution.sh": 'echo "$WORD" > hello'}
        task = HARBOR.read(imported(tmp_path, files, network_mode="none"), True)
        async with workspace_of(sandboxes, task) as sandbox_id:
            assert (await verifier.grade(sandbox_id, task, [])).score == 0
            run = await solve_through(sandboxes, sandbox_id, task, task.solution, None)
            assert (await verifier.grade(sandbox_id, task, run.transcript)).score == 1
