"""A group's advantages. The log does not store them, so the learner's own code computes them again."""

import threading
from dataclasses import fields
from typing import Any

from omegaconf import OmegaConf

from clawtree.cli.viewer.rollouts import group_rows
from clawtree.cli.viewer.run import ViewedRun
from clawtree.core.errors import ClawtreeError
from clawtree.core.plugins import names_plugin
from clawtree.core.records.rollout import Group
from clawtree.trainer.selection import is_trainable, selected
from clawtree.trainer.settings import AlgorithmSettings

_computing = threading.Lock()
"""One's own algorithm seeds the whole process."""


def group_credit(run: ViewedRun, name: str) -> dict[str, Any]:
    """`calls` has for each rollout that trains a number per call, or `None` for a call that is not selected."""
    row = run.find(name)
    result: dict[str, Any] = {"kind": "advantage", "calls": {}, "left_out": {}, "notes": []}
    if row.phase != "train":
        return result
    rows = group_rows(run, row)
    settings = _settings(run, rows[-1].segment)
    if settings is None:
        return result | {"notes": ["The run's settings are missing, so its advantages are not known."]}
    latest, group = {each.member: each for each in rows}, []
    for each in rows:
        if each.score is None:
            result["left_out"][each.id] = "a fault is never a reward"
        elif each is not latest[each.member]:
            result["left_out"][each.id] = "it was sampled again after a resume"
        elif is_trainable(rollout := run.index.read(each), settings):
            group.append(rollout)
        else:
            result["left_out"][each.id] = "see algorithm.labels and algorithm.max_leaves"
    if len(latest) < settings.group_size:
        count = f"Only {len(latest)} of the group's {settings.group_size} rollouts have finished"
        result["notes"].append(f"{count}, and the advantages are among those.")
    if len({each.segment for each in latest.values()}) > 1:
        result["notes"].append("The group spans a resume. The latest rollout in each of its places is counted.")
    if len(group) < settings.min_group:
        result["left_out"] |= {rollout.id: "its group has too few scored rollouts" for rollout in group}
    elif names_plugin(settings.name) and not run.trust_code:
        result["notes"].append(f"The advantages come from {settings.name}. To run that file, add --trust-code.")
    else:
        try:
            with _computing:
                _add_credit(result, group, settings)
        except ClawtreeError as error:
            result["notes"].append(f"The advantages cannot be computed: {error}")
    return result


def _add_credit(result: dict[str, Any], group: Group, settings: AlgorithmSettings) -> None:
    from clawtree.gui_agent.anchors import merge_perceptual_matches
    from clawtree.trainer.algorithms.catalogue import algorithm_of

    merge_perceptual_matches(group)
    group = sorted(group, key=lambda rollout: rollout.member)
    algorithm = algorithm_of(settings)
    credit = algorithm.credit(group, settings)
    shares = credit.split([len(rollout.calls) if algorithm.per_call else 1 for rollout in group])
    for rollout, share in zip(group, shares, strict=True):
        values = zip(share.expand(len(rollout.calls)).tolist(), selected(rollout, settings), strict=True)
        result["calls"][rollout.id] = [value if trained else None for value, trained in values]
    if algorithm.critic:
        result["kind"] = "return"
        result["notes"].append("A token's advantage is its return less the critic's value, which is not stored.")
    elif not credit.any():
        result["notes"].append("Every advantage in this group is 0, so its scores give no gradient.")


def _settings(run: ViewedRun, segment: int) -> AlgorithmSettings | None:
    """Those of the start that wrote `segment`. A setting that is newer than the run has its default."""
    starts = [start.settings for start in run.starts() if 0 < start.segment <= segment]
    stored = starts[-1] if starts else run.config()
    if "algorithm.name" not in stored:
        return None
    keys = {field.name: f"algorithm.{field.name}" for field in fields(AlgorithmSettings)}
    given = {name: stored[key] for name, key in keys.items() if stored.get(key) is not None}
    settings = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(AlgorithmSettings), given))
    assert isinstance(settings, AlgorithmSettings)
    return settings
