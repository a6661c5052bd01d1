"""SWE-bench, with Lite, Verified and Multilingual. The `swebench` package has the test commands and log parsers."""

from typing import Any

from clawtree.bench.importers.swe.container.grade import REPOSITORY
from clawtree.bench.importers.swe.instance import Instance, decoded, makers_module, read_diff, read_expected, read_issue
from clawtree.bench.importers.swe.log_parsers import standalone
from clawtree.core.errors import require
from clawtree.core.reading.fields import Fields, text


def read(where: str, row: Fields, name: str) -> Instance:
    constants = makers_module("swebench.harness.constants")
    parsers = makers_module("swebench.harness.log_parsers").MAP_REPO_TO_PARSER
    repository = text(where, row, "repo", "the repository's name")
    require(repository in parsers, f"{where}: neither SWE-bench nor SWE-Gym has tests for the repository {repository}")
    silent = f"{where}: the tests of {repository} report only failures, so breaking them would solve it"
    require(repository not in constants.FAIL_ONLY_REPOS, silent)
    pictures = decoded(where, row, "image_assets", dict)
    require(not any(pictures.values()), f"{where} needs the pictures in `image_assets`, which are not imported")
    test_patch, test_files = read_diff(where, row, "test_patch")
    solution, solution_files = read_diff(where, row, "patch")
    instance = {
        "instance_id": name,
        "repo": repository,
        "version": str(row.get("version")),
        "base_commit": text(where, row, "base_commit", "the commit to start from"),
        "test_patch": test_patch,
    }
    identity = ", ".join(f"{key}={instance[key]!r}" for key in ("instance_id", "repo", "version"))
    return Instance(
        repository=repository,
        image=row.get("image") or f"swebench/sweb.eval.x86_64.{name.lower().replace('__', '_1776_')}:latest",
        issue=read_issue(where, row),
        eval_script=str(row.get("eval_script") or _eval_script(where, instance, constants.MAP_REPO_VERSION_TO_SPECS)),
        log_parser=standalone(parsers[repository], f"log, SimpleNamespace({identity})"),
        expected=read_expected(where, row),
        solution=solution,
        solution_files=solution_files,
        test_files=test_files,
    )


def _eval_script(where: str, instance: dict[str, str], specs: dict[str, Any]) -> str:
    """Return the script of `swebench`. Its `make_test_spec` would also download what only an image's build needs."""
    scripts = makers_module("swebench.harness.test_spec.create_scripts")
    versions = specs[instance["repo"]]
    known = f"it knows {', '.join(list(versions)[:12])}"
    version = instance["version"]
    require(
        version in versions, f"{where}: SWE-bench has no tests for version {version} of {instance['repo']}; {known}"
    )
    commands = scripts.make_eval_script_list(
        instance, versions[version], "testbed", REPOSITORY, instance["base_commit"], instance["test_patch"]
    )
    # If the tests are all new files, their reset names no file, and would undo the image's own changes.
    commands = [command for command in commands if command.strip() != f"git checkout {instance['base_commit']}"]
    return "\n".join(["#!/bin/bash", "set -uxo pipefail", *commands, ""])
