"""A group's advantages. The log does not store them, so the learner's own code computes them again."""

import threading
from dataclasses import dataclass, field, fields

from omegaconf import OmegaConf

from clawtree.cli.viewer.rollouts import group_rows
from clawtree.cli.viewer.run import ViewedRun
from clawtree.core.errors import ClawtreeError
from clawtree.core.records.outline import outline_of
from clawtree.core.records.rollout import Group
from clawtree.core.storage.index.rows import RolloutSummary
from clawtree.core.strings import split_list
from clawtree.trainer.selection import is_trainable, selected
from clawtree.trainer.settings import AlgorithmSettings

_computing = threading.Lock()
"""A user's own algorithm seeds the whole process, so one group is computed at a time."""


@dataclass
class Advantages:
    """What the page shows of how a group trains."""

    kind: str = "advantage"
    """What the numbers are: `advantage`, or `return` for an algorithm with a critic."""
    calls: dict[str, list[float | None]] = field(default_factory=dict)
    """A number for each call of each rollout that trains, or `None` for a call that is not selected."""
    tokens: dict[str, dict[int, list[float]]] = field(default_factory=dict)
    """The number of each token, by rollout and call, for the calls whose tokens differ in it."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The reason for each rollout that does not train."""
    notes: list[str] = field(default_factory=list)


def group_advantages(run: ViewedRun, name: str) -> Advantages:
    """Return the advantages in the group of the rollout `name`. A user's code runs only with `--trust-code`."""
    row = run.find(name)
    result = Advantages()
    if row.phase != "train":
        return result
    rows = group_rows(run, row)
    settings = _settings(run, rows[-1].segment)
    if settings is None:
        result.notes.append("The run's settings are missing, so its advantages are not known.")
        return result
    group = _trained_rollouts(result, run, rows, settings)
    # This comes first, because even reading `min_group` loads the algorithm.
    if not settings.is_shipped and not run.trust_code:
        result.notes.append(f"The advantages come from {settings.name}. To run that code, add --trust-code.")
        return result
    try:
        with _computing:
            if len(group) < settings.min_group:
                result.left_out |= {rollout.id: "its group has too few scored rollouts" for rollout in group}
            else:
                _add_advantages(result, group, settings)
    except ClawtreeError as error:
        result.notes.append(f"The advantages cannot be computed: {error}")
    return result


def _trained_rollouts(
    result: Advantages, run: ViewedRun, rows: list[RolloutSummary], settings: AlgorithmSettings
) -> Group:
    """Return the rollouts of a group that train, and note in `result` why the others do not."""
    steps = run.steps()
    taken = [row for row in rows if steps.of(row) and not steps.is_estimated(row)]
    latest = {row.member: row for row in [*rows, *taken]}
    group = []
    for row in rows:
        if row.score is None:
            result.left_out[row.id] = "a fault is never a reward"
        elif row is not latest[row.member]:
            result.left_out[row.id] = "it was sampled again after a resume"
        else:
            rollout = run.index.read(row)
            if is_trainable(outline_of(rollout), settings):
                group.append(rollout)
            else:
                result.left_out[row.id] = "see algorithm.labels and algorithm.max_leaves"
    if len(latest) < settings.group_size:
        count = f"Only {len(latest)} of the group's {settings.group_size} rollouts have finished"
        result.notes.append(f"{count}, and the advantages are among those.")
    elif not any(map(steps.of, rows)):
        result.notes.append("No step has trained on this group. It still waits, or it was replaced.")
    if not taken and len({row.segment for row in latest.values()}) > 1:
        result.notes.append("The group spans a resume. The latest rollout in each of its places is counted.")
    return group


def _add_advantages(result: Advantages, group: Group, settings: AlgorithmSettings) -> None:
    from clawtree.gui_agent.anchors import merge_perceptual_matches
    from clawtree.trainer.advantages import token_values

    merge_perceptual_matches(group)
    group = sorted(group, key=lambda rollout: rollout.member)
    per_rollout = token_values(group, settings)
    for rollout, per_call in zip(group, per_rollout, strict=True):
        means = result.calls.setdefault(rollout.id, [])
        for index, (values, is_selected) in enumerate(zip(per_call, selected(rollout, settings), strict=True)):
            means.append(float(values.double().mean()) if is_selected and len(values) else None)
            if is_selected and len(values.unique()) > 1:
                result.tokens.setdefault(rollout.id, {})[index] = values.tolist()
    if settings.load().critic:
        result.kind = "return"
        result.notes.append("A token's advantage is its return less the critic's value, which is not stored.")
    if settings.teacher:
        result.notes.append("A token's advantage also has the teacher's part, which is not stored.")
    elif result.kind == "advantage" and not any(values.any() for per_call in per_rollout for values in per_call):
        result.notes.append("Every advantage in this group is 0, so its scores give no gradient.")


def _settings(run: ViewedRun, segment: int) -> AlgorithmSettings | None:
    """Return the settings of the launch that wrote `segment`. A setting that is newer than the run has its default."""
    launches = [launch.settings for launch in run.launches() if 0 < launch.segment <= segment]
    stored = launches[-1] if launches else run.config()
    if "algorithm.name" not in stored:
        return None
    keys = {each.name: f"algorithm.{each.name}" for each in fields(AlgorithmSettings)}
    given = {name: stored[key] for name, key in keys.items() if stored.get(key) is not None}
    if isinstance(given.get("labels"), str):  # `run.config()` gives every value as text.
        given["labels"] = split_list(given["labels"])
    settings = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(AlgorithmSettings), given))
    assert isinstance(settings, AlgorithmSettings)
    return settings
