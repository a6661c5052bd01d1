"""The words of a Dockerfile's instructions: their quotes, escapes and variables, as BuildKit reads them."""

import re
from collections.abc import Mapping

from clawtree.core.errors import InputError, require

_NAME = re.compile(r"\d+|[@*#?$!-]|\w+")
_OPERATOR = re.compile(r":?[-+?]|##?|%%?|//?")


def split_words(text: str, escape: str = "\\") -> list[str]:
    """Split at the white space outside quotes. The words keep their quotes and escapes."""
    escaped = rf"{re.escape(escape)}."
    return re.findall(rf"""(?:{escaped}|"(?:{escaped}|[^"])*+"|'[^']*'|\S)+""", text)


def expand(text: str, variables: Mapping[str, str], escape: str = "\\", quotes: bool = True) -> str:
    """Return one word with its variables filled in, and without its quotes and escapes.

    In a here-document, `quotes` is false: they are plain text there.
    """
    return _Word(text, variables, escape, quotes).read_until("")


class _Word:
    """A reader that moves through one word."""

    def __init__(self, text: str, variables: Mapping[str, str], escape: str, quotes: bool) -> None:
        self._text = text
        self._variables = variables
        self._escape = escape
        self._quotes = quotes
        self._position = 0

    def read_until(self, end: str, in_quotes: bool = False) -> str:
        """Return the text up to the character `end`, and move past that. An empty `end` is the word's own."""
        parts = []
        while (character := self._next()) != end:
            require(character, f"{self._text[:200]} lacks a closing {end}; add it")
            if character == "$":
                parts.append(self._variable())
            elif character == self._escape:
                parts.append(self._escaped(in_quotes))
            elif character == '"' and self._quotes:
                parts.append(self.read_until('"', in_quotes=True))
            elif character == "'" and self._quotes and not in_quotes:
                literal = self._match(re.compile("[^']*'"))
                require(literal, f"{self._text[:200]} lacks a closing '; add it")
                parts.append(literal[:-1])
            else:
                parts.append(character)
        return "".join(parts)

    def _next(self) -> str:
        self._position += 1
        return self._text[self._position - 1 : self._position]

    def _match(self, pattern: re.Pattern[str]) -> str:
        """Return the text that a pattern matches here, and move past it."""
        match = pattern.match(self._text, self._position)
        if not match:
            return ""
        self._position = match.end()
        return match[0]

    def _escaped(self, in_quotes: bool) -> str:
        if in_quotes and not self._text.startswith(('"', "$", self._escape), self._position):
            return self._escape
        return self._next()

    def _variable(self) -> str:
        if not self._match(re.compile("{")):
            name = self._match(_NAME)
            return self._variables.get(name, "") if name else "$"
        name = self._match(_NAME)
        operator = self._match(_OPERATOR)
        require(name and (operator or self._next() == "}"), f"{self._text[:200]} has a bad substitution; correct it")
        value = self._variables.get(name, "")
        if not operator:
            return value
        if operator.startswith("/"):
            pattern = _pattern(self.read_until("/"))
            replacement = self.read_until("}")
            return pattern.sub(lambda _: replacement, value, count=1 if operator == "/" else 0)
        word = self.read_until("}")
        if operator[0] in "#%":
            return _trimmed(value, operator, _pattern(word))
        is_set = bool(value) if operator.startswith(":") else name in self._variables
        if operator.endswith("+"):
            return word if is_set else ""
        if operator.endswith("?") and not is_set:
            raise InputError(f"{name} is not set ({word or 'it is required'}); give it a value")
        return value if is_set else word


def _pattern(glob: str) -> re.Pattern[str]:
    return re.compile(re.escape(glob).replace(r"\*", ".*").replace(r"\?", "."))


def _trimmed(value: str, operator: str, pattern: re.Pattern[str]) -> str:
    """Return a value without its shortest (`#`, `%`) or longest (`##`, `%%`) matching start or end."""
    for length in sorted(range(len(value) + 1), reverse=len(operator) == 2):
        kept = len(value) - length
        if operator[0] == "#" and pattern.fullmatch(value[:length]):
            return value[length:]
        if operator[0] == "%" and pattern.fullmatch(value[kept:]):
            return value[:kept]
    return value
