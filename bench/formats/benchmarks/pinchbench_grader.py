"""Runs in the sandbox, as `main.py WORKSPACE`: gives a PinchBench task's grade() the transcript that it expects."""

import json
import os
import runpy
import sys
from typing import Any


def event(message: "dict[str, Any]") -> "dict[str, Any]":
    content = [{"type": "text", "text": message["content"]}] if message.get("content") else []
    for call in message.get("tool_calls") or []:
        try:
            arguments = json.loads(call["arguments"])
        except (ValueError, RecursionError):
            arguments = {}
        # The tasks read `params`, and OpenClaw's transcripts have `arguments`.
        fields = dict.fromkeys(("arguments", "params"), arguments if isinstance(arguments, dict) else {})
        content.append({"type": "toolCall", "id": call["id"], "name": call["name"], **fields})
    if message["role"] == "tool":
        body = {"role": "toolResult", "toolCallId": message.get("tool_call_id", ""), "content": content}
    else:
        body = {"role": message["role"], "content": content}
    return {"type": "message", "message": body}


def main() -> None:
    with open(os.environ["OPENCLAW_REWARD_PAYLOAD"], encoding="utf-8") as file:
        transcript = [event(message) for message in json.load(file)["transcript"] if message["role"] != "system"]
    with os.fdopen(os.dup(1), "w") as result:
        os.dup2(2, 1)  # What grade() prints is no score.
        scores = runpy.run_path(os.path.join(os.path.dirname(__file__), "checks.py"))["grade"](transcript, sys.argv[1])
        # In PinchBench, a check named `reward` is one among the others.
        checks = {
            "reward check" if name == "reward" else str(name): float(value)
            for name, value in scores.items()
            if isinstance(value, (int, float))
        }
        print(json.dumps(checks or 0), file=result)


if __name__ == "__main__":
    main()
