"""What the `tasks` commands print. All that comes from a task or an agent passes through `show`."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import PurePosixPath
from typing import Any

from clawtree.bench.scoring.judge.file_text import plain_text
from clawtree.bench.scoring.judge.screen_judge import describe
from clawtree.cli.arguments import print_json, print_table, report
from clawtree.core.records.rollout import Changes
from clawtree.core.strings import abbreviate
from clawtree.jobs.reporting.terminal import printable
from clawtree.jobs.tasks.auditing import TaskEntry
from clawtree.jobs.tasks.task_tools import Trial

MAX_LINES = 40
MAX_LINE_CHARS = 2000
MAX_ITEMS = 50
MAX_NAMES = 8
_INPUT_KINDS = {"protected": "protected", "in_doubt": "editable, if most of it stays", "editable": "editable"}

log = logging.getLogger(__name__)


def show(*lines: str) -> None:
    """Print lines without their control characters, which a terminal would obey."""
    for line in lines:
        print(_plain(line))


def print_listing(entries: Sequence[TaskEntry], as_json: bool) -> None:
    readable = [entry for entry in entries if not entry.problems]
    if as_json:
        print_json(list(map(_described, entries)))
    else:
        rows = [[_plain(text) for text in (each.id, each.format, each.category, each.path)] for each in readable]
        if rows:
            print_table([["id", "format", "category", "path"], *rows], left=4)
        _print_problems(entries)
    log.info("%d tasks can be read, and %d cannot", len(readable), len(entries) - len(readable))


def print_audit(entries: Sequence[TaskEntry], as_json: bool) -> None:
    if as_json:
        print_json([_described(entry) | _audited(entry) for entry in entries])
    else:
        _print_inputs_and_notes(entries)
        _print_problems(entries)
        counts = Counter[str](problem for entry in entries for problem in entry.problems)
        clean = sum(not entry.problems and not entry.fault for entry in entries)
        report({"tasks": len(entries), "clean": clean, **dict(counts.most_common())}, as_json=False)
    if skipped := sum(entry.findings.rubric_skipped for entry in entries):
        log.warning("The rubrics of %d tasks were not audited; add judge=URL to audit them too", skipped)
    if faults := [entry.fault for entry in entries if entry.fault]:
        log.warning(
            "%d tasks could not be audited, and are not counted as clean. The first: %s", len(faults), faults[0]
        )


def print_trial(trial: Trial, as_json: bool) -> None:
    rollout = trial.rollout
    workspace = trial.workspace
    outcome = {key: getattr(rollout, key) for key in ("task", "harness", "score", "fault", "end", "detail", "notes")}
    outcome["run_dir"] = trial.run_dir
    if as_json:
        shown: dict[str, Any] = {
            "transcript": list(map(asdict, trial.transcript)),
            "workspace": workspace and _texts(workspace),
            "inputs": trial.inputs,
            "hints": trial.hints,
        }
        if trial.steps is not None:
            shown["steps"] = [{"action": action and asdict(action), "screen": file} for action, file in trial.steps]
        print_json(outcome | {"checks": rollout.checks, "events": rollout.events} | shown)
        return
    show("TRANSCRIPT")
    for message in trial.transcript:
        calls = [f"{call.name}({call.arguments})" for call in message.tool_calls]
        _show_block(message.role, "\n".join(filter(None, [message.content, *calls])))
    if rollout.events:
        show("", "EVENTS", *(f"  {name}, after turn {turn}" for name, turn in rollout.events.items()))
    if trial.inputs:
        show("", "INPUTS", *_input_lines(trial.inputs))
    if trial.steps is None:
        _show_workspace(workspace)
    else:
        show("", "STEPS")
        for number, (action, file) in enumerate(trial.steps, 1):
            show(f"  {number}. {describe(action)}")
            if file:
                show(f"     on {file}")
    show("", "CHECKS", *(f"  {value:<6.4g} {name}" for name, value in rollout.checks.items()))
    if not rollout.checks:
        show("  none are named")
    show("")
    if trial.hints:
        show("POSSIBLE CAUSES", *(f"  {hint}" for hint in trial.hints), "")
    report({key: _plain(value) if isinstance(value, str) else value for key, value in outcome.items()}, as_json=False)


def print_rescoring(result: dict[str, Any], as_json: bool) -> None:
    rows = result["rollouts"]
    for reason, count in Counter(row["detail"] for row in rows if row["score"] is None).most_common(5):
        log.warning("%d rollouts have no new score: %s", count, reason)
    if as_json:
        print_json(result)
        return
    changed = [row for row in rows if row["score"] is not None and abs(row["score"] - row["old_score"]) > 1e-9]
    show(*(f"{row['task']} ({row['id']}): {row['old_score']:.4g} -> {row['score']:.4g}" for row in changed[:MAX_ITEMS]))
    report(
        {key: value for key, value in result.items() if key not in ("version", "settings", "rollouts")}, as_json=False
    )


def _described(entry: TaskEntry) -> dict[str, Any]:
    named = {"id": entry.id, "path": entry.path, "problems": entry.problems, "details": entry.findings.problems}
    return named | {"format": entry.format, "category": entry.category}


def _audited(entry: TaskEntry) -> dict[str, Any]:
    return {key: value for key, value in vars(entry.findings).items() if key != "problems"} | {"fault": entry.fault}


def _print_inputs_and_notes(entries: Sequence[TaskEntry]) -> None:
    described = [entry for entry in entries if entry.findings.inputs or entry.findings.notes]
    for entry in described[:MAX_ITEMS]:
        notes = [f"  note: {' '.join(note.split())}" for note in entry.findings.notes]
        show(entry.id, *_input_lines(entry.findings.inputs), *notes)
    if len(described) > MAX_ITEMS:
        show(f"and {len(described) - MAX_ITEMS} more tasks; --json has all")
    if described:
        show("")


def _input_lines(inputs: dict[str, list[str]]) -> list[str]:
    return [f"  {_INPUT_KINDS[kind]}: {abbreviate(_folded(paths), MAX_NAMES)}" for kind, paths in inputs.items()]


def _folded(paths: Iterable[str]) -> list[str]:
    """Return the paths, with one entry for all that lies in a `.git` folder."""
    return list(dict.fromkeys(_git_folder(path) or path for path in paths))


def _git_folder(path: str) -> str:
    parts = PurePosixPath(path).parts
    if ".git" not in parts:
        return ""
    return "/".join(parts[: parts.index(".git") + 1]) + "/"


def _print_problems(entries: Sequence[TaskEntry]) -> None:
    for entry in entries:
        if entry.problems or entry.fault:
            show(f"{entry.id} ({entry.path})")
            for name, why in entry.findings.problems.items():
                first, *rest = why.splitlines() or [""]
                show(f"  {name}: {first}", *(f"    | {line}" for line in rest))
            if entry.fault:
                show(f"  not audited: {entry.fault}")


def _show_workspace(workspace: Changes | None) -> None:
    show("", "WORKSPACE")
    texts = _texts(workspace or Changes())
    written = {name: text for name, text in texts["written"].items() if not _git_folder(name)}
    for name, text in list(written.items())[:MAX_ITEMS]:
        _show_block(f"{name}/" if text is None else name, text or "")
    if len(written) > MAX_ITEMS:
        show(f"  and {len(written) - MAX_ITEMS} more")
    repositories = Counter(filter(None, map(_git_folder, [*texts["written"], *texts["removed"]])))
    show(*(f"  {folder} has {count} changed paths" for folder, count in repositories.most_common(MAX_ITEMS)))
    removed = [name for name in texts["removed"] if not _git_folder(name)]
    show(*(f"  {name} was removed" for name in removed[:MAX_ITEMS]))
    show(*(f"  {name} is too large, or cannot be read" for name in texts["left_out"][:MAX_ITEMS]))
    if not any(texts.values()):
        show("  unchanged" if workspace else "  not kept")


def _texts(changes: Changes) -> dict[str, Any]:
    written = {name: file and plain_text(file) for name, file in changes.written.items()}
    return {"written": written, "removed": changes.removed, "left_out": changes.left_out}


def _show_block(title: str, text: str) -> None:
    """Print text under a title. Each line is marked, so that none can pass for the report's own."""
    lines = text.expandtabs(4).splitlines()
    if len(lines) > MAX_LINES:
        half = MAX_LINES // 2
        lines = [*lines[:half], f"[{len(lines) - MAX_LINES} lines are not shown; --json has all]", *lines[-half:]]
    cut = (line if len(line) <= MAX_LINE_CHARS else f"{line[:MAX_LINE_CHARS]}[...]" for line in lines)
    show(f"  {title}", *(f"    | {line}" for line in cut))


def _plain(text: str) -> str:
    return printable(text).encode(errors="replace").decode()
