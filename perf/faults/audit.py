"""Checking the records of a finished run against the ledger that its learners wrote."""

import json
import re
from collections import Counter, defaultdict
from datetime import datetime
from itertools import product
from pathlib import Path

from clawtree.core.records.rollout import Rollout, sampled_versions
from clawtree.core.storage.checkpoints import list_checkpoints
from clawtree.core.storage.rollout_log import next_segment, read_outlines, read_rollouts
from clawtree.core.storage.run_folder import LaunchRecord, read_launches
from perf.faults.driver import Driver
from perf.faults.workload import GROUP_SIZE, GROUPS_PER_STEP, LEDGER, Sampled, checksum_of, is_undisturbed, read_samples


def trained_groups(folder: Path) -> list[tuple[LaunchRecord, list[str]]]:
    """Return the rollout ids behind the final weights. A launch from step s undoes all that came after s."""
    launches = read_launches(folder / "run")
    times = [datetime.fromisoformat(launch.time).timestamp() for launch in launches]
    launch_by_pid: dict[int, int] = {}
    groups_by_launch: defaultdict[int, list[list[str]]] = defaultdict(list)
    for pid, when, ids in map(json.loads, (folder / LEDGER).read_text().splitlines()):
        # Launches are timed in whole seconds, and a learner takes longer than that to come up.
        earlier = [time for time in times if time <= when - 1]
        number = launch_by_pid.setdefault(pid, len(earlier) - 1)
        groups_by_launch[number].append(ids)
    groups: list[tuple[LaunchRecord, list[str]]] = []
    for number, launch in enumerate(launches):
        groups = groups[: launch.step * GROUPS_PER_STEP] + [(launch, ids) for ids in groups_by_launch[number]]
    return groups


def thrown_away(folder: Path) -> list[Sampled]:
    """Return the sampled replies that no trained rollout holds. Of two alike, the earlier was thrown away."""
    trained = Counter(checksum for _, rollout in _trained_rollouts(folder) for checksum in _checksums(rollout))
    lost = []
    for sample in reversed(read_samples(folder)):
        trained[sample.checksum] -= 1
        if trained[sample.checksum] < 0:
            lost.append(sample)
    return lost


def audit_tokens(folder: Path) -> dict[str, int]:
    """Hold the trained tokens against the engine's ledger, and against the staleness bound."""
    samples = read_samples(folder)
    sampled = {sample.checksum for sample in samples}
    trained = _trained_rollouts(folder)
    bound = read_launches(folder / "run")[-1].settings["algorithm.max_staleness"]
    return {
        "never_sampled": sum(each not in sampled for _, rollout in trained for each in _checksums(rollout)),
        "too_stale": sum(
            not 0 <= step - each <= bound for step, rollout in trained for each in sampled_versions(rollout)
        ),
        "resumed": sum(rollout.replayed > 0 for _, rollout in trained),
        "mismatches": sum(bool(rollout.mismatch) for _, rollout in trained),
        "sampled_tokens": sum(sample.tokens for sample in samples),
        "thrown_away": sum(sample.tokens for sample in thrown_away(folder)),
    }


def _trained_rollouts(folder: Path) -> list[tuple[int, Rollout]]:
    """Return the rollouts behind the final weights, each with the policy version that trained on it."""
    rollouts = {rollout.id: rollout for rollout in read_rollouts(folder / "run")}
    groups = enumerate(trained_groups(folder))
    return [(number // GROUPS_PER_STEP, rollouts[id]) for number, (_, ids) in groups for id in ids if id in rollouts]


def _checksums(rollout: Rollout) -> list[int]:
    return [checksum_of(rollout.tokens(index)) for index in range(len(rollout.calls))]


def audit(folder: Path, calls: int) -> dict[str, float]:
    """Count the rollouts that were lost, trained twice, or scored in spite of a fault."""
    run = folder / "run"
    groups = trained_groups(folder)
    last = list_checkpoints(run)[-1]
    rollouts = {rollout.id: rollout for rollout in read_rollouts(run)}
    lines = list(map(json.loads, (run / "metrics.jsonl").read_text().splitlines()))
    if [line["step"] for line in lines] != list(range(1, last.step + 1)) or len(groups) != last.step * GROUPS_PER_STEP:
        raise SystemExit(f"{last.step} steps left {len(lines)} lines of metrics and {len(groups)} trained groups")
    trained = Counter((rollouts[id].group, rollouts[id].member) for _, ids in groups for id in ids if id in rollouts)
    segments = {rollout.id: n for n in range(next_segment(run)) for rollout in read_outlines(run, range(n, n + 1))}
    scored = [rollout for rollout in rollouts.values() if rollout.score is not None]
    return {
        "lost": sum(place not in trained for place in product(range(last.position.admitted), range(GROUP_SIZE))),
        "trained_twice": sum(count - 1 for count in trained.values()),
        "faults_scored": sum(not is_undisturbed(rollout, calls) or bool(rollout.fault) for rollout in scored),
        "steps": last.step,
        "starts": len(read_launches(run)),
        "scored": len(scored),
        "trained": trained.total(),
        "reused": sum(segments.get(id, launch.segment) < launch.segment for launch, ids in groups for id in ids),
        "faulted": len(rollouts) - len(scored),
        "logprob_gap": max(line["logprob_gap"] for line in lines),
    }


def audit_recoveries(driver: Driver, damaged: int, frozen: int) -> dict[str, int]:
    """Count the damaged checkpoints that were missed, and the parts and checkpoints given up without cause."""
    set_aside = len(list(driver.run_dir.glob("checkpoints/*.damaged-*")))
    symptoms = Counter(re.findall(r"has not answered for \d+ s, and (.*); it is killed", driver.log.read_text()))
    named = min(symptoms["is frozen"], frozen)
    return {
        "damage_missed": max(damaged - set_aside, 0),
        "false_alarms": symptoms.total() - named + max(set_aside - damaged, 0),
        "frozen": frozen,
        "named": named,
    }
