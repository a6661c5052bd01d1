"""vLLM as a contender's script (contenders.py), for its own Python. Its argument is the JSON of `LLM`'s arguments.

The engine runs in this one process, with no HTTP server.
"""

import importlib
import json
import os
import sys
from typing import Any


class Vllm:
    """One engine, whose prefix cache finds what the prompts share."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self._vllm = importlib.import_module("vllm")
        self._engine = self._vllm.LLM(**arguments)

    def clear(self) -> None:
        if not self._engine.reset_prefix_cache():
            sys.exit("the prefix cache could not be emptied")

    def first_turn(self, prompts: list[list[int]], group_size: int, reply_tokens: int) -> list[Any]:
        sampling = self._vllm.SamplingParams(
            n=group_size, max_tokens=reply_tokens, logprobs=0, ignore_eos=True, detokenize=False
        )
        results = self._engine.generate([{"prompt_token_ids": each} for each in prompts], sampling, use_tqdm=False)
        return [_reply_of(output) for result in results for output in result.outputs]

    def next_turn(self, rollouts: list[int], prompts: list[list[int]], reply_tokens: int) -> list[Any]:
        return self.first_turn(prompts, 1, reply_tokens)


def _reply_of(output: Any) -> tuple[list[int], list[float]]:
    tokens = list(output.token_ids)
    return tokens, [entry[token].logprob for token, entry in zip(tokens, output.logprobs, strict=True)]


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # vLLM logs to the standard output.
    engine = Vllm(json.loads(sys.argv[1]))
    for method, *arguments in map(json.loads, sys.stdin):
        print(json.dumps(getattr(engine, method)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
