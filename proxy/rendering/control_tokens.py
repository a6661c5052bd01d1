"""Keeping control tokens apart from text that only spells them, in prompts and in replies.

Such text is escaped: a secret mark goes inside anything that spells a control token. A prompt is rendered from escaped
messages. The marks then come out again, and the text around them is tokenised with control tokens turned off. A reply
is decoded to escaped text, so a parser sees a control token only where the model sampled that very token.
"""

# ruff: noqa: RUF001  # DeepSeek's tokens have fullwidth bars.

import json
import re
import secrets
from itertools import pairwise
from typing import Any

from tokenizers import Tokenizer

from clawtree.core.records.tokens import Ints, ints
from clawtree.proxy.rendering.encoding.byte_level import ByteDecoder
from clawtree.proxy.rendering.encoding.encoder import Encoder
from clawtree.proxy.rendering.encoding.patterns import longest_of

_MARK = secrets.token_hex(12)
_TAG = re.compile(r"<.+>|\[.+\]|｜.+｜")
_HTML_TAG = re.compile(
    r"</?(?:[abisu]|h[1-6]|t[dhr]|table|caption|thead|tbody|tfoot|blockquote|strong|em|sub|sup|code"
    r"|html|body|img|span|ul|li|div|iframe|footer)>"
)
"""Gemma's vocabulary has these as added tokens, which are ordinary text."""


class ControlTokens:
    """A tokenizer's control tokens, with the means to escape, encode and decode text around them."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        definition = json.loads(tokenizer.to_str()) | {"truncation": None, "padding": None}
        self.ids: dict[str, int] = {}
        for token in definition["added_tokens"]:
            # Tags such as <think> and <tool_call> steer the model too, though they are not marked special.
            if token["special"] or (_TAG.fullmatch(token["content"]) and not _HTML_TAG.fullmatch(token["content"])):
                token["special"] = True
                self.ids[token["content"]] = token["id"]
        self.spellings = {token: spelling for spelling, token in self.ids.items()}
        text = json.dumps(definition)
        whole = Tokenizer.from_str(text)
        plain = Tokenizer.from_str(text)
        plain.encode_special_tokens = True
        self._whole = Encoder(whole, definition)
        self._plain = Encoder(plain, definition)
        is_byte_level = (definition["decoder"] or {}).get("type") == "ByteLevel"
        self._byte_decoder = ByteDecoder(whole) if is_byte_level else None
        alternatives = longest_of(self.ids)
        self._control = re.compile(f"({alternatives})")
        self._first_character = re.compile(f"(?={alternatives}).", re.DOTALL)

    def escape(self, value: Any) -> Any:
        """Escape a string, or every string within JSON data."""
        if isinstance(value, str):
            return self._first_character.sub(rf"\g<0>{_MARK}", value) if self._control.search(value) else value
        if isinstance(value, dict):
            return {self.escape(key): self.escape(item) for key, item in value.items()}
        return [self.escape(item) for item in value] if isinstance(value, list) else value

    def encode(self, rendered: str) -> Ints:
        """Tokenise rendered text, in which only what is not escaped becomes a control token."""
        if _MARK not in rendered:
            return self._whole.encode(rendered)
        tokens = ints()
        for piece in self.split(rendered):
            if isinstance(piece, int):
                tokens.append(piece)
            else:
                tokens += self._plain.encode(unescape(piece))
        return tokens

    def encode_escaped(self, text: str) -> Ints:
        """Tokenise with the marks left in, for tokens that are only decoded again."""
        return self._whole.encode(text)

    def split(self, text: str) -> tuple[str | int, ...]:
        """Return escaped text as the ids of its control tokens, and the text between them."""
        pieces = self._control.split(text)
        return tuple(self.ids[piece] if index % 2 else piece for index, piece in enumerate(pieces) if piece)

    def decode(self, tokens: Ints) -> str:
        if self._byte_decoder is not None:
            return self._byte_decoder.decode(tokens)
        return self._whole.tokenizer.decode(tokens.tolist(), skip_special_tokens=False)

    def decode_escaped(self, tokens: Ints) -> str:
        """Decode sampled tokens, and escape whatever ordinary tokens spell."""
        text = self.decode(tokens)
        spelled = len(self._control.findall(text))
        if not spelled:
            return text
        places = [index for index, token in enumerate(tokens) if token in self.spellings]
        if spelled == len(places):
            return text
        pieces = [self.escape(self.decode(tokens[: places[0]] if places else tokens))]
        for start, end in pairwise([*places, len(tokens)]):
            # Each run is decoded behind its control token, since SentencePiece drops a text's leading space.
            spelling = self.spellings[tokens[start]]
            pieces += [spelling, self.escape(self.decode(tokens[start:end]).removeprefix(spelling))]
        return "".join(pieces)


def unescape(text: str) -> str:
    return text.replace(_MARK, "")


def escaped_prefix(text: str, length: int) -> str:
    """Return the start of escaped text that has `length` characters once it is unescaped."""
    at = text.find(_MARK)
    while 0 <= at < length:
        length += len(_MARK)
        at = text.find(_MARK, at + len(_MARK))
    return text[:length]
