"""The messages that a model has seen and its harness has not, kept in their place in every later request."""

from collections.abc import Sequence
from dataclasses import dataclass

from clawtree.core.records.messages import Message
from clawtree.proxy.sessions.call_tree import CallTree


@dataclass
class _Aside:
    messages: list[Message]
    said: list[Message]
    """The user's part of them."""
    behind: list[Message] | None = None
    """The harness's messages before them. Without these, they go at the end of the next request."""
    reply: int | None = None
    """The call whose reply the harness got next."""


class InjectedMessages:
    def __init__(self, tree: CallTree) -> None:
        self._tree = tree
        self._asides: list[_Aside] = []

    def add(self, said: Message, held: Sequence[Message] = ()) -> None:
        """`held` comes before it: a reply that the harness was not given."""
        self._asides.append(_Aside([*held, said], [said]))

    def withdraw(self) -> None:
        """The last, which no call has seen."""
        self._asides.pop()

    def restart(self, conversation: list[Message], said: Message) -> None:
        """For a harness that starts anew, and sends only what preceded the first reply."""
        first = next(index for index, message in enumerate(conversation) if message.role == "assistant")
        earlier = [message for aside in self._asides for message in aside.said]
        self._asides = [_Aside([*conversation[first:], said], [*earlier, said])]

    def answered(self, messages: list[Message], call: int) -> None:
        for aside in self._asides:
            if aside.behind == messages:
                aside.reply = call

    def weave(self, messages: list[Message], *, main: bool) -> list[Message]:
        """Where the main agent's history has lost an aside's place, as by compaction, the user's words are repeated."""
        placed = []
        for aside in self._asides:
            place = self._place(aside, messages)
            if place is None and main:
                aside.messages = aside.messages if aside.behind is None else aside.said
                aside.behind, aside.reply, place = messages, None, len(messages)
            if place is not None:
                placed.append((place, aside.messages))
        woven = list(messages)
        for place, inserted in reversed(sorted(placed, key=lambda item: item[0])):  # noqa: C413
            woven[place:place] = inserted
        return woven

    def _place(self, aside: _Aside, messages: list[Message]) -> int | None:
        if aside.behind is not None and messages[: len(aside.behind)] == aside.behind:
            return len(aside.behind)
        if aside.reply is None:
            return None
        return next((index for index, each in enumerate(messages) if self._tree.may_echo(each, aside.reply)), None)
