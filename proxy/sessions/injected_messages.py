"""Injected messages: those that the model has seen and its harness has not, kept in their place in later requests.

In a dynamic task the simulated user speaks while the agent works. An unmodified harness cannot be told of that, so the
proxy adds the user's message M to the request, and to every later one:

    the harness sends      the model gets
    S U A0 T0              S U A0 T0 M            M is new, and goes at the end
    S U A0 T0 A1 T1        S U A0 T0 M A1 T1      M stays behind the messages that it followed
    S C A1 T1              S C M A1 T1            after compaction, M goes before the reply that it led to
    S C                    S C M                  with that reply gone too, M is repeated at the end

S is the system prompt, U the task, A a reply, T a tool result and C a summary.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from clawtree.core.records.messages import Message
from clawtree.proxy.sessions.call_tree import CallTree


@dataclass
class _Injection:
    """Messages that are inserted together, and what marks their place."""

    messages: list[Message]
    from_user: list[Message]
    """The user's part of `messages`."""
    preceding: list[Message] | None = None
    """The harness's messages before them. Without these, they go at the end of the next request."""
    reply: int | None = None
    """The call whose reply the harness got next."""


class InjectedMessages:
    """The injected messages of one rollout."""

    def __init__(self, tree: CallTree) -> None:
        self._tree = tree
        self._injections: list[_Injection] = []

    def add(self, from_user: Message, withheld: Sequence[Message] = ()) -> None:
        """Inject a message of the user's. `withheld` comes before it: a reply that the harness was not given."""
        self._injections.append(_Injection([*withheld, from_user], [from_user]))

    def withdraw(self) -> None:
        """Remove the last injection, which no call has seen."""
        self._injections.pop()

    def restart(self, conversation: list[Message], from_user: Message) -> None:
        """Inject all from the first reply on, for a harness that starts anew and sends only what preceded it."""
        first = next(index for index, message in enumerate(conversation) if message.role == "assistant")
        earlier = [message for injection in self._injections for message in injection.from_user]
        self._injections = [_Injection([*conversation[first:], from_user], [*earlier, from_user])]

    def record_reply(self, messages: list[Message], call: int) -> None:
        """Note the call that answered these messages, by whose reply an injection can be placed later."""
        for injection in self._injections:
            if injection.preceding == messages:
                injection.reply = call

    def inject(self, messages: list[Message], *, main: bool) -> list[Message]:
        """Return the messages with each injection in its place.

        Where the main agent's history has lost that place, as by compaction, the user's words are repeated at the end.
        """
        placed = []
        for injection in self._injections:
            place = self._place(injection, messages)
            if place is None and main:
                if injection.preceding is not None:
                    injection.messages = injection.from_user
                injection.preceding = messages
                injection.reply = None
                place = len(messages)
            if place is not None:
                placed.append((place, injection.messages))
        merged = list(messages)
        for place, inserted in reversed(sorted(placed, key=lambda item: item[0])):  # noqa: C413
            merged[place:place] = inserted
        return merged

    def _place(self, injection: _Injection, messages: list[Message]) -> int | None:
        """Return the index at which an injection belongs, or `None` if these messages do not show it."""
        if injection.preceding is not None and messages[: len(injection.preceding)] == injection.preceding:
            return len(injection.preceding)
        if injection.reply is None:
            return None
        return next((index for index, each in enumerate(messages) if self._tree.may_echo(each, injection.reply)), None)
