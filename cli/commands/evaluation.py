"""The `eval`, `replay` and `compare` commands."""

import os
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

import typer

from clawtree.cli.arguments import AsJson, SettingsArgs, is_override, print_json, print_table, report, settings_from
from clawtree.core.errors import ClawtreeError, require
from clawtree.core.records.outcomes import CRASHES, LIMITS
from clawtree.core.strings import abbreviate
from clawtree.jobs.reporting.terminal import printable

if TYPE_CHECKING:
    from clawtree.jobs.config.settings import Settings

SHOWN = 10
"""The most tasks that a list shows. The JSON has all."""
_RUN_HELP = "An `eval` run, or a training run's held-out scores: its last, or RUN@STEP or RUN@best."


def evaluate(args: SettingsArgs = None, as_json: AsJson = False) -> None:
    """Score a model on tasks.

    It scores model=NAME, or any OpenAI-compatible endpoint=URL, on tasks=PATH through harness=NAME. Given a recipe
    and no tasks, it scores the recipe's held-out ones. With run.dir, the same command resumes.

    \b
    Examples:
      clawtree eval demo run.dir=runs/base
      clawtree eval demo model=runs/demo run.dir=runs/tuned
      clawtree eval tasks=my-tasks harness=codex endpoint=http://localhost:8000/v1
    """
    from clawtree import api

    settings = settings_from(args)
    _choose_tasks(settings, list(filter(is_override, args or [])))
    with redirect_stdout(sys.stderr):
        summary = api.evaluate(settings)
    if as_json:
        print_json(summary)
    else:
        show_evaluation(summary)
    _require_trustworthy(summary, settings.rollouts.max_crash_rate)


def _choose_tasks(settings: "Settings", overrides: list[str]) -> None:
    """Have a recipe's held-out tasks scored, unless the command line names tasks of its own."""
    from clawtree.jobs.config.recipe import overridden_keys
    from clawtree.jobs.plan.sources import score_heldout_tasks

    keys = overridden_keys(overrides)
    if "sampling.temperature" in keys and "tasks.heldout_temperature" not in keys:
        settings.tasks.heldout_temperature = None
    if keys.isdisjoint({"tasks.source", "tasks.sources"}):
        score_heldout_tasks(settings)
        return
    if "tasks.heldout_fraction" not in keys:
        settings.tasks.heldout_fraction = None
    if settings.tasks.heldout_temperature is not None and "tasks.heldout_temperature" in keys:
        settings.sampling.temperature = settings.tasks.heldout_temperature


def _require_trustworthy(summary: dict[str, Any], max_crash_rate: float) -> None:
    """Fail the command if attempts were lost to faults, or if too many scored 0 for a crash."""
    overall = summary["overall"]
    if lost := overall["lost_attempts"]:
        bounds = "{low:.3f} and {high:.3f}".format(**overall["mean_with_lost"])
        raise ClawtreeError(
            f"attempts lost to faults: {lost}. Counted as 0 and as 1, they put the mean score between {bounds}. "
            "With its run.dir, the same command tries them again"
        )
    ends = summary["ends"]
    crashed = sum(ends.get(end, 0) for end in CRASHES)
    if crashed > max_crash_rate * sum(ends.values()):
        raise ClawtreeError(
            f"{crashed} of {sum(ends.values())} attempts scored 0 because of a crash, which is above "
            f"rollouts.max_crash_rate={max_crash_rate:g}; mend it, and run the same command"
        )


