"""Rules that sort a request's fields, types and values into honoured, harmless and refused.

Whatever a rule does not list is refused too. A value of the wrong JSON type is passed over, since the dialect's decoder
reports it. In each list, names are separated by spaces.
"""

import re
from collections.abc import Mapping
from typing import Any

from clawtree.proxy.chat import ApiError
from clawtree.proxy.dialects.fields import Json

_UNKNOWN = "it is unknown, and could change the reply; leave it out"
_EMPTY: tuple[object, ...] = (None, "", [], {})

VENDOR_TOOL = "it needs a tool that runs on the vendor's servers; offer a function tool instead"
VENDOR_STATE = "it needs something that is stored at the vendor; send the content itself"
NOT_TEXT = "the model reads text and images, and writes text; leave it out"
COMPUTER_USE = "the vendor's own tools for a screen are not defined here; offer the actions as function tools"
COMPACTION = "the proxy does not shorten a history; shorten it in the client"
NO_SERVICE = "the proxy has no such service; leave it out"


class _Refusal(Exception):
    def __init__(self, what: str, reason: str, path: str = "") -> None:
        self.what = what
        self.reason = reason
        self.path = path


class Rule:
    """Three lists of names, and the check of a JSON value against them."""

    def __init__(self, honoured: str, harmless: str = "", refused: Mapping[str, str] | None = None) -> None:
        """Build the lists. `refused` maps lists of names to the reason, which tells the user what to do."""
        self.honoured = set(honoured.split())
        self.harmless = set(harmless.split())
        self.refused = {name: reason for names, reason in (refused or {}).items() for name in names.split()}

    def enforce(self, body: Json) -> None:
        """Raise an `ApiError` that names the first thing in the body that is not supported."""
        try:
            self.check(body)
        except _Refusal as refusal:
            place = refusal.path.removeprefix(".")
            message = f"`{place}`{refusal.what} is not supported: {refusal.reason}"
            raise ApiError("invalid", message) from None

    def check(self, value: Any) -> None:
        raise NotImplementedError

    def check_each(self, values: list[Any]) -> None:
        for index, value in enumerate(values):
            try:
                self.check(value)
            except _Refusal as refusal:
                refusal.path = f"[{index}]{refusal.path}"
                raise


class Values(Rule):
    """The words that a string may hold."""

    def check(self, value: Any) -> None:
        if type(value) is str and value not in self.honoured and value not in self.harmless:
            raise _Refusal(f" with the value `{value[:100]}`", self.refused.get(value, _UNKNOWN))


class Fields(Rule):
    """An object's fields. Those in `nested` are honoured as far as their own rule says.

    An empty value asks for nothing, and neither does a refused field that is false. The exception is a vendor's tool,
    which an empty object switches on, as in `"web_search_options": {}`.
    """

    unknown = _UNKNOWN
    """The reason to refuse a field that is in no list."""

    def __init__(
        self, honoured: str = "", harmless: str = "", refused: Mapping[str, str] | None = None, **nested: Rule
    ) -> None:
        super().__init__(honoured, harmless, refused)
        self.honoured.update(nested)
        self.nested = nested
        self._accepted = self.honoured | self.harmless
        self._nested = list(nested.items())

    def check(self, value: Any) -> None:
        if type(value) is not dict:
            return
        if not self._accepted.issuperset(value):
            self._check_others(value)
        for key, rule in self._nested:
            if inner := value.get(key):
                try:
                    if type(inner) is list:
                        rule.check_each(inner)
                    else:
                        rule.check(inner)
                except _Refusal as refusal:
                    refusal.path = f".{key}{refusal.path}"
                    raise

    def _check_others(self, fields: Json) -> None:
        for key, value in fields.items():
            if key in self._accepted:
                continue
            reason = self.refused.get(key, self.unknown)
            asks_nothing = value in _EMPTY or (value is False and key in self.refused)
            if not asks_nothing or (value == {} and reason in (VENDOR_TOOL, COMPUTER_USE)):
                raise _Refusal("", reason, f".{key[:100]}")


class ProtoFields(Fields):
    """The fields of a protocol buffer, which are listed in camel case and may also come in snake case."""

    def __init__(
        self, honoured: str = "", harmless: str = "", refused: Mapping[str, str] | None = None, **nested: Rule
    ) -> None:
        super().__init__(honoured, harmless, refused, **nested)
        self._accepted |= set(map(_snake_case, self._accepted))
        self._nested = list((nested | {_snake_case(key): rule for key, rule in nested.items()}).items())
        self.refused |= {_snake_case(key): reason for key, reason in self.refused.items()}


class Types(Rule):
    """Objects of several types, which their field `tag` tells apart. `default` is the type of one without it."""

    def __init__(
        self,
        honoured: Mapping[str, Fields],
        harmless: str = "",
        refused: Mapping[str, str] | None = None,
        tag: str = "type",
        default: str = "",
    ) -> None:
        super().__init__(" ".join(honoured), harmless, refused)
        self.fields = {name: fields for names, fields in honoured.items() for name in names.split()}
        self.tag = tag
        self.default = default

    def check(self, value: Any) -> None:
        if type(value) is not dict:
            return
        kind = value.get(self.tag) or self.default
        if type(kind) is str and kind in self.fields:
            self.fields[kind].check(value)
        elif type(kind) is not str or not kind:
            raise _Refusal(f" without a string as its `{self.tag}`", "add one")
        elif kind not in self.harmless:
            raise _Refusal(f" of the {self.tag} `{kind[:100]}`", self.refused.get(kind, _UNKNOWN))


def _snake_case(name: str) -> str:
    return re.sub(r"[A-Z]", lambda match: f"_{match[0].lower()}", name)
