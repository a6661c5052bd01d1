"""Hints where plain RL finds no first success: `python -m perf.hints`.

SmolLM2-135M is fine-tuned briefly on `chores` in the real Codex, as in the tutorial. From that start, two runs train on
the two-turn `note` family. They differ only in `rollouts.hints`, whose successes are the tasks' reference solutions.
No task is drawn twice. Each run is then scored on the 100 held-out tasks, at temperature 1 and without hints.

Every stage resumes, so the same command goes on after a stop, and a higher `--steps` extends both runs.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from clawtree import api
from clawtree.core.storage.rollout_log import read_outlines
from clawtree.core.storage.run_folder import is_run, open_run

DEMONSTRATIONS = ["collect.replay=true", "tasks=chores:train", "tasks.limit=30"]
FINE_TUNING = ["sft.batch_size=6", "run.checkpoint_every=2", "run.keep_checkpoints=3"]
START_STEP = 2
"""The fine-tuning's step that gives a note's reference commands about one time in 1,000. By its last that is one in
100, which plain RL would find."""
TRAINING = [
    "tasks=notes:train",
    "tasks.heldout=",
    "algorithm.group_size=8",
    "algorithm.groups_per_step=4",
    "algorithm.max_staleness=0",
    "learner.lr=2e-5",
]
SCORING = ["tasks=notes:heldout", "tasks.heldout="]
RUNS = {"hints": "rollouts.hints=true", "plain": "rollouts.hints=false"}


def settings_of(run_dir: Path, *words: str) -> api.Settings:
    return api.load_settings("clawgym-mini", ["harness=codex", f"run.dir={run_dir}", *words])


def make_start(folder: Path) -> str:
    """Return the fine-tuned model from which both runs start."""
    start = folder / "start"
    if not (is_run(start) and open_run(start).read_summary().get("finished")):
        api.collect(settings_of(folder / "teacher", *DEMONSTRATIONS))
        api.sft(settings_of(start, f"sft.data={folder / 'teacher'}", *FINE_TUNING))
    return f"{start}@{START_STEP}"


def measure(folder: Path, name: str, start: str, steps: int, overrides: list[str]) -> dict[str, Any]:
    """Train one of the runs, score it, and return its figures."""
    run_dir = folder / name
    api.train(settings_of(run_dir, f"model={start}", f"steps={steps}", *TRAINING, RUNS[name], *overrides))
    scored = api.evaluate(settings_of(folder / f"{name}-{steps}", f"model={run_dir}@{steps}", *SCORING))
    rollouts = [each for each in read_outlines(run_dir) if each.score is not None]
    unhinted = [each for each in rollouts if not each.hint]
    return {
        "heldout": scored["overall"]["pass_rate"],
        "rollouts": len(rollouts),
        "unhinted": len(unhinted),
        "unhinted_solved": sum(each.score == 1 for each in unhinted),
        "share_given": [round(line.get("hints/share", 0), 2) for line in open_run(run_dir).read_metrics()],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dir", type=Path, default=Path("runs/hints"))
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--only", nargs="*", choices=RUNS, default=list(RUNS), help="the runs; none makes the start")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="further settings of both runs")
    options = parser.parse_args()
    folder = options.dir.absolute()
    start = make_start(folder)
    for name in options.only:
        print(json.dumps({name: measure(folder, name, start, options.steps, options.set)}), flush=True)


if __name__ == "__main__":
    main()
