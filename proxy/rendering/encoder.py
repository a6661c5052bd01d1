"""Text to tokens, with a bounded memory for long text that comes again, such as a harness's preamble."""

from collections import OrderedDict
from typing import Any

from tokenizers import Tokenizer

from clawtree.core.records.tokens import Ints, ints

CACHE_BYTES = 16 << 20
LONG_TEXT = 2048
"""In characters. Shorter text is tokenised in one go, and not remembered."""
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
    """Its tokens are always the tokenizer's own for the whole text. It cuts only where that is certain."""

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
        if (tokens := self._cache.get(piece)) is not None:
            self._cache.move_to_end(piece)
            return tokens
        tokens = self._tokenise(piece)
        if (size := _size(piece, tokens)) <= self._largest:
            self._cache[piece] = tokens
            self._room -= size
            while self._room < 0:
                self._room += _size(*self._cache.popitem(last=False))
        return tokens

    def _tokenise(self, text: str) -> Ints:
        """Only the batch form can leave out offsets. A batch of one stays on this thread."""
        return ints(self.tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids)


def parts_sentences(definition: dict[str, Any]) -> bool:
    """Whether the text before a full stop's following space, and the text from that space on, tokenise apart."""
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
    """A string that is not ASCII takes up to four bytes a character, and as many for its UTF-8 copy."""
    return len(piece) * (1 if piece.isascii() else 8) + len(tokens) * tokens.itemsize + _ENTRY_BYTES
