"""Harbor, the format of Terminal-Bench: `task.toml`, `instruction.md`, `environment/`, `tests/` and `solution/`.

What Harbor calls the verifier is the task's checker here.

Read are both `timeout_sec`, the `env` tables, `workdir`, `[metadata]` with any `editable_inputs`, `.dockerignore` and
`stdio` MCP servers. `skills_dir` is named at the end of the prompt. Not read are `cpus`, `memory_mb`, `storage_mb`,
`build_timeout_sec`, `artifacts`, and a named image's own entry point and user.
"""

import json
import re
import tomllib
from pathlib import Path

from clawtree.bench.formats.files import Folder, TaskFiles, Tree, read_editable
from clawtree.bench.formats.format import FolderFormat
from clawtree.bench.formats.harbor.environment import read_environment, read_variables
from clawtree.bench.formats.task_ref import Unsupported
from clawtree.bench.formats.unread import refuse_requests
from clawtree.bench.tasks.task import Checker, McpServer, Solution, Task
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import Fields, items, number, table, text
from clawtree.core.storage.disk import read_text

MARKER = "task.toml"
CHECKER_TIMEOUT_S = 600
_REWARD_FILES = ("reward.json", "reward.txt")
_RUN_TESTS = """\
bash "$0" < /dev/null > /logs/verifier/test-stdout.txt 2>&1
for reward; do
    # A link, or a file that the tests could not write to, is the work of the agent's program.
    if [[ -f $reward && -s $reward && -w $reward && ! -L $reward ]]; then printf '%s\\n' "$(< "$reward")"; exit 0; fi
done
echo "$0 wrote no reward to /logs/verifier; it ended with: $(tail -n 1 /logs/verifier/test-stdout.txt)" >&2
exit 1
"""
_CANARY = re.compile(r"\A(?:\s*(?:<!--.*canary.*-->|#.*canary GUID.*)\n)+", re.IGNORECASE)
_UNSUPPORTED = {
    "environment": ("gpus", "gpu_types", "tpu", "healthcheck", "allowed_hosts"),
    "agent": ("allowed_hosts",),
    "verifier": ("environment", "collect", "allowed_hosts"),
}
_ONLY = {
    ("environment", "os"): ("linux",),
    ("agent", "user"): ("root", "0"),
    ("verifier", "user"): ("root", "0"),
    ("verifier", "environment_mode"): ("shared",),
}


def read(path: Path, contents: bool) -> Task:
    """Read the task in a folder. Without `contents`, its files are checked and come back empty."""
    folder = Folder(path)
    disk = TaskFiles(path, contents)
    where = _required(folder, MARKER)
    top = _read_toml(where)
    names = ("environment", "agent", "verifier", "solution")
    tables = {name: table(where, f"[{name}]", top.get(name)) for name in names}
    _require_supported(where, top, tables)

    test = disk.within(_required(Folder(folder.find("tests") or path / "tests"), "test.sh"))
    workdir, files, environment = read_environment(where, folder, disk, tables, read_text(test))
    tests = disk.scripts(test.parent)
    checker = Checker(
        argv=["bash", "-c", _RUN_TESTS, f"/tests/{test.name}", *_reward_files(tests)],
        folder="/tests",
        files=tests,
        env=read_variables(where, "verifier", tables),
        writable=["/logs/verifier"],
        timeout_s=number(where, tables["verifier"], "timeout_sec") or CHECKER_TIMEOUT_S,
    )
    solution = None
    if solve := Folder(folder.find("solution")).find("solve.sh"):
        scripts = disk.scripts(solve.parent)
        solution = Solution(
            ["bash", f"/solution/{solve.name}"], files=scripts, env=read_variables(where, "solution", tables)
        )
    return Task(
        id=path.name,
        prompt=_read_prompt(disk.within(_required(folder, "instruction.md")), tables["environment"].get("skills_dir")),
        workdir=workdir,
        files=files,
        checker=checker,
        metadata=json.loads(json.dumps(table(where, "[metadata]", top.get("metadata")), default=str)),
        solution=solution,
        mcp_servers=_read_servers(where, tables["environment"]),
        environment=environment,
        timeout_s=number(where, tables["agent"], "timeout_sec"),
        editable=read_editable(where, table(where, "[metadata]", top.get("metadata")), workdir),
    )


def _read_toml(path: Path) -> Fields:
    try:
        return table(path, MARKER, tomllib.loads(read_text(path)))
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"line \d+", str(error))
        where = f"{path}, {line[0]}" if line else path
        cause = str(error).rpartition(" (at ")[0]
        raise InputError(f"{where}: this is not TOML ({cause}); correct it") from None


def _reward_files(tests: Tree) -> list[str]:
    """Return the files to read the score from, in Harbor's order.

    If the tests name only one of the two, the other could only be the agent's, and is not read.
    """
    named = [name for name in _REWARD_FILES if any(file and name.encode() in file.data for file in tests.values())]
    return [f"/logs/verifier/{name}" for name in named or _REWARD_FILES]


def _required(folder: Folder, name: str) -> Path:
    if found := folder.find(name):
        return found
    raise InputError(f"{folder.path} has no {name}, which a Harbor task needs; add it")


def _require_supported(where: Path, top: Fields, tables: dict[str, Fields]) -> None:
    version = str(top.get("schema_version", "1"))
    if version.partition(".")[0] != "1":
        raise Unsupported(where, f"schema_version {version}")
    if top.get("steps"):
        raise Unsupported(where, "a task of several [[steps]]")
    refuse_requests(where, top, (*tables, "steps"))
    for name, keys in _UNSUPPORTED.items():
        for key in filter(tables[name].get, keys):
            raise Unsupported(where, f"{name}.{key}")
    for (name, key), allowed in _ONLY.items():
        if str(tables[name].get(key, allowed[0])).lower() not in allowed:
            raise Unsupported(where, f"{name}.{key} = {tables[name][key]}")


def _read_prompt(path: Path, skills: object) -> str:
    prompt = _CANARY.sub("", read_text(path)).strip()
    require(prompt, f"{path} is empty; write the task's prompt in it")
    return f"{prompt}\n\nYour skills are in {skills}, each in a folder with a SKILL.md." if skills else prompt


def _read_servers(where: Path, environment: Fields) -> dict[str, McpServer]:
    servers = {}
    for declared in items(where, "environment.mcp_servers", environment.get("mcp_servers")):
        fields = table(where, "each of environment.mcp_servers", declared)
        if fields.get("transport") != "stdio":
            raise Unsupported(where, f"an MCP server with the transport {fields.get('transport', 'sse')}")
        name = re.sub(r"[^A-Za-z0-9-]", "-", text(where, fields, "name", "each MCP server's name"))
        arguments = list(map(str, items(where, "`args`", fields.get("args"))))
        servers[name] = McpServer(text(where, fields, "command", "each MCP server's program"), arguments)
    return servers


HARBOR = FolderFormat(name="harbor", marker=MARKER, parts={"instruction.md", "tests"}, read=read)
