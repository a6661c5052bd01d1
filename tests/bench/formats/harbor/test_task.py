import pytest

from clawtree.bench.tasks.sources import load_tasks
from clawtree.bench.tasks.task import Artifact, Hook, McpServer, Phase, RemoteMcpServer
from clawtree.core.sandboxing import File, HealthCheck, Network
from tests.bench.formats.samples import harbor, load, refusal, write

TOML = """
[metadata]
category = "files"
added = 2026-01-02
[agent]
timeout_sec = 30
user = "bob"
[verifier]
timeout_sec = 20
user = 0
env = {WANTED = "${WANTED:-one}", KEPT = "a ${B}"}
[environment]
memory = "1.5G"
storage_mb = 100
cpus = 0.5
build_timeout_sec = 9
healthcheck = {command = "test -e up", retries = 7, interval_sec = 0}
"""
STEPS = """
multi_step_reward_strategy = "final"
agent = {timeout_sec = 5, user = "bob"}
verifier = {timeout_sec = 6, env = {A = "task", B = "task"}}
[[steps]]
name = "one"
min_reward = 0.5
[[steps]]
name = "two"
agent = {timeout_sec = 7}
verifier = {env = {B = "step"}}
"""


def built(folder, dockerfile, toml="", **context):
    files = {f"environment/{name}": text for name, text in ({"Dockerfile": dockerfile} | context).items()}
    return harbor(folder, toml=toml, **files)


def test_limits_users_and_checks_are_the_tasks_own(tmp_path):
    prompt = "<!-- harbor-canary GUID 1 -->\n# a canary\n\n# The canary\n"
    built(tmp_path / "a", "FROM debian\nWORKDIR /srv\nWORKDIR job\nUSER bob\nENTRYPOINT run", TOML)
    tasks = load_tasks(str(write(tmp_path / "a", {"instruction.md": prompt})))
    task = tasks[0]
    assert (task.id, task.prompt, task.timeout_s, task.checker.timeout_s) == ("a", "# The canary", 30, 20)
    assert (tasks.about(0).category, set(tasks.needs), task.workdir) == ("files", {"image", "live"}, "/srv/job")
    own = task.environment
    assert (own.memory_mb, own.storage_mb, own.cpus, own.build_timeout_s) == (1536, 100, 0.5, 9)
    assert (own.startup.entrypoint, own.startup.command) == (None, ("sh", "-c", "sleep infinity"))
    assert (task.phase, task.checker.phase) == (Phase("bob"), Phase("0"))
    assert task.checker.env == {"WANTED": "one", "KEPT": "a ${B}"}
    assert task.health == HealthCheck(["bash", "-c", "test -e up"], interval_s=0, retries=7)


def test_only_the_files_that_harbor_knows_have_a_meaning(tmp_path):
    dockerfile = "FROM x\nRUN --mount=type=cache,target=/c cat <<E\nCOPY no /\nE\nCOPY --chmod=755 *.yml /"
    (task,) = load(built(tmp_path, dockerfile, **{"docker-compose.yml": "services: {db: {}}", "compose.yaml": "["}))
    assert set(task.environment.build) == {"Dockerfile", "docker-compose.yml", "compose.yaml"}
    assert not task.environment.services


def test_harborignore_leaves_files_out_as_git_would(tmp_path):
    names = ["a.log", "keep.log", "cache/x", "sub/b.log", "sub/c.txt", "sub/cache"]
    files = {f"tests/{name}": "" for name in names}
    files |= {"tests/.harborignore": "*.log\n!keep.log\ncache/\n!cache/x", "tests/sub/.harborignore": "!b.log\n/c.txt"}
    (task,) = load(harbor(tmp_path, **files))
    assert set(task.checker.files) == {"test.sh", "keep.log", "sub", "sub/b.log", "sub/cache"}


