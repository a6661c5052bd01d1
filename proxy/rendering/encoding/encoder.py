"""Text to tokens, with a bounded memory for long text that comes again, such as a harness's preamble."""

from collections import OrderedDict

from tokenizers import Tokenizer

from clawtree.core.records.tokens import Ints, ints
from clawtree.proxy.rendering.encoding.words import Definition, WordTokenizer, cuts_once, word_patterns

CACHE_BYTES = 16 << 20
LONG_TEXT = 2048
"""A length in characters. Shorter text is tokenised in one go, and not remembered."""
_ENTRY_BYTES = 200


class Encoder:
    """A tokenizer with an LRU cache for the sentences of long text.

    Its tokens are always the tokenizer's own for the whole text. Text is split between a full stop and a space where
    `splits_at_sentences` says that this is safe. Elsewhere, only identical text is found again.

    The cache is a bare `OrderedDict`, because a first prompt looks up hundreds of sentences, and a hit in
    `cachetools.LRUCache` is slower by half.
    """

    def __init__(self, tokenizer: Tokenizer, definition: Definition, cache_bytes: int = CACHE_BYTES) -> None:
        self.tokenizer = tokenizer
        self._cuts = splits_at_sentences(definition)
        self._tokenise = self._by_tokenizer
        if cuts_once(definition):
            self._tokenise = WordTokenizer(tokenizer, definition, self._by_tokenizer).encode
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

    def _by_tokenizer(self, text: str) -> Ints:
        """Tokenise with no shortcut.

        Only the batch form can leave out offsets. A batch of one stays on this thread.
        """
        return ints(self.tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids)


def splits_at_sentences(definition: Definition) -> bool:
    """Return whether this tokenizer never joins a full stop with the space that follows it."""
    in_added = any(". " in token["content"] + " " for token in definition["added_tokens"])
    return bool(word_patterns(definition)) and not in_added


def _sentences(text: str) -> list[str]:
    first, *rest = text.split(". ")
    return [f"{first}.", *(f" {part}." for part in rest[:-1]), f" {rest[-1]}"] if rest else [first]


def _size(piece: str, tokens: Ints) -> int:
    """Estimate an entry's bytes.

    Text beyond ASCII takes up to four a character, and as many for its UTF-8 copy.
    """
    return len(piece) * (1 if piece.isascii() else 8) + len(tokens) * tokens.itemsize + _ENTRY_BYTES
