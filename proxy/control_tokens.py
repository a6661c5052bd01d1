"""Tokenising a rendered prompt so that only the template can write control tokens.

Text from outside the template is escaped first: a secret mark goes inside anything that spells a control token.
After rendering, the marks come out again, and the text around them is tokenised with control tokens turned off.
"""

import json
import re
import secrets
from typing import Any

from tokenizers import Tokenizer

from clawtree.core.tokens import Ints, ints
from clawtree.proxy.encoder import Encoder, parts_sentences


class ControlTokens:
    def __init__(self, tokenizer: Tokenizer) -> None:
        definition = json.loads(tokenizer.to_str()) | {"truncation": None, "padding": None}
        self._ids = {}
        for token in definition["added_tokens"]:
            # Tags such as <think> and <tool_call> steer the model too, though they are not marked special.
            if token["special"] or re.fullmatch(r"<.+>|\[.+\]", token["content"]):
                token["special"] = True
                self._ids[token["content"]] = token["id"]
        text, cuts = json.dumps(definition), parts_sentences(definition)
        self._whole, self._plain = Encoder(Tokenizer.from_str(text), cuts), Encoder(Tokenizer.from_str(text), cuts)
        self._plain.tokenizer.encode_special_tokens = True
        alternatives = "|".join(map(re.escape, sorted(self._ids, key=len, reverse=True))) or "(?!)"
        self._control = re.compile(f"({alternatives})")
        self._first_character = re.compile(f"(?={alternatives}).", re.DOTALL)
        self._mark = secrets.token_hex(12)

    def escape(self, value: Any) -> Any:
        """Escape a string, or every string within JSON data."""
        if isinstance(value, str):
            return self._first_character.sub(rf"\g<0>{self._mark}", value) if self._control.search(value) else value
        if isinstance(value, dict):
            return {self.escape(key): self.escape(item) for key, item in value.items()}
        return [self.escape(item) for item in value] if isinstance(value, list) else value

    def encode(self, rendered: str) -> Ints:
        if self._mark not in rendered:
            return self._whole.encode(rendered)
        tokens = ints()
        for index, piece in enumerate(self._control.split(rendered)):
            if index % 2:
                tokens.append(self._ids[piece])
            else:
                tokens += self._plain.encode(piece.replace(self._mark, ""))
        return tokens

    def encode_escaped(self, text: str) -> Ints:
        """With the marks left in, for tokens that are only decoded again."""
        return self._whole.encode(text)

    def decode(self, tokens: Ints) -> str:
        return self._whole.tokenizer.decode(tokens.tolist(), skip_special_tokens=False)
