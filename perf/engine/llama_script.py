"""llama.cpp as a contender's script (contenders.py): `llama_script.py LIBRARY MODEL THREADS unified|separate`.

It calls the library as llama.cpp's own batching examples do. The server would be slower, since it keeps no prefix that
slots share beyond one request. Here the prompts' common prefix and each task are computed once, and then forked.
"""

import ctypes
import json
import os
import sys
from collections.abc import Sequence
from ctypes import POINTER, c_bool, c_float, c_int8, c_int32, c_void_p
from typing import Any

import numpy as np

SEQUENCES = 40
CELLS = 10240
"""The tokens in the KV cache. Unless it is unified, each sequence has an equal share."""
BATCH_TOKENS = 4352
_FLOAT32 = 0


class _ModelParameters(ctypes.Structure):
    _fields_ = (("unchanged", c_void_p * 9),)


class _ContextParameters(ctypes.Structure):
    """`llama_context_params` of build 9222."""

    _fields_ = (
        *((name, c_int32) for name in ("n_ctx", "n_batch", "n_ubatch", "n_seq_max", "n_rs_seq")),
        *((name, c_int32) for name in ("n_threads", "n_threads_batch")),
        ("kinds", c_int32 * 4),
        ("flash_attn_type", c_int32),
        ("rope", c_float * 8),
        ("evaluation_callback", c_void_p * 2),
        *((name, c_int32) for name in ("type_k", "type_v")),
        ("abort_callback", c_void_p * 2),
        ("switches", c_bool * 5),
        ("kv_unified", c_bool),
        ("samplers", c_void_p * 2),
    )


class _Batch(ctypes.Structure):
    _fields_ = (
        ("n_tokens", c_int32),
        ("token", POINTER(c_int32)),
        ("embd", c_void_p),
        ("pos", POINTER(c_int32)),
        ("n_seq_id", POINTER(c_int32)),
        ("seq_id", POINTER(POINTER(c_int32))),
        ("logits", POINTER(c_int8)),
    )


class Llama:
    """One context, whose sequences are the rollouts."""

    def __init__(self, library: str, path: str, threads: int, unified: bool) -> None:
        self._library = ctypes.CDLL(library)
        self._call("backend_init", None)
        model = self._pointer(
            "model_load_from_file", path.encode(), self._call("model_default_params", _ModelParameters)
        )
        parameters = self._call("context_default_params", _ContextParameters)
        parameters.n_ctx = CELLS
        parameters.n_batch = BATCH_TOKENS
        parameters.n_seq_max = SEQUENCES
        parameters.n_threads = threads
        parameters.n_threads_batch = threads
        parameters.type_k = _FLOAT32
        parameters.type_v = _FLOAT32
        parameters.flash_attn_type = 0  # It would round the keys and values to float16.
        parameters.kv_unified = unified
        self._context = self._pointer("init_from_model", model, parameters)
        self._memory = self._pointer("get_memory", self._context)
        self._vocabulary = self._call("vocab_n_tokens", c_int32, self._pointer("model_get_vocab", model))
        self._batch = self._call("batch_init", _Batch, BATCH_TOKENS, 0, 1)
        self._computed = [0] * SEQUENCES
        self._draws = np.random.default_rng(0)

    def clear(self) -> None:
        self._call("memory_clear", None, self._memory, False)
        self._computed = [0] * SEQUENCES

    def first_turn(self, prompts: list[list[int]], group_size: int, reply_tokens: int) -> list[Any]:
        leaders = range(0, len(prompts) * group_size, group_size)
        self._decode({0: os.path.commonprefix([prompt[:-1] for prompt in prompts])})  # noqa: RUF071
        self._fork(0, leaders[1:])
        logits = self._prefill(dict(zip(leaders, prompts, strict=True)))
        for leader in leaders:
            self._fork(leader, range(leader + 1, leader + group_size))
        return self._sample(range(leaders.stop), logits.repeat(group_size, axis=0), reply_tokens)

    def next_turn(self, rollouts: list[int], prompts: list[list[int]], reply_tokens: int) -> list[Any]:
        return self._sample(rollouts, self._prefill(dict(zip(rollouts, prompts, strict=True))), reply_tokens)

    def _prefill(self, prompts: dict[int, list[int]]) -> np.ndarray:
        return self._decode({sequence: prompt[self._computed[sequence] :] for sequence, prompt in prompts.items()})

    def _fork(self, source: int, sequences: Sequence[int]) -> None:
        for sequence in sequences:
            self._call("memory_seq_cp", None, self._memory, source, sequence, -1, -1)
            self._computed[sequence] = self._computed[source]

    def _sample(self, sequences: Sequence[int], logits: np.ndarray, reply_tokens: int) -> list[Any]:
        replies: list[Any] = [([], []) for _ in sequences]
        for step in range(reply_tokens):
            if step:
                last = [tokens[-1:] for tokens, _ in replies]
                logits = self._decode(dict(zip(sequences, last, strict=True)))
            for (tokens, logprobs), row in zip(replies, logits, strict=True):
                weights = np.exp(row - row.max())
                cumulative = weights.cumsum(dtype=np.float64)
                tokens.append(int(cumulative.searchsorted(self._draws.random() * cumulative[-1])))
                logprobs.append(float(np.log(weights[tokens[-1]] / cumulative[-1])))
        return replies

    def _decode(self, additions: dict[int, Sequence[int]]) -> np.ndarray:
        """Compute more tokens of some sequences, and return a view of the logits behind the last of each."""
        batch = self._batch
        row = 0
        for sequence, tokens in additions.items():
            for count, token in enumerate(tokens, 1):
                batch.token[row] = token
                batch.pos[row] = self._computed[sequence]
                batch.n_seq_id[row] = 1
                batch.seq_id[row][0] = sequence
                batch.logits[row] = count == len(tokens)
                self._computed[sequence] += 1
                row += 1
        batch.n_tokens = row
        if self._call("decode", c_int32, self._context, batch):
            sys.exit("llama_decode failed")
        logits = self._call("get_logits", POINTER(c_float), self._context)
        return np.ctypeslib.as_array(logits, (len(additions), self._vocabulary))

    def _pointer(self, name: str, *arguments: Any) -> c_void_p:
        return c_void_p(self._call(name, c_void_p, *arguments) or sys.exit(f"llama_{name} failed"))

    def _call(self, name: str, result: Any, *arguments: Any) -> Any:
        function = getattr(self._library, f"llama_{name}")
        function.restype = result
        return function(*arguments)


def main() -> None:
    library, model, threads, cache = sys.argv[1:]
    llama = Llama(library, model, int(threads), cache == "unified")
    for method, *arguments in map(json.loads, sys.stdin):
        print(json.dumps(getattr(llama, method)(*arguments)), flush=True)


if __name__ == "__main__":
    main()
