"""Token ids as text, with a tokenizer that is already on this machine."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from clawtree.core.records.rollout import Call
from clawtree.core.storage.disk import user_path

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_FILE = "tokenizer.json"


class TokenDecoder:
    """Decodes a run's tokens. Until a tokenizer is found, it shows their ids."""

    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self._tokenizer: Tokenizer | None = None
        self._lock = threading.Lock()

    def load(self, model: str) -> bool:
        """Look for the tokenizer, and return whether there is one. A live run's first checkpoint may bring it."""
        from tokenizers import Tokenizer

        with self._lock:
            if self._tokenizer:
                return True
            for path in self._candidates(model):
                with suppress(Exception):  # The library raises nothing more exact.
                    self._tokenizer = Tokenizer.from_file(str(path))
                    break
        return self._tokenizer is not None

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        """Return the text of each token. A character that takes several tokens is shown in the last of them."""
        from tokenizers.decoders import DecodeStream

        tokenizer = self._tokenizer
        if tokenizer is None:
            return [str(token) for token in tokens]
        stream = DecodeStream(skip_special_tokens=False)
        try:
            return [stream.step(tokenizer, token) or "" for token in tokens]
        except Exception:  # It refuses tokens that change the text before them.
            return [self._text([token]) for token in tokens]

    def context(self, call: Call) -> str:
        """Return the text that a call adds before its reply, with a note in place of each image's tokens."""
        parts = []
        at = 0
        for media in call.media:
            start = media.start - call.shared
            parts += [self._text(call.added[at:start]), f"[image: {media.length} tokens]"]
            at = start + media.length
        return "".join([*parts, self._text(call.added[at:])])

    def _text(self, tokens: Sequence[int]) -> str:
        if self._tokenizer is None:
            return " ".join(map(str, tokens))
        return self._tokenizer.decode(list(tokens), skip_special_tokens=False)

    def _candidates(self, model: str) -> Iterator[Path]:
        """Yield the tokenizer files to try. `model` is a folder, a run, or a name in the local Hugging Face cache."""
        in_checkpoints = f"checkpoints/step-*/*/{_FILE}"
        with suppress(OSError, ValueError):
            yield from self._run_dir.glob(in_checkpoints)
            if model:
                yield user_path(model) / _FILE
                yield from user_path(model).glob(in_checkpoints)
                from huggingface_hub import try_to_load_from_cache

                cached = try_to_load_from_cache(model, _FILE)
                if isinstance(cached, str):
                    yield Path(cached)
