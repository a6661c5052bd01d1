"""One rollout, and a group of them, as the page shows them."""

from typing import Any

from clawtree.cli.viewer.run import ViewedRun
from clawtree.cli.viewer.unrun_calls import has_command, unrun_calls
from clawtree.core.records.messages import Message
from clawtree.core.records.rollout import Call, Rollout
from clawtree.core.storage.index.rows import RolloutSummary
from clawtree.core.storage.index.texts import Kind, messages_by_kind, takes_fenced_commands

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
    """Return a whole rollout, with the text of the context that each call adds."""
    row = run.find(name)
    rollout = run.index.read(row)
    shown = _described(run, row, rollout)
    for call, described in zip(rollout.calls, shown["calls"], strict=True):
        described["context"] = run.decoder.context(call)
    return shown | {"folder": str(run.path)}


def one_group(run: ViewedRun, name: str, shown: str = "") -> dict[str, Any]:
    """Return the group of the rollout `name`, or of a very large group the part that holds it.

    `shown` is the size of the group that the page already has. If that still holds, only the size is sent.
    """
    row = run.find(name)
    rows = sorted(group_rows(run, row), key=lambda each: each.member)
    if str(len(rows)) == shown:
        return {"size": len(rows)}
    start = rows.index(row) // SIDE_BY_SIDE * SIDE_BY_SIDE
    end = start + SIDE_BY_SIDE
    return {
        "size": len(rows),
        "rollouts": [_described(run, each, run.index.read(each)) for each in rows[start:end]],
        "earlier": rows[start - 1].id if start else None,
        "later": rows[end].id if end < len(rows) else None,
    }


def _described(run: ViewedRun, row: RolloutSummary, rollout: Rollout) -> dict[str, Any]:
    """Return a whole rollout with its tokens decoded, and with what the run's other files say about it."""
    steps = run.steps()
    inspection = run.inspections().get(row.id)
    has_tokens = any(call.reply for call in rollout.calls)
    decoded = not has_tokens or run.decoder.load(run.config().get("model", ""))
    calls = [
        _call(run, call, rollout) | {"messages": [_message(*each) for each in messages], "unrun": unrun}
        for call, messages, unrun in zip(rollout.calls, messages_by_kind(rollout), unrun_calls(rollout), strict=True)
    ]
    fields = {name: value for name, value in vars(rollout).items() if name not in ("workspace", "images")}
    return fields | {
        "calls": calls,
        "last_messages": [_message("results", message) for message in rollout.last_messages],
        "unanswered": _is_unanswered(rollout),
        "decoded": decoded,
        "void": row.id in run.invalidated(),
        "step": steps.of(row),
        "estimated": steps.is_estimated(row),
        "inspection": inspection,
        "unearned": run.unearned().get(row.id),
        "source": row.task.partition("/")[0] if run.has_sources() and "/" in row.task else None,
    }


def _is_unanswered(rollout: Rollout) -> bool:
    """Return whether the agent's last reply has a whole command, whose result no request brought."""
    last = next((call for call in reversed(rollout.calls) if call.label == "main" and call.messages), None)
    if last is None or last.step or rollout.last_messages:
        return False
    reply = last.messages[-1]
    return bool(reply.tool_calls) or (takes_fenced_commands(rollout) and has_command(reply.content))


def _message(kind: Kind, message: Message) -> dict[str, Any]:
    return vars(message) | {"is_result": kind == "results"}


def _call(run: ViewedRun, call: Call, rollout: Rollout) -> dict[str, Any]:
    return {
        "parent": call.parent,
        "shared": call.shared,
        "added": len(call.added),
        "dropped": 0 if call.parent is None else rollout.calls[call.parent].length - call.shared,
        "label": call.label,
        "finish": call.finish,
        "prompt_tokens": call.prompt_tokens or call.shared + len(call.added),
        "reply_tokens": call.reply_tokens or len(call.reply),
        "step": call.step,
        "given": call.given,
        "tokens": {
            "ids": list(call.reply),
            "pieces": run.decoder.pieces(call.whole_reply),
            "logprobs": list(call.logprobs),
            "versions": list(call.versions),
        },
    }
