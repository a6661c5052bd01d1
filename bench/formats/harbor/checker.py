"""What Harbor calls the verifier, which is a task's checker here: `test.sh`, and where and how it runs."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from clawtree.bench.formats.files import Folder, TaskFiles, Tree
from clawtree.bench.formats.harbor.config import Table
from clawtree.bench.formats.harbor.environment import defines_image, read_container
from clawtree.bench.formats.harbor.scripts import read_scripts
from clawtree.bench.formats.harbor.volumes import LOG_FOLDERS
from clawtree.bench.tasks.task import Artifact, Checker, Hook, Phase, Separate
from clawtree.core.errors import require
from clawtree.core.reading.fields import items, table, text, texts
from clawtree.core.sandboxing import MAIN

TIMEOUT_S = 600
_OUTPUT = LOG_FOLDERS["VERIFIER_LOGS"]
_REWARD_FILES = ("reward.json", "reward.txt")
_RUN_TESTS = """\
log=/logs/verifier/test-stdout.txt
("$0") < /dev/null > $log 2>&1
reward=
for file; do
    # A link, or a file that the tests could not write to, is the work of the agent's program.
    if [[ -f $file && -s $file && -w $file && ! -L $file ]]; then reward=$(< "$file"); break; fi
done
[[ -f $log ]] && tail -c 1000000 $log
printf '\\0%s\\n' "$reward"
[[ $reward ]] && exit 0
echo "$0 wrote no reward to /logs/verifier; it ended with: $([[ -f $log ]] && tail -n 1 $log)" >&2
exit 1
"""
"""The script that runs the tests, and prints the end of their output, a zero byte and the reward."""


@dataclass(frozen=True)
class Level:
    """The task, or one of its steps: its table and its folder. What a step says replaces what the task says."""

    table: Table
    folder: Path

    @property
    def tests(self) -> Path | None:
        return Folder(self.folder).find("tests")


def read_phase(tables: Sequence[Table]) -> Phase:
    """Return the user and the network from the last of these `[agent]` or `[verifier]` tables that states each."""
    phase = Phase()
    for stated in tables:
        network = stated.network()
        phase = Phase(stated.optional_text("user") or phase.user, phase.network if network is None else network)
    return phase


def read_timeout_s(tables: Sequence[Table]) -> float | None:
    return next(filter(None, (stated.number("timeout_sec") for stated in reversed(tables))), None)


def read_checker(levels: Sequence[Level], disk: TaskFiles) -> Checker:
    """Read the checker of the task, given alone, or of the step that is given after it."""
    verifiers = [level.table.child("verifier") for level in levels]
    separate = None
    bundled = None
    if _is_separate(verifiers):
        bundled = next((level for level in reversed(levels) if _has_own_image(level)), None)
        separate = _read_separate(levels, bundled, disk)
    tests: Tree = {}
    for level in [bundled] if bundled else levels:
        tests |= read_scripts(level.tests, disk, "test.sh")
    require(
        bundled or "test.sh" in tests,
        f"{levels[-1].tests or levels[-1].folder / 'tests'} has no test.sh, which a Harbor task needs; add it",
    )
    return Checker(
        argv=["bash", "-c", _RUN_TESTS, "/tests/test.sh", *_reward_files(tests)],
        folder="/tests",
        files={} if bundled else tests,
        env={name: value for verifier in verifiers for name, value in verifier.variables().items()},
        writable=[_OUTPUT],
        # Harbor gives each step's table the default, so the task's own limit never reaches a step.
        timeout_s=read_timeout_s(verifiers[-1:]) or TIMEOUT_S,
        phase=read_phase(verifiers),
        collect=[hook for verifier in verifiers for hook in _read_hooks(verifier)],
        separate=separate,
    )


def _reward_files(tests: Tree) -> list[str]:
    """Return the files to read the score from, in Harbor's order.

    If the tests name only one of the two, the other could only be the agent's, and is not read. Tests that name
    neither, or that call Harbor's Reward Kit, may write either.
    """

    def names(word: str) -> bool:
        return any(file and word.encode() in file.data for file in tests.values())

    named = [] if names("rewardkit") else list(filter(names, _REWARD_FILES))
    return [f"{_OUTPUT}/{name}" for name in named or _REWARD_FILES]


def _is_separate(verifiers: Sequence[Table]) -> bool:
    for verifier in reversed(verifiers):
        mode = verifier.choice("environment_mode", "shared", "separate")
        has_environment = "environment" in verifier.fields
        require(
            mode != "shared" or not has_environment,
            f"{verifier.path}: a shared verifier has no [{verifier.dotted('environment')}]; remove one of the two",
        )
        if mode or has_environment:
            return mode != "shared"
    return False


def _has_own_image(level: Level) -> bool:
    """Whether a level gives its separate verifier an image, which then holds the tests."""
    return bool(_verifier_image(level)) or defines_image(level.tests)


def _verifier_image(level: Level) -> str | None:
    return level.table.child("verifier").child("environment").optional_text("docker_image")


def _read_separate(levels: Sequence[Level], bundled: Level | None, disk: TaskFiles) -> Separate:
    task = levels[0]
    stated = task.table.child("environment")
    agent_image = stated.optional_text("docker_image")
    for level in levels:
        verifier = level.table.child("verifier")
        if "environment" in verifier.fields:
            stated = verifier.child("environment")
    if bundled:
        container = read_container(stated, bundled.tests, _verifier_image(bundled), disk)
    else:
        container = read_container(stated, Folder(task.folder).find("environment"), agent_image, disk)
    artifacts = [artifact for level in levels for artifact in _read_artifacts(level.table)]
    if not any(each.path == LOG_FOLDERS["ARTIFACTS"] and each.service == MAIN for each in artifacts):
        artifacts.insert(0, Artifact(LOG_FOLDERS["ARTIFACTS"]))
    return Separate(container.workdir, container.environment, {} if bundled else container.files, artifacts)


def _read_artifacts(stated: Table) -> list[Artifact]:
    where = stated.path
    artifacts = []
    for entry in items(where, "`artifacts`", stated.fields.get("artifacts")):
        fields = table(where, "each of `artifacts`", {"source": entry} if isinstance(entry, str) else entry)
        source = text(where, fields, "source", "each artifact's path")
        path = posixpath.normpath(f"/{source.lstrip('/')}")
        require(".." not in source.split("/") and path != "/", f"{where}: the artifact {source} must lie below /")
        artifacts.append(Artifact(path, str(fields.get("service", MAIN)), texts(where, fields, "exclude")))
    return artifacts


def _read_hooks(verifier: Table) -> list[Hook]:
    where = verifier.path
    name = verifier.dotted("collect")
    hooks = []
    for entry in items(where, name, verifier.fields.get("collect")):
        hook = Table(where, name, table(where, f"each of {name}", entry))
        service = hook.optional_text("service") or MAIN
        argv = ["bash" if service == MAIN else "sh", "-c", text(where, hook.fields, "command", "each hook's command")]
        hooks.append(Hook(argv, service, hook.optional_text("user"), hook.number("timeout_sec") or Hook.timeout_s))
    return hooks
