import pytest

from clawtree.bench.tasks.sources import load_tasks
from clawtree.bench.tasks.task import McpServer
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import File
from tests.bench.formats.samples import harbor, load, refusal, score

TOML = """
[metadata]
category = "files"
added = 2026-01-02
[agent]
timeout_sec = 30
[verifier]
timeout_sec = 20
env = {WANTED = "${WANTED:-one-two-three}"}
[solution]
env = {LAST = "three"}
[environment]
env = {MIDDLE = "two", PYTHONPATH = "/srv/job/lib"}
"""
TEST = """echo 0.5
python3 -c 'import own' && [[ $(< /srv/job/out) == "$WANTED" ]]
echo $((! $?)) > /logs/verifier/reward.txt
exit 3
"""


def built(folder, dockerfile, toml="", **context):
    files = {f"environment/{name}": text for name, text in ({"Dockerfile": dockerfile} | context).items()}
    return harbor(folder, toml=toml, **files)


async def test_a_task_with_a_plain_dockerfile_runs_without_docker(sandboxes, tmp_path):
    dockerfile = 'FROM debian\nWORKDIR /srv\nWORKDIR job\nENV DASH="-" \\\n  # why\n  B=c\nCOPY own.py in lib/\n'
    built(tmp_path / "a", dockerfile, **{"own.py": "", "in/first": "one"})
    solve = 'echo "$(< lib/first)$DASH$MIDDLE-$LAST" > out'
    prompt = "<!-- harbor-canary GUID 1 -->\n\n# The canary\n"
    tasks = load_tasks(
        str(harbor(tmp_path / "a", TEST, TOML, **{"solution/solve.sh": solve, "instruction.md": prompt}))
    )
    task = tasks[0]
    assert (task.id, task.prompt, task.timeout_s, task.checker.timeout_s) == ("a", "# The canary", 30, 20)
    assert (tasks.about(0).category, list(tasks.needs)) == ("files", ["optional_image"])
    assert [(await score(sandboxes, task, solve=solve)).score for solve in (False, True)] == [0, 1]


async def test_named_rewards_come_first_and_no_reward_is_no_score(sandboxes, tmp_path):
    both = """cd /logs/verifier; echo 1 > reward.txt; printf '{\\n"a": 1,\\n"b": 0}' > reward.json"""
    assert (await score(sandboxes, load(harbor(tmp_path, both))[0])).checks == {"a": 1, "b": 0}
    with pytest.raises(Fault, match=r"wrote no reward.*ended with: 1"):
        await score(sandboxes, load(harbor(tmp_path, "touch /logs/verifier/reward.txt; echo 1"))[0])


@pytest.mark.parametrize(
    ("lines", "names"),
    [
        ("COPY a d/b /app/", {"a", "b"}),
        ("WORKDIR /app\nCOPY a renamed\nCOPY d sub\nCOPY a sub", {"renamed", "sub", "sub/a", "sub/b"}),
        ('WORKDIR /app\nCOPY [".", "."]', {"a", "d", "d/b", ".dockerignore", "Dockerfile"}),
        ("COPY a /etc/a", None),
        ("COPY * /app/", None),
        ("ENV PATH=/x:$PATH", None),
        ("WORKDIR /usr/src/app", None),
        ("WORKDIR /root", None),
        ("RUN true", None),
        ("FROM y", None),
    ],
)
def test_when_the_image_can_be_done_without(tmp_path, lines, names):
    context = {"a": "", "d/b": "", "d/secret": "", ".dockerignore": "# no\n**/secret\n"}
    (task,) = load(built(tmp_path, f"FROM x\n{lines}", **context))
    assert (task.environment.optional_image, set(task.files)) == (bool(names), names or set())
    assert "d/b" in task.environment.build and "d/secret" not in task.environment.build


def test_a_named_image_is_used_in_place_of_the_dockerfile(tmp_path):
    toml = '[environment]\ndocker_image = "org/a:1"\nskills_dir = "/skills"\n'
    toml += 'mcp_servers = [{name = "a_b", transport = "stdio", command = "c", args = ["d"]}]'
    (task,) = load(built(tmp_path / "a", "FROM x\nWORKDIR /w\nRUN --mount=type=cache,target=/c true", toml))
    assert (task.environment.image, task.environment.build, task.workdir) == ("org/a:1", {}, "/w")
    assert task.mcp_servers == {"a-b": McpServer("c", ["d"])} and "/skills" in task.prompt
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


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("task.toml", '[[steps]]\nname = "a"', "unsupported: {}: a task of several [[steps]]"),
        ("task.toml", 'schema_version = "2.0"', "unsupported: {}: schema_version 2.0"),
        ("task.toml", "[environment]\ngpus = 1", "unsupported: {}: environment.gpus"),
        ("task.toml", '[environment]\nos = "windows"', "unsupported: {}: environment.os = windows"),
        ("task.toml", '[environment]\nnetwork_mode = "allowlist"', "unsupported: {}: network_mode = allowlist"),
        ("task.toml", '[agent]\nnetwork_mode = "no-network"', "unsupported: {}: a network for only one"),
        ("task.toml", '[verifier]\nenvironment_mode = "separate"', "unsupported: {}: verifier.environment_mode"),
        ("task.toml", '[verifier.env]\nA = "${KEY}"', "unsupported: {}: taking KEY from the host"),
        ("task.toml", '[[environment.mcp_servers]]\nurl = "a"', "unsupported: {}: an MCP server with the transport"),
        ("task.toml", "\n[agent\n", "invalid: {}, line 2: this is not TOML"),
        ("task.toml", '[agent]\ntimeout_sec = "soon"', "invalid: {}: `timeout_sec` is 'soon'"),
        ("instruction.md", "\n", "invalid: {} is empty"),
        ("environment/docker-compose.yaml", "", "unsupported: {}: Docker Compose"),
        ("environment/Dockerfile", 'FROM x\nENTRYPOINT ["a"]', "unsupported: {}, line 2: an ENTRYPOINT"),
        ("environment/Dockerfile", "FROM x\nUSER bob", "unsupported: {}, line 2: a USER"),
        ("environment/Dockerfile", "FROM x\nRUN cat <<E\na\nE", "unsupported: {}, line 2: a here-document"),
        ("environment/Dockerfile", "FROM x\n\nCOPY --chmod=7 a b", "unsupported: {}, line 3: COPY --chmod"),
        ("environment/Dockerfile", "FROM x\nCOPY a /app", "invalid: {}, line 2: a is not beside"),
        ("environment/Dockerfile", "RUN a", "invalid: {} has no FROM"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, name, text, message):
    assert refusal(harbor(tmp_path, **{name: text})).startswith(message.format(tmp_path / name))


def test_tests_that_link_out_of_the_task_are_refused(tmp_path):
    (harbor(tmp_path / "a") / "tests").rename(tmp_path / "private")
    (tmp_path / "a/tests").symlink_to(tmp_path / "private")
    assert "leads out of its task" in refusal(tmp_path / "a")
