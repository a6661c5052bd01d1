"""Scripting real harnesses, and checking what was captured from them."""

import json

from clawtree.trainer.batch import build_batch
from clawtree.trainer.settings import AlgorithmSettings

SHELL_TOOLS = {
    "claude-code": ("Bash", "command"),
    "codex": ("exec_command", "cmd"),
    "openclaw": ("exec", "command"),
    "opencode": ("bash", "command"),
    "mini-swe-agent": ("bash", "command"),
    "gemini-cli": ("run_shell_command", "command"),
}


def call(name, /, **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def shell_call(harness, command):
    name, parameter = SHELL_TOOLS[harness]
    return call(name, **{parameter: command})


def finish(harness):
    return (
        shell_call(harness, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT") if harness == "mini-swe-agent" else "Done. "
    )


def assert_exact(rollout, engine):
    """Every sampled token is recorded once, under its own context, and is trained once if its label is selected."""
    recorded = [list(rollout.tokens(index)) for index in range(len(rollout.calls))]
    assert sorted(recorded) == sorted(engine.sampled)
    for labels in ("main", "main,subagent,summary,side,abandoned"):
        forest = build_batch([[rollout]], AlgorithmSettings(labels=labels.split(","))).forest
        rows, trained = forest.targets.rows.tolist(), []
        for tokens, captured in zip(recorded, rollout.calls, strict=True):
            if captured.label in labels.split(","):
                trained += captured.reply
                last = rows[len(trained) - 1]
                assert forest.tokens[: last + 1][forest.subtree_end[: last + 1] > last].tolist() == tokens[:-1]
        assert forest.targets.tokens.tolist() == trained
