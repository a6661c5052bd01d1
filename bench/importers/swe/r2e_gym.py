"""R2E-Gym. An image has the tests in /r2e_tests, and a row has the status that each gets after the fixing commit.

Its makers publish no package, so their rule is stated here: the statuses must all be equal, failures included.
"""

import re

from clawtree.bench.importers.swe.container.grade import REPOSITORY
from clawtree.bench.importers.swe.instance import Instance, decoded, marked_script, read_issue
from clawtree.bench.importers.swe.log_parsers import standalone
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import Fields, text

_PROGRAMS = f"{REPOSITORY}/.venv/bin"
_HIDE = (
    "rm -rf /r2e_tests r2e_tests run_tests.sh syn_issue.json expected_test_output.json execution_result.json "
    "parsed_commit.json modified_files.json modified_entities.json"
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m|\r")
_TEST_FILE = re.compile(r"(^|/)([Tt]ests?/|test_[^/]*$)|_test\.py$")
_LINE_MARKS = {"context": " ", "added": "+", "deleted": "-", "note": "\\ "}


def name_of(where: str, row: Fields) -> str:
    repository = text(where, row, "repo_name", "the repository's name")
    return f"{repository}__{text(where, row, 'commit_hash', 'the fixing commit')[:12]}"


def read(where: str, row: Fields, name: str) -> Instance:
    statuses = decoded(where, row, "expected_output_json", dict)
    require(statuses, f"{where} has no test in `expected_output_json`, so breaking the tests would solve it")
    issue = read_issue(where, row)
    tagged = re.search(r"\[ISSUE\](.*)\[/ISSUE\]", issue, re.DOTALL)
    diffs = _source_diffs(where, decoded(where, row, "parsed_commit_content", dict))
    set_up = [
        f"export PATH={_PROGRAMS}:$PATH",
        "[[ -e r2e_tests ]] || ln -s /r2e_tests",
        "[[ -f run_tests.sh ]] || exit",
    ]
    return Instance(
        repository=str(row.get("repo_name", "")),
        image=text(where, row, "docker_image", "the image's name"),
        issue=tagged[1] if tagged else issue,
        eval_script=marked_script(set_up, "bash run_tests.sh"),
        log_parser=standalone(parse_summary),
        expected={"statuses": {_COLOUR.sub("", key).partition(" - ")[0]: statuses[key] for key in sorted(statuses)}},
        solution="".join(diffs.values()),
        solution_files=sorted(diffs),
        hide=_HIDE,
        programs=_PROGRAMS,
    )


def parse_summary(log: str) -> dict[str, str]:
    """Read pytest's summary. A test is named `Class.method`, and a file that cannot be collected has the empty name."""
    statuses = {}
    for line in _COLOUR.sub("", log).partition("short test summary info")[2].split("\n"):
        # The first status counts, so that a failure's message cannot make it a pass.
        if status := re.search("PASSED|FAILED|ERROR", line):
            statuses[".".join(line.split("::")[1:]).partition(" - ")[0]] = status[0]
    return statuses


def _source_diffs(where: str, commit: Fields) -> dict[str, str]:
    """Return the diff of each text file of a parsed commit that is no test."""
    try:
        changes = {change["header"]["file"]["path"]: change for change in commit.get("file_diffs", [])}
        return {
            path: _diff(change) for path, change in changes.items() if change["hunks"] and not _TEST_FILE.search(path)
        }
    except (KeyError, TypeError) as error:
        raise InputError(f"{where}: `parsed_commit_content` is no parsed commit (at {error})") from None


def _diff(change: Fields) -> str:
    lines = [f"--- {change['minus_file']['path']}", f"+++ {change['plus_file']['path']}"]
    for hunk in change["hunks"]:
        ranges = hunk["descriptor"]
        lines.append(f"@@ -{_range(ranges['old_range'])} +{_range(ranges['new_range'])} @@")
        lines += [_LINE_MARKS[line["type"]] + line["content"] for line in hunk["line_group"]["all_lines"]]
    return "".join(f"{line}\n" for line in lines)


def _range(lines: Fields) -> str:
    return str(lines["start"]) if lines.get("length") is None else f"{lines['start']},{lines['length']}"
