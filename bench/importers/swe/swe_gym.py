"""SWE-Gym, whose rows are SWE-bench's, for eleven other repositories.

Its harness is a fork that takes the name `swebench` and is on no package index, so the test commands are stated here.
They leave out its step of installing the repository again, which needs a network: each image has an editable install.
"""

import re
import shlex
from dataclasses import dataclass

from clawtree.bench.importers.swe.instance import (
    Instance,
    makers_module,
    marked_script,
    read_diff,
    read_expected,
    read_issue,
)
from clawtree.bench.importers.swe.log_parsers import standalone
from clawtree.core.reading.fields import Fields, text


@dataclass(frozen=True)
class Suite:
    """How one repository's tests run."""

    options: str = ""
    set_up: str = ""
    parser: str = "parse_log_pytest"
    selects_cases: bool = False
    """Whether tests are `[case NAME]` sections of data files, and are chosen by name."""


SUITES = {
    "bokeh/bokeh": Suite("-n0"),
    "conan-io/conan": Suite("-n0", set_up="export PYTHONPATH=${PYTHONPATH:-}:$PWD"),
    "dask/dask": Suite("-n0 --color=no"),
    "facebookresearch/hydra": Suite("--tb=long"),
    "getmoto/moto": Suite("-n0"),
    "iterative/dvc": Suite(),
    "modin-project/modin": Suite("-n0"),
    # A fix may change Cython code.
    "pandas-dev/pandas": Suite("--tb=long", set_up="python -m pip install --no-deps --no-build-isolation -e ."),
    "project-monai/monai": Suite(),
    "pydantic/pydantic": Suite("--tb=short -vv -o console_output_style=classic", parser="parse_log_pytest_v2"),
    "python/mypy": Suite("-n0", selects_cases=True),
}


def read(where: str, row: Fields, name: str) -> Instance:
    parsers = makers_module("swebench.harness.log_parsers.python")
    repository = row["repo"]
    suite = SUITES[repository.lower()]
    test_patch, test_files = read_diff(where, row, "test_patch")
    solution, solution_files = read_diff(where, row, "patch")
    base_commit = text(where, row, "base_commit", "the commit to start from")
    set_up = [
        "source /opt/miniconda3/bin/activate",
        "conda activate testbed",
        suite.set_up,
        *(f"git checkout --quiet {shlex.join([base_commit, '--', file])} 2> /dev/null" for file in test_files),
        f"printf %s {shlex.quote(test_patch)} | git apply --whitespace=nowarn || exit" if test_patch else "",
    ]
    selection = shlex.join(_selection(suite, repository, test_patch))
    return Instance(
        repository=repository,
        image=row.get("image") or f"xingyaoww/sweb.eval.x86_64.{name.lower().replace('__', '_s_')}:latest",
        issue=read_issue(where, row),
        eval_script=marked_script(set_up, f"pytest -rA {suite.options} {selection}"),
        log_parser=standalone(getattr(parsers, suite.parser), "log, None"),
        expected=read_expected(where, row),
        solution=solution,
        solution_files=solution_files,
        test_files=test_files,
    )


def _selection(suite: Suite, repository: str, test_patch: str) -> list[str]:
    if suite.selects_cases:
        return ["-k", " or ".join(re.findall(r"\[case ([^\]]+)\]", test_patch))]
    scripts = makers_module("swebench.harness.test_spec.python")
    return list(scripts.get_test_directives({"repo": repository, "test_patch": test_patch}))
