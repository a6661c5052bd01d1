"""SWE-smith. An image has a working repository, and a row has the diff that breaks it.

The `swesmith` package has a profile for each repository, with its test command and log parser. Its harness fetches the
broken code from GitHub, as a branch whose parent commit is the fix. Here the row's diff is applied instead.
"""

import re
import shlex
from typing import Any

from clawtree.bench.importers.swe.container.grade import is_test
from clawtree.bench.importers.swe.instance import (
    Instance,
    makers_module,
    marked_script,
    read_diff,
    read_expected,
    read_issue,
)
from clawtree.bench.importers.swe.log_parsers import standalone
from clawtree.core.errors import require
from clawtree.core.reading.fields import Fields


def read(where: str, row: Fields, name: str) -> Instance:
    registry = makers_module("swesmith.profiles").registry
    repository = name.rpartition(".")[0]
    require(repository in registry, f"{where}: SWE-smith has no profile for the repository {repository or name}")
    profile = registry.get(repository)
    issue = read_issue(where, row)
    expected = read_expected(where, row)
    bug, bug_files = read_diff(where, row, "patch")
    require(bug, f"{where} has no `patch`; give the diff that makes the bug")
    instance = {
        "instance_id": name,
        "patch": bug,
        "FAIL_TO_PASS": expected["fail_to_pass"],
        "PASS_TO_PASS": expected["pass_to_pass"],
    }
    test_files, hide = _test_files(profile, instance)
    both = sorted(set(test_files) & set(bug_files))
    require(not both, f"{where}: its bug is in {', '.join(both)}, which holds graded tests and so cannot be changed")
    image = str(row.get("image_name", ""))
    return Instance(
        repository=repository,
        image=image if "/" in image else profile.image_name,  # The first release left out the images' owner.
        issue=issue,
        eval_script=marked_script([], _test_command(profile, instance)),
        log_parser=standalone(type(profile).log_parser, "None, log"),
        expected=expected,
        solution=bug,
        solution_files=bug_files,
        test_files=test_files,
        bug=bug,
        hide=hide,
    )


def _test_files(profile: Any, instance: Fields) -> tuple[list[str], str]:
    """Return the files of the graded tests, and the command that hides the failing ones, as SWE-smith does."""
    if isinstance(profile, makers_module("swesmith.profiles.golang").GoProfile):  # It would clone the repository.
        names = "|".join(name for name in instance["FAIL_TO_PASS"] if re.fullmatch(r"\w+", name))
        search = f"git grep -z -l -E '^func ({names})[(]' -- '*_test.go'"
        return [], f"{{ {search} || true; }} | xargs -0 -r rm --"
    failing, passing = profile.get_test_files(instance)
    # A doctest's file is source, which the agent needs.
    return sorted({*failing, *passing}), shlex.join(["rm", "-f", "--", *filter(is_test, sorted(failing))])


def _test_command(profile: Any, instance: Fields) -> str:
    command: str = profile.get_test_cmd(instance)[0]
    if command.endswith(" -k"):  # A profile takes these names from a field that the published rows lack.
        names = [name.rpartition("::")[2] for name in instance["FAIL_TO_PASS"] + instance["PASS_TO_PASS"]]
        return f"{command} {shlex.quote(' or '.join(names))}"
    return command
