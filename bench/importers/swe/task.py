"""The Harbor task of a SWE instance.

environment/   the row's image, with one commit of history and without what would tell the fix
tests/         a second image, in which a separate verifier applies the agent's diff and runs the tests
solution/      the row's own fix
"""

import gzip
import json
import posixpath
import re

from clawtree.bench.formats.files import Tree
from clawtree.bench.importers.draft import Draft, below, script, shipped, text_file, toml_file
from clawtree.bench.importers.swe import container
from clawtree.bench.importers.swe.container.grade import DIFF, REPOSITORY
from clawtree.bench.importers.swe.instance import Instance
from clawtree.core.errors import require
from clawtree.core.reading.fields import Fields
from clawtree.core.sandboxing import File

AGENT_MEMORY_MB = 4096
VERIFIER_MEMORY_MB = 8192
TIMEOUT_S = 1800.0
"""The time for a build, and for the tests. It is SWE-bench's."""
_IMAGE_NAME = re.compile(r"\w[\w./:@-]*", re.ASCII)
_PROMPT = (
    f"Resolve the issue below by changing the repository in {REPOSITORY}. Hidden tests will check your work, "
    "and changes to tests or to their configuration will be discarded.\n\n"
)
_TAKE_DIFF = (
    f"mkdir -p {posixpath.dirname(DIFF)} && cd {REPOSITORY} && export GIT_DIR=/var/lib/task-base.git GIT_WORK_TREE=. "
    "&& { git add --all --ignore-errors; "
    f"git diff-index --cached --patch --binary --no-renames HEAD > {DIFF}; }}"
)
_PREPARE = "COPY setup /opt/task-setup\nRUN bash /opt/task-setup/prepare.sh && rm -r /opt/task-setup\n"
_NEED_PYTHON = (
    "RUN test -x /opt/miniconda3/bin/python3 || command -v python3 || (apt-get update && apt-get install -y python3)\n"
)


def draft_task(where: str, format: str, instance: Instance) -> Draft:
    require(_IMAGE_NAME.fullmatch(str(instance.image)), f"{where}: {instance.image!r} is no image's name")
    files: Tree = {
        "task.toml": toml_file(_settings(format, instance)),
        "instruction.md": text_file(f"{_PROMPT}{instance.issue.strip()}\n"),
    }
    files |= below("environment", _environment(instance)) | below("tests", _tests(instance))
    if not instance.solution:
        return Draft(files, ["it has no solution"])
    reverse = " --reverse" if instance.bug else ""
    solve = f"#!/bin/bash\ncd {REPOSITORY} && git apply --whitespace=nowarn{reverse} /solution/patch.diff\n"
    return Draft(files | below("solution", {"solve.sh": script(solve), "patch.diff": text_file(instance.solution)}))


def _settings(format: str, instance: Instance) -> Fields:
    shared = {"workdir": REPOSITORY, "cpus": 1, "build_timeout_sec": TIMEOUT_S}
    return {
        "schema_version": "1.4",
        "artifacts": [DIFF],
        "metadata": {"source": format, "category": instance.repository},
        # With a network the agent could download the fix.
        "environment": shared | {"memory_mb": AGENT_MEMORY_MB, "network_mode": "no-network"},
        "verifier": {
            "timeout_sec": TIMEOUT_S,
            "environment_mode": "separate",
            "environment": shared | {"memory_mb": VERIFIER_MEMORY_MB},
            "collect": [{"command": _TAKE_DIFF, "timeout_sec": 600.0}],
        },
    }


def _environment(instance: Instance) -> Tree:
    dockerfile = f"{_base(instance)}{_PREPARE}ENV PATH={instance.programs}:$PATH\n"
    hide = {"setup/hide.sh": script(f"{instance.hide}\n")} if instance.hide else {}
    return {"Dockerfile": text_file(dockerfile), **_setup(instance), **hide}


def _tests(instance: Instance) -> Tree:
    spec = instance.expected | {"test_files": instance.test_files, "solution_files": instance.solution_files}
    files: Tree = {
        "test.sh": shipped(container.__name__, "test.sh"),
        "grade.py": shipped(container.__name__, "grade.py"),
        "eval.sh": script(instance.eval_script),
        "log_parser.py": text_file(instance.log_parser),
        # A row can name tens of thousands of tests.
        "spec.json.gz": File(gzip.compress(json.dumps(spec).encode(), mtime=0)),
    }
    dockerfile = f"{_base(instance)}{_NEED_PYTHON}{_PREPARE if instance.bug else ''}COPY {' '.join(files)} /tests/\n"
    return files | {"Dockerfile": text_file(dockerfile)} | (_setup(instance) if instance.bug else {})


def _base(instance: Instance) -> str:
    return f"FROM {instance.image}\nUSER root\nWORKDIR {REPOSITORY}\n"


def _setup(instance: Instance) -> Tree:
    bug = {"setup/bug.diff": text_file(instance.bug)} if instance.bug else {}
    return {"setup/prepare.sh": shipped(container.__name__, "prepare.sh"), **bug}