def replay(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run of `train`, `eval` or `collect`.")],
    rollout: Annotated[str, typer.Argument(metavar="ROLLOUT", help="A rollout's id, or its first characters.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings in place of the run's.")
    ] = None,
    from_turn: Annotated[
        int | None, typer.Option(metavar="K", help="The first turn to sample anew. By default, all are replayed.")
    ] = None,
    shell: Annotated[bool, typer.Option("--shell", help="Open a shell in the sandbox as it was then.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run a rollout again from one of its turns.

    The harness starts in a fresh sandbox, and gets the earlier replies from the record. Then the run's model goes on,
    or any model=NAME or endpoint=URL. The fork is a run of its own.

    \b
    Examples:
      clawtree replay runs/demo 3f9c --from-turn 2 tasks.attempts=8
      clawtree replay runs/demo 3f9c --from-turn 2 endpoint=http://localhost:8000/v1
      clawtree replay runs/demo 3f9c --from-turn 2 --shell
    """
    from clawtree.jobs.replay.origin import find_origin

    require(not (shell and as_json), "--shell prints no report; leave out --json")
    origin = find_origin(run, rollout, from_turn, overrides or [])
    if shell:
        from clawtree.jobs.plan.scoring import taking_judge_key
        from clawtree.jobs.replay.shell import run_shell
        from clawtree.jobs.tasks.local_sandboxes import run_interruptibly

        with taking_judge_key() as judge_key:
            raise typer.Exit(run_interruptibly(run_shell(origin, judge_key)))

    from clawtree.jobs.replay.fork import run_fork

    with redirect_stdout(sys.stderr):
        fork = run_fork(origin)
    if as_json:
        print_json(fork)
    else:
        _show_fork(fork)


def _show_fork(fork: dict[str, Any]) -> None:
    attempts = fork["attempts"]
    report({key: value for key, value in fork.items() if key != "attempts"}, as_json=False)
    rows = [[each["id"], each["end"], each["replayed"], f"{each['score']:.4g}"] for each in attempts]
    print()
    print_table([["rollout", "end", "replayed", "score"], *rows], left=2)
    for each in attempts:
        if each["mismatch"]:
            print(printable(f"{each['id']} left the record early, at {each['mismatch']}"))


def compare(
    a: Annotated[str, typer.Argument(metavar="RUN_A", help=_RUN_HELP)],
    others: Annotated[list[str], typer.Argument(metavar="RUN_B...", help="The same, each measured against RUN_A.")],
    as_json: AsJson = False,
) -> None:
    """Compare evaluations, task by task.

    \b
    Examples:
      clawtree compare runs/base runs/tuned
      clawtree compare runs/demo@0 runs/demo   # before and after training
      clawtree compare runs/base runs/lr-*     # a sweep
    """
    from clawtree.jobs.evaluate import many_runs

    result = many_runs.compare(a, *others)
    if as_json:
        print_json(result)
    elif len(others) > 1:
        show_comparisons(result["comparisons"])
    else:
        show_comparison(result)


def show_evaluation(summary: dict[str, Any]) -> None:
    from clawtree.bench.intervals import CONFIDENCE

    attempts = summary["attempts"]
    pass_at = [str(attempts)] if attempts > 1 else []
    rows = [["", "tasks", "mean score", "pass rate", *(f"pass@{k}" for k in pass_at), "lost attempts"]]
    for name, part in _groups(summary):
        estimates = [part["mean_score"], part["pass_rate"], *(part["pass_at"][k] for k in pass_at)]
        rows.append([name, part["tasks"], *map(_estimate, estimates), part["lost_attempts"]])
    print_table(rows)
    print(f"\nIn brackets: {CONFIDENCE:.0%} confidence intervals over tasks.")
    pass_rates = {f"pass@{k}": _estimate(part) for k, part in summary["overall"]["pass_at"].items() if attempts > 2}
    report(
        pass_rates | {key: summary[key] for key in ("attempts", "scored", "faulted", "faults", "wall_s")}, as_json=False
    )
    _show_endings(summary)
    if skipped := summary.get("skipped"):
        print(f"\nUnreadable, and in no score: {len(skipped)}, under `skipped` in summary.json")
    if lost := summary["lost"]:
        print(f"\nLost to faults, and in no score: {len(lost)}")
        print_table([[part["task"], part["harness"], part["fault"][:200]] for part in lost[:SHOWN]], left=3)
        if len(lost) > SHOWN:
            print(f"and {len(lost) - SHOWN} more, under `lost` in summary.json")


def _show_endings(summary: dict[str, Any]) -> None:
    rows = [[end, count, _explanation(end)] for end, count in summary["ends"].items()]
    print()
    print_table([["Ended as", "attempts", ""], *rows], left=3)
    if cut := summary["cut_attempts"]:
        print(f"\nAttempts in which a reply was cut off: {cut}. The limit is {LIMITS['length']}.")
    if lowered := summary["lowered_attempts"]:
        print(f"\nAttempts that scored less for changing a protected input: {sum(lowered.values())}.")
        print(printable(f"If a task asks for the change, give it `editable_inputs`: {abbreviate(lowered, SHOWN)}"))


def _explanation(end: str) -> str:
    if end in CRASHES:
        return "it crashed on the attempt, which scores 0"
    return f"limited by {LIMITS[end]}" if end in LIMITS else ""


def show_comparison(result: dict[str, Any]) -> None:
    from clawtree.bench.intervals import CONFIDENCE
    from clawtree.bench.metrics import TOLERANCE
    from clawtree.jobs.config.settings import show_setting

    for side in "ab":
        step = result[side]["step"]
        at_step = "" if step is None else f" at step {step}"
        print(printable(f"{side.upper()}  {result[side]['run']}{at_step}"))
    rows = [["", "tasks", "A", "B", f"B - A [{CONFIDENCE:.0%} interval]", "p", "wins", "losses", "ties"]]
    for name, part in _groups(result):
        rows.append([name, *_difference_cells(part)])
    print()
    print_table(rows)
    if any(part["p_value"] < 1 - CONFIDENCE and part["low"] <= 0 <= part["high"] for _, part in _groups(result)):
        print("An interval can include 0 although p is small: it also allows for rare large changes on unseen tasks.")
    if moved := [task for task in result["tasks"][:SHOWN] if abs(task["difference"]) > TOLERANCE]:
        rows = [[t["id"], t["category"], f"{t['a']:.3f}", f"{t['b']:.3f}", f"{t['difference']:+.3f}"] for t in moved]
        print()
        print_table([["Biggest changes", "", "A", "B", "B - A"], *rows], left=2)
    if result["settings"]:
        rows = [[name, show_setting(pair["a"]), show_setting(pair["b"])] for name, pair in result["settings"].items()]
        print()
        print_table([["Differing settings", "A", "B"], *rows], left=3)
    reasons = {
        "only_a": "only in A",
        "only_b": "only in B",
        "changed": "content differs",
        "unscored": "not scored in both",
    }
    rows = [[why, str(len(result[key])), abbreviate(result[key], SHOWN)] for key, why in reasons.items() if result[key]]
    if rows:
        print()
        print_table([["Not compared", "tasks", ""], *rows], left=3)


def show_comparisons(comparisons: list[dict[str, Any]]) -> None:
    """Print one row for each run against the first, and then the settings in which any differs from it."""
    from clawtree.bench.intervals import CONFIDENCE
    from clawtree.jobs.config.settings import show_setting

    first = _short_name(comparisons[0]["a"])
    rows = [["B", "tasks", "A", "B", f"B - A [{CONFIDENCE:.0%} interval]", "p", "wins", "losses", "ties", "left out"]]
    for each in comparisons:
        left_out = sum(len(each[key]) for key in ("only_a", "only_b", "changed", "unscored"))
        rows.append([_short_name(each["b"]), *_difference_cells(each["overall"]), str(left_out)])
    print(printable(f"A  {first}"), end="\n\n")
    print_table(rows)
    print("\nEach row has the tasks that both runs scored. p is not corrected for the number of runs.")
    in_first = {key: pair["a"] for each in comparisons for key, pair in each["settings"].items()}
    if in_first:
        rows = [["Differing settings", *in_first], [first, *map(show_setting, in_first.values())]]
        for each in comparisons:
            own = in_first | {key: pair["b"] for key, pair in each["settings"].items()}
            rows.append([_short_name(each["b"]), *map(show_setting, own.values())])
        print()
        print_table(rows, left=len(rows[0]))


def _short_name(side: dict[str, Any]) -> str:
    path = min(side["run"], os.path.relpath(side["run"]), key=len)
    return path if side["step"] is None else f"{path}@{side['step']}"


def _difference_cells(part: dict[str, Any]) -> list[Any]:
    change = "{difference:+.3f} [{low:+.3f}, {high:+.3f}]".format(**part)
    p_value = f"{part['p_value']:.3f}" if part["p_value"] >= 0.001 else "<0.001"
    counts = [part["wins"], part["losses"], part["ties"]]
    return [part["tasks"], f"{part['a']:.3f}", f"{part['b']:.3f}", change, p_value, *counts]


def _groups(result: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Return a table's rows: the whole, then each source, category and harness, where there are several."""
    groups = [("all", result["overall"])]
    for kind in ("source", "category", "harness"):
        parts = result.get(f"by_{kind}", {})
        if len(parts) > 1:
            groups += [(f"{kind} {name}" if name else f"no {kind}", part) for name, part in parts.items()]
    return groups


def _estimate(estimate: dict[str, float] | None) -> str:
    return "{value:.3f} [{low:.3f}, {high:.3f}]".format(**estimate) if estimate else "-"