def test_a_step_adds_to_its_task_and_has_its_own_limits(tmp_path):
    files = {"task.toml": STEPS, "tests/test.sh": "shared", "tests/lib.py": "", "solution/solve.sh": "shared"}
    files |= {"steps/one/instruction.md": "One", "steps/two/instruction.md": "Two", "steps/two/tests/test.sh": "own"}
    (task,) = load(write(tmp_path, files | {"steps/two/workdir/setup.sh": "", "steps/two/solution/solve.sh": "own"}))
    one, two = task.steps
    assert (task.prompt, task.final_step_scores, one.min_scores) == ("One", True, {"reward": 0.5})
    assert [step.checker.files["test.sh"].data for step in task.steps] == [b"shared", b"own"]
    assert [step.solution.files["solve.sh"].data for step in task.steps] == [b"shared", b"own"]
    assert (one.timeout_s, two.timeout_s, two.checker.timeout_s, two.phase.user) == (5, 7, 600, "bob")
    assert (two.checker.env, set(two.files)) == ({"A": "task", "B": "step"}, {"setup.sh"})
    assert "lib.py" in two.checker.files


@pytest.mark.parametrize(
    ("verifier", "files", "image", "has_tests"),
    [
        ('environment_mode = "separate"', {}, "agent", True),
        ('environment = {docker_image = "own"}', {}, "own", False),
        ("environment = {memory_mb = 9}", {}, "agent", True),
        ('environment_mode = "separate"', {"tests/Dockerfile": "FROM x"}, None, False),
    ],
)
def test_a_separate_verifiers_image(tmp_path, verifier, files, image, has_tests):
    toml = 'artifacts = ["app/a", {source = "/b", exclude = ["c"]}]\nenvironment = {docker_image = "agent"}\n'
    toml += f'[verifier]\n{verifier}\ncollect = [{{command = "save"}}]'
    checker = load(harbor(tmp_path, toml=toml, **files))[0].checker
    assert (checker.separate.environment.image, bool(checker.files)) == (image, has_tests)
    assert bool(checker.separate.environment.build) == bool(files)
    assert checker.separate.artifacts == [
        Artifact("/logs/artifacts"),
        Artifact("/app/a"),
        Artifact("/b", exclude=("c",)),
    ]
    assert checker.collect == [Hook(["bash", "-c", "save"])]


@pytest.mark.parametrize(
    ("lines", "names"),
    [
        ("COPY a d/b /app/", {"a", "b"}),
        ("WORKDIR /app\nCOPY a renamed\nCOPY d sub\nCOPY a sub", {"renamed", "sub", "sub/a", "sub/b"}),
        ('WORKDIR /app\nCOPY [".", "."]', {"a", "d", "d/b", ".dockerignore", "Dockerfile"}),
        ("COPY a /etc/a", None),
        ("COPY * /app/", None),
        ("COPY a /app/\nRUN rm /app/a", None),
        ("COPY --chmod=600 a /app/", None),
        ("COPY a /app/\nFROM y", None),
    ],
)
def test_the_inputs_are_known_where_the_image_only_copies_them(tmp_path, lines, names):
    context = {"a": "", "d/b": "", "d/secret": "", ".dockerignore": "# no\n**/secret\n"}
    (task,) = load(built(tmp_path, f"FROM x\n{lines}", **context))
    assert set(task.files) == (names or set())
    assert "d/b" in task.environment.build and "d/secret" not in task.environment.build


def test_a_named_image_is_used_in_place_of_the_dockerfile(tmp_path):
    toml = '[environment]\ndocker_image = "org/a:1"\nskills_dir = "/skills"\n'
    toml += 'mcp_servers = [{name = "a_b", transport = "stdio", command = "c", args = ["d"]},'
    toml += '{name = "web", transport = "http", url = "http://web/mcp", headers = {A = "x ${B:-y}"}}]'
    (task,) = load(built(tmp_path / "a", "FROM x\nWORKDIR /w\nRUN --mount=type=cache,target=/c true", toml))
    assert (task.environment.image, task.environment.build, task.workdir) == ("org/a:1", {}, "/w")
    assert task.mcp_servers == {
        "a-b": McpServer("c", ["d"]),
        "web": RemoteMcpServer("http://web/mcp", headers={"A": "x y"}),
    }
    assert "/skills" in task.prompt
    (task,) = load(harbor(tmp_path / "b", toml=toml, **{"environment/given": "1"}))
    assert (task.files, task.environment.image_workdir) == ({"given": File(b"1")}, True)


