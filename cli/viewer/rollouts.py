"""One rollout, and a group of them, as the page shows them."""

from typing import Any

from clawtree.cli.viewer.run import ViewedRun
from clawtree.core.records.rollout import Call, Rollout
from clawtree.core.storage.rollout_rows import Row

SIDE_BY_SIDE = 32


def group_rows(run: ViewedRun, row: Row) -> list[Row]:
    """With retries and repeats, in the order of finishing. Outside training, the attempts at a task at one version."""
    alike = [each for each in run.index.rows[:] if each.task == row.task]
    alike = [each for each in alike if (each.phase, each.harness) == (row.phase, row.harness)]
    return [
        each for each in alike if (each.group == row.group if row.phase == "train" else each.version == row.version)
    ]


def one_rollout(run: ViewedRun, name: str) -> dict[str, Any]:
    row = run.find(name)
    rollout = run.index.read(row)
    shown = _described(rollout, run.void())
    shown["decoded"] = not any(call.reply for call in rollout.calls) or run.decoder.load(run.config().get("model", ""))
    for call, own in zip(rollout.calls, shown["calls"], strict=True):
        own["context"] = run.decoder.context(call)
        own["tokens"] = {
            "ids": list(call.reply),
            "pieces": run.decoder.pieces(call.reply),
            "logprobs": list(call.logprobs),
            "versions": list(call.versions),
        }
    return shown


def one_group(run: ViewedRun, name: str, shown: str = "") -> dict[str, Any]:
    """Of a very large one, the part that holds the rollout `name`. `shown` is the size that the page has already."""
    row, void = run.find(name), run.void()
    rows = sorted(group_rows(run, row), key=lambda each: each.member)
    if str(len(rows)) == shown:
        return {"size": len(rows)}
    start = rows.index(row) // SIDE_BY_SIDE * SIDE_BY_SIDE
    end = start + SIDE_BY_SIDE
    return {
        "size": len(rows),
        "rollouts": [_described(run.index.read(each), void) for each in rows[start:end]],
        "earlier": rows[start - 1].id if start else None,
        "later": rows[end].id if end < len(rows) else None,
    }


def _described(rollout: Rollout, void: set[str]) -> dict[str, Any]:
    fields = {name: value for name, value in vars(rollout).items() if name not in ("workspace", "images")}
    return fields | {"void": rollout.id in void, "calls": [_call(call, rollout) for call in rollout.calls]}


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
