"""The alphabet of byte-level tokenizers, and their tokens as text again."""

from tokenizers import Tokenizer

from clawtree.core.records.tokens import Ints

_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_INVISIBLE = [byte for byte in range(0x100) if byte not in _VISIBLE]
ALPHABET = "".join(chr(byte if byte in _VISIBLE else 0x100 + _INVISIBLE.index(byte)) for byte in range(0x100))
"""The character by which a vocabulary spells each byte, such as `Ġ` for a space."""
_BYTES = {character: byte for byte, character in enumerate(ALPHABET)}


class ByteDecoder(dict[int, bytes]):
    """The bytes of each token that has been seen. Joining them is faster than the tokenizer's decoder."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer

    def decode(self, tokens: Ints) -> str:
        return b"".join(map(self.__getitem__, tokens)).decode(errors="replace")

    def __missing__(self, token: int) -> bytes:
        spelling = self._tokenizer.id_to_token(token) or ""
        try:
            self[token] = bytes(map(_BYTES.__getitem__, spelling))
        except KeyError:  # An added token may have any characters.
            self[token] = spelling.encode()
        return self[token]
