"""Tokenising word by word, with a memory of each word's tokens.

A byte-level BPE tokenizer cuts text into words with a regular expression, and never merges across words. Agents' text
repeats a few thousand words, and looking them up is far faster than tokenising them. Only the cuts are made here:
the tokens of a word always come from the tokenizer.

Python and the tokenizer may have different versions of Unicode, so the expression is applied only to ASCII. A stretch
with other characters goes to the tokenizer in one piece, from one certain cut to the next.
"""

import re
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

from tokenizers import Tokenizer

from clawtree.core.records.tokens import Ints, ints
from clawtree.proxy.rendering.encoding.byte_level import ALPHABET
from clawtree.proxy.rendering.encoding.patterns import longest_of

MAX_WORDS = 100_000
"""The memory is emptied when it has this many words, which take about 15 MB."""
LONG_WORD = 64
"""A length in characters. A longer word is not remembered."""
GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?"
_SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
WORD_PATTERNS = {
    "qwen3": _WORDS + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*" + _SPACES,
    "qwen3.5": _WORDS + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*" + _SPACES,
    "llama-3": _WORDS + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + _SPACES,
}
"""Like GPT-2's, none of these looks back, and none has a word that goes on from a visible character to a space."""
_IN_ASCII = {r"\p{L}": "A-Za-z", r"\p{N}": "0-9", r"\p{M}": ""}
_CERTAIN_CUT = re.compile(r"(?<=[!-~])(?= )")

Definition = dict[str, Any]
"""A tokenizer as its JSON describes it."""


def word_patterns(definition: Definition) -> list[str] | None:
    """Return the expressions by which a tokenizer cuts text into words, in order.

    Return `None` if it does more to text than that, to split off digits, and to compose characters.
    """
    splitter = definition["pre_tokenizer"] or {}
    *earlier, last = splitter.get("pretokenizers") or [splitter]
    is_plain = definition["normalizer"] in (None, {"type": "NFC"}, {"type": "Sequence", "normalizers": []})
    if not is_plain or last.get("type") != "ByteLevel" or last["add_prefix_space"]:
        return None
    patterns = []
    for step in earlier:
        pattern = step.get("pattern", {}).get("Regex")
        is_known = pattern in WORD_PATTERNS.values() and step["behavior"] == "Isolated" and not step["invert"]
        if is_known:
            patterns.append(pattern)
        elif step["type"] != "Digits":
            return None
    return [*patterns, GPT2_PATTERN] if last["use_regex"] else patterns


def cuts_once(definition: Definition) -> bool:
    """Return whether one known expression makes all of a tokenizer's cuts, and a word's tokens are never random."""
    patterns = word_patterns(definition) or []
    steps = (definition["pre_tokenizer"] or {}).get("pretokenizers", [])
    has_digits = any(step["type"] == "Digits" for step in steps)
    return len(patterns) == 1 and not has_digits and not definition["model"].get("dropout")


class WordTokenizer:
    """A faster way to the tokens of a tokenizer that `cuts_once`. `whole` is the tokenizer's own way."""

    def __init__(self, tokenizer: Tokenizer, definition: Definition, whole: Callable[[str], Ints]) -> None:
        (pattern,) = word_patterns(definition) or []
        self._find_words = re.compile(_for_ascii(pattern), re.ASCII).findall
        self._whole = whole
        self._words = _Words(tokenizer.model, whole)
        self._added: dict[str, bytes] = {}
        """The added tokens that are found by their spelling alone."""
        others = []
        for token in definition["added_tokens"]:
            has_rules = any(token[rule] for rule in ("single_word", "lstrip", "rstrip", "normalized"))
            if not has_rules and not tokenizer.encode_special_tokens:
                self._added[token["content"]] = ints([token["id"]]).tobytes()
            elif not (token["special"] and tokenizer.encode_special_tokens):
                others.append(token["content"])
        self._split_at_added = re.compile(f"({longest_of(self._added)})").split
        self._other_added = re.compile(longest_of(others)) if others else None
        self._composes_added = any(token["normalized"] for token in definition["added_tokens"]) and (
            definition["normalizer"] == {"type": "NFC"}
        )
        """Whether text beyond ASCII can turn into an added token that it does not spell."""

    def encode(self, text: str) -> Ints:
        if (self._other_added and self._other_added.search(text)) or (self._composes_added and not text.isascii()):
            return self._whole(text)
        tokens = ints()
        for index, piece in enumerate(self._split_at_added(text)):
            if index % 2:
                tokens.frombytes(self._added[piece])
            elif piece:
                words = self._find_words(piece) if piece.isascii() else self._words_and_stretches(piece)
                tokens.frombytes(b"".join(map(self._words.__getitem__, words)))
        return tokens

    def _words_and_stretches(self, text: str) -> Iterator[str]:
        for is_ascii, parts in groupby(_CERTAIN_CUT.split(text), str.isascii):
            if is_ascii:
                yield from self._find_words("".join(parts))
            else:
                yield "".join(parts)


class _Words(dict[str, bytes]):
    """The tokens of each word, or stretch beyond ASCII, as the bytes of `Ints`."""

    def __init__(self, model: Any, whole: Callable[[str], Ints]) -> None:
        self._model = model
        self._whole = whole

    def __missing__(self, word: str) -> bytes:
        if word.isascii():
            tokens = ints([token.id for token in self._model.tokenize(word.translate(ALPHABET))]).tobytes()
        else:
            tokens = self._whole(word).tobytes()
        if len(word) <= LONG_WORD:
            if len(self) >= MAX_WORDS:
                self.clear()
            self[word] = tokens
        return tokens


def _for_ascii(pattern: str) -> str:
    """Return a pattern with its Unicode categories spelled as ranges of ASCII, which `re` reads."""

    def spelled(found: re.Match[str]) -> str:
        text = found[0]
        for category, characters in _IN_ASCII.items():
            text = text.replace(category, characters)
        return text if found[0].startswith("[") else f"[{text}]"

    return re.sub(r"\[[^]]*\]|\\p\{.\}", spelled, pattern)
