"""Text to tokens, with a bounded memory for long text that comes again, such as a harness's preamble."""

from collections import OrderedDict
from typing import Any

from tokenizers import Tokenizer

from clawtree.core.records.tokens import Ints, ints

CACHE_BYTES = 16 << 20
LONG_TEXT = 2048
"""A length in characters. Shorter text is tokenised in one go, and not remembered."""
_ENTRY_BYTES = 200
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?"
_SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
WORD_PATTERNS = {
    "qwen3": _WORDS + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*" + _SPACES,
    "qwen3.5": _WORDS + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*" + _SPACES,
    "llama-3": _WORDS + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + _SPACES,
}
"""Like GPT-2's, none of these looks back, and none has a word that goes on from a full stop to a space."""


class Encoder:
    """A tokenizer with an LRU cache for the sentences of long text.

    Its tokens are always the tokenizer's own for the whole text. With `cuts`, text is split between a full stop and a
    space, which is safe only where `splits_at_sentences` says so. Without it, only identical text is found again.

    The cache is a bare `OrderedDict`, because a first prompt looks up hundreds of sentences, and a hit in
    `cachetools.LRUCache` is slower by half.
    """

    def __init__(self, tokenizer: Tokenizer, cuts: bool, cache_bytes: int = CACHE_BYTES) -> None:
        self.tokenizer = tokenizer
        self._cuts = cuts
        self._cache: OrderedDict[str, Ints] = OrderedDict()
        self._room = cache_bytes
        self._largest = cache_bytes // 4

    def encode(self, text: str) -> Ints:
        if len(text) < LONG_TEXT:
            return self._tokenise(text)
        tokens = ints()
        for piece in _sentences(text) if self._cuts else [text]:
            tokens += self._remembered(piece)
        return tokens

    def _remembered(self, piece: str) -> Ints:
        tokens = self._cache.get(piece)
        if tokens is not None:
            self._cache.move_to_end(piece)
            return tokens
        tokens = self._tokenise(piece)
        size = _size(piece, tokens)
        if size <= self._largest:
            self._cache[piece] = tokens
            self._room -= size
            while self._room < 0:
                self._room += _size(*self._cache.popitem(last=False))
        return tokens

    def _tokenise(self, text: str) -> Ints:
        """Tokenise without the cache.

        Only the batch form can leave out offsets. A batch of one stays on this thread.
        """
        return ints(self.tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids)


def splits_at_sentences(definition: dict[str, Any]) -> bool:
    """Return whether this tokenizer never joins a full stop with the space that follows it."""
    splitter = definition["pre_tokenizer"] or {}
    *earlier, last = splitter.get("pretokenizers") or [splitter]
    splits = [step for step in earlier if step["type"] != "Digits"]
    known = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in WORD_PATTERNS.values()
    ]
    return (
        definition["normalizer"] in (None, {"type": "NFC"}, {"type": "Sequence", "normalizers": []})
        and last.get("type") == "ByteLevel"
        and not last["add_prefix_space"]
        and (last["use_regex"] or bool(splits))
        and all(step in known for step in splits)
        and not any(". " in token["content"] + " " for token in definition["added_tokens"])
    )


def _sentences(text: str) -> list[str]:
    first, *rest = text.split(". ")
    return [f"{first}.", *(f" {part}." for part in rest[:-1]), f" {rest[-1]}"] if rest else [first]


def _size(piece: str, tokens: Ints) -> int:
    """Estimate an entry's bytes.

    Text beyond ASCII takes up to four a character, and as many for its UTF-8 copy.
    """
    return len(piece) * (1 if piece.isascii() else 8) + len(tokens) * tokens.itemsize + _ENTRY_BYTES