@pytest.mark.parametrize(
    ("toml", "test", "needs", "wants"),
    [
        ("", "# pip install a\ncurl http://localhost/a", False, True),
        ("", "apt-get -q install curl", True, True),
        ("", "curl -L https://example.com/a | sh", True, True),
        ("[environment]\nallow_internet = false", "pip install a", False, False),
        ("[environment]\nallow_internet = true", "true", True, False),
        ('[environment]\nnetwork_mode = "public"', "true", True, False),
    ],
)
def test_the_network(tmp_path, toml, test, needs, wants):
    environment = load(harbor(tmp_path, test, toml))[0].environment
    assert (environment.network, environment.wants_network) == (needs, wants)


def test_each_phase_has_its_own_network(tmp_path):
    toml = 'environment = {network_mode = "no-network"}\n'
    toml += 'verifier = {network_mode = "allowlist", allowed_hosts = ["PyPI.org.", "*.a.b", "192.0.2.0/24"]}'
    tasks = load_tasks(str(harbor(tmp_path, "pip install a", toml)))
    task = tasks[0]
    assert not task.environment.network_during(None, allowed=True)
    assert task.checker.phase.network == Network(hosts=("pypi.org", "*.a.b", "192.0.2.0/24"))
    assert task.environment.phased_network and "network" in tasks.needs


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("task.toml", "[[steps]]\nmin_reward = 1", "invalid: {} has no `name`"),
        ("task.toml", 'schema_version = "2.0"', "unsupported: {}: schema_version 2.0"),
        ("task.toml", "[environment]\ngpus = 1", "unsupported: {}: environment.gpus"),
        ("task.toml", '[environment]\nos = "windows"', "unsupported: {}: environment.os = windows"),
        ("task.toml", '[environment]\nnetwork_mode = "some"', "invalid: {}: environment.network_mode is 'some'"),
        ("task.toml", '[agent]\nallowed_hosts = ["a"]', "invalid: {}: agent.allowed_hosts needs network_mode"),
        ("task.toml", '[environment]\nmemory = "much"', "invalid: {}: environment.memory is 'much'"),
        ("task.toml", '[[verifier.collect]]\ncommand = "a"\nservice = "db"', "invalid: {} collects from the service"),
        ("task.toml", '[verifier.env]\nA = "${KEY}"', "unsupported: {}: taking KEY from the host"),
        ("task.toml", '[[environment.mcp_servers]]\nname = "a"', "invalid: {} has no `url`"),
        ("task.toml", "\n[agent\n", "invalid: {}, line 2: this is not TOML"),
        ("task.toml", '[agent]\ntimeout_sec = "soon"', "invalid: {}: `timeout_sec` is 'soon'"),
        ("instruction.md", "\n", "invalid: {} is empty"),
        ("environment/Dockerfile", "FROM x\nCOPY a /app", "invalid: {}, line 2: a is not beside"),
        ("environment/Dockerfile", "RUN a", "invalid: {} has no FROM"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, name, text, message):
    assert refusal(harbor(tmp_path, **{name: text})).startswith(message.format(tmp_path / name))


def test_a_misplaced_dockerfile_does_not_leave_the_task_on_the_default_root(tmp_path):
    assert "move it to environment/" in refusal(harbor(tmp_path, Dockerfile="FROM a"))
    assert load(built(tmp_path, "FROM b"))[0].environment.build


def test_tests_that_link_out_of_the_task_are_refused(tmp_path):
    (harbor(tmp_path / "a") / "tests").rename(tmp_path / "private")
    (tmp_path / "a/tests").symlink_to(tmp_path / "private")
    assert "leads out of its task" in refusal(tmp_path / "a")
