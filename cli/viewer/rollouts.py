"""One rollout, and a group of them, as the page shows them."""

from typing import Any

from clawtree.cli.viewer.run import ViewedRun
from clawtree.core.records.rollout import Call, Rollout
from clawtree.core.storage.index.rows import RolloutSummary

SIDE_BY_SIDE = 32


def group_rows(run: ViewedRun, row: RolloutSummary) -> list[RolloutSummary]:
    """Return a rollout's group, with retries and repeats, in the order of finishing.

    Outside training, a group is the attempts at one task by one harness at one version.
    """
    alike = [each for each in run.index.rows[:] if each.task == row.task]
    alike = [each for each in alike if (each.phase, each.harness) == (row.phase, row.harness)]
    if row.phase == "train":
        return [each for each in alike if each.group == row.group]
    return [each for each in alike if each.version == row.version]


def one_rollout(run: ViewedRun, name: str) -> dict[str, Any]:
    """Return a whole rollout, with its tokens decoded."""
    row = run.find(name)
    rollout = run.index.read(row)
    shown = _described(rollout, run.invalidated())
    has_tokens = any(call.reply for call in rollout.calls)
    shown["decoded"] = not has_tokens or run.decoder.load(run.config().get("model", ""))
    for call, described in zip(rollout.calls, shown["calls"], strict=True):
        described["context"] = run.decoder.context(call)
        described["tokens"] = {
            "ids": list(call.reply),
            "pieces": run.decoder.pieces(call.reply),
            "logprobs": list(call.logprobs),
            "versions": list(call.versions),
        }
    return shown


def one_group(run: ViewedRun, name: str, shown: str = "") -> dict[str, Any]:
    """Return the group of the rollout `name`, or of a very large group the part that holds it.

    `shown` is the size of the group that the page already has. If that still holds, only the size is sent.
    """
    row = run.find(name)
    invalidated = run.invalidated()
    rows = sorted(group_rows(run, row), key=lambda each: each.member)
    if str(len(rows)) == shown:
        return {"size": len(rows)}
    start = rows.index(row) // SIDE_BY_SIDE * SIDE_BY_SIDE
    end = start + SIDE_BY_SIDE
    return {
        "size": len(rows),
        "rollouts": [_described(run.index.read(each), invalidated) for each in rows[start:end]],
        "earlier": rows[start - 1].id if start else None,
        "later": rows[end].id if end < len(rows) else None,
    }


def _described(rollout: Rollout, invalidated: set[str]) -> dict[str, Any]:
    fields = {name: value for name, value in vars(rollout).items() if name not in ("workspace", "images")}
    return fields | {"void": rollout.id in invalidated, "calls": [_call(call, rollout) for call in rollout.calls]}


def _call(call: Call, rollout: Rollout) -> dict[str, Any]:
    return {
        "parent": call.parent,
        "shared": call.shared,
        "added": len(call.added),
        "dropped": 0 if call.parent is None else rollout.calls[call.parent].length - call.shared,
        "label": call.label,
        "finish": call.finish,
        "prompt_tokens": call.prompt_tokens or call.shared + len(call.added),
        "reply_tokens": call.reply_tokens or len(call.reply),
        "messages": call.messages,
        "step": call.step,
    }
