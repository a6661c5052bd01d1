"""What a rollout leaves behind: its calls as exact tokens, and its outcome."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from clawtree.core.devices import Action
from clawtree.core.records.file_changes import FileChange
from clawtree.core.records.messages import Message, Tool
from clawtree.core.records.routed_experts import NO_EXPERTS, RoutedExperts
from clawtree.core.records.token_masks import TokenMasks
from clawtree.core.records.tokens import Floats, Ints, floats, ints
from clawtree.core.sandboxing import File

Finish = Literal["stop", "length", "tool_calls"]
Phase = Literal["train", "eval", "serve"]
Label = Literal["main", "subagent", "summary", "side", "abandoned"]


@dataclass(frozen=True)
class Media:
    """An image or other input that fills `length` placeholder tokens from `start`, an index into the whole context."""

    hash: str
    start: int
    length: int
    columns: int = 0
    """The width of its grid of tokens, for a model that gives each token a row and a column."""


@dataclass(frozen=True)
class Request:
    """What a harness asked: the first `kept` messages of the request of call `base`, then `messages`."""

    base: int | None
    kept: int
    messages: list[Message]
    tools: list[Tool] | None
    """The tools offered, or `None` if they are those of `base`."""


@dataclass(frozen=True)
class Step:
    """What a GUI agent saw and did in one call."""

    screen: str
    """The screenshot's hash."""
    action: Action | None
    """The action taken, or `None` if the reply held none or the device refused it."""
    reward: float | None = None
    """The process reward, from 0 to 1."""


@dataclass(kw_only=True)
class Call:
    """One model call, as exact tokens.

    Its context is the first `shared` tokens of call `parent` (that call's context, then its reply), followed by
    `added`. So a conversation stores each token once:

        call 0: parent=None, shared=0, added=[1, 2, 3], reply=[4, 5]
        call 1: parent=0, shared=5, added=[6], reply=[7]     # Continues call 0. Its context is 1 2 3 4 5 6.
        call 2: parent=0, shared=2, added=[8], reply=[9]     # Branches off. Its context is 1 2 8.
    """

    parent: int | None = None
    shared: int = 0
    added: Ints = field(default_factory=ints)
    given: int = 0
    """How many of the last tokens of `added` begin the reply, because a hint gave them. They carry no loss."""
    reply: Ints = field(default_factory=ints)
    logprobs: Floats = field(default_factory=floats)
    """The log-probability of each reply token, under the distribution that it was drawn from."""
    versions: Ints = field(default_factory=ints)
    """The policy version that sampled each reply token."""
    masks: TokenMasks | None = None
    """The token masks of a constrained reply, which are part of that distribution."""
    finish: Finish = "stop"
    label: Label = "main"
    media: list[Media] = field(default_factory=list)
    """The images that start within `added`."""
    positions: list[Ints] = field(default_factory=list)
    """One row per rotary axis over `added` and `reply`. Empty where each token's position is its index."""
    experts: RoutedExperts = NO_EXPERTS
    """The experts that a mixture of experts chose, from the last shared token up to the one before the reply's last.
    The call's ancestors hold the earlier choices. The log does not store them."""
    messages: list[Message] = field(default_factory=list)
    """The messages that this call adds, then the reply. They are for reading: training uses the tokens."""
    prompt_tokens: int = 0
    reply_tokens: int = 0
    """The two counts are also known for an endpoint, which reveals no token ids."""
    request: Request | None = None
    """The request as the harness made it, which only `collect` and `serve` keep."""
    anchor: str = ""
    """A digest of the state in which the main agent made the call: GiGPO's anchor state. Empty if not needed."""
    workspace: str = ""
    """A digest of the workspace while the call waited for its reply, if one was taken."""
    step: Step | None = None
    """A GUI agent's screen and action. This is not a training step."""

    @property
    def length(self) -> int:
        """The number of tokens in the whole context and the reply."""
        return self.shared + len(self.added) + len(self.reply)

    @property
    def whole_reply(self) -> Ints:
        """The reply as the harness got it: what a hint gave, then what was sampled."""
        return self.added[len(self.added) - self.given :] + self.reply


def leaves(calls: Sequence[Call]) -> list[Call]:
    """Return the calls that no other call continues."""
    continued = {call.parent for call in calls if call.parent is not None and call.shared == calls[call.parent].length}
    return [call for index, call in enumerate(calls) if index not in continued]


def call_tokens(calls: Sequence[Call], index: int) -> Ints:
    """Return the whole context of a call, followed by its reply."""
    tokens = ints()
    for call in _lineage(calls, index):
        del tokens[call.shared :]
        tokens += call.added + call.reply
    return tokens


def call_media(calls: Sequence[Call], index: int) -> list[Media]:
    """Return the images in the whole context of a call."""
    media: list[Media] = []
    for call in _lineage(calls, index):
        media = [each for each in media if each.start < call.shared] + call.media
    return media


def _lineage(calls: Sequence[Call], index: int) -> list[Call]:
    """Return a call and its ancestors, the root first."""
    lineage = [calls[index]]
    while (parent := lineage[-1].parent) is not None:
        lineage.append(calls[parent])
    return lineage[::-1]


def call_request(calls: Sequence[Call], index: int) -> tuple[list[Message], list[Tool]]:
    """Return all the messages and tools of a collected call's request."""
    lineage: list[Request] = []
    base: int | None = index
    while base is not None and (request := calls[base].request):
        lineage.append(request)
        base = request.base
    messages: list[Message] = []
    tools: list[Tool] = []
    for request in reversed(lineage):
        messages[request.kept :] = request.messages
        if request.tools is not None:
            tools = request.tools
    return messages, tools


@dataclass(frozen=True)
class Changes:
    """A final workspace, as its difference from the task's files."""

    written: dict[str, File | None] = field(default_factory=dict)
    removed: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """Paths that were too large, or could not be read."""
    inputs: str = ""
    """A digest of the task's files."""


@dataclass(kw_only=True)
class Rollout:
    """One attempt at a task. It has a `score` or a `fault`, never both. A served one may have neither."""

    id: str
    task: str
    harness: str
    phase: Phase = "train"
    group: int = 0
    member: int = 0
    """The place in the group. A retry takes the place of the faulted rollout."""
    version: int = 0
    """The policy version when its group was admitted."""
    calls: list[Call] = field(default_factory=list)
    score: float | None = None
    fault: str | None = None
    """The part of the infrastructure that failed, such as `sandbox` or `engine`."""
    end: str = ""
    """Why it ended, in one word."""
    detail: str = ""
    wall_s: float = 0.0
    checks: dict[str, float] = field(default_factory=dict)
    """The checker's named results, and each rubric criterion's as `rubric/NAME`."""
    notes: str = ""
    """The judge's explanation of its score."""
    events: dict[str, int] = field(default_factory=dict)
    """The task's events that fired, in order, each with the number of the main agent's replies until then."""
    hint: float = 0.0
    """The share of a known success that it was given. Above 0, the score is not the model's own."""
    hint_source: str = ""
    """That success: `reference`, `run:ID` or `teacher:ID`."""
    replayed: int = 0
    """How many of its first calls were answered from the record of an earlier attempt."""
    mismatch: str = ""
    """Why the replay of that record ended early."""
    fork_of: str = ""
    """The rollout that `clawtree replay` forked, as `RUN_FOLDER:ID`."""
    checker_output: str = ""
    """The start and the end of what the checker printed."""
    changes: list[FileChange] | None = None
    """What the agent changed in the workspace, in short, or `None` if that is not known."""
    last_messages: list[Message] = field(default_factory=list)
    """The end of a last request that a limit refused: the results of the last reply's commands."""
    workspace: Changes | None = None
    """The final workspace. It is set only on the way to the log, which stores it apart."""
    last_screen: str = ""
    """The hash of the screenshot after a GUI agent's last action."""
    images: dict[str, bytes] = field(default_factory=dict)
    """The images by hash. They are set only on the way to the log, which stores each once."""

    def tokens(self, index: int) -> Ints:
        """Return the whole context of call `index`, followed by its reply."""
        return call_tokens(self.calls, index)


def sampled_tokens(rollout: Rollout) -> int:
    """Return the number of tokens that the model sampled in a rollout."""
    return sum(call.reply_tokens - call.given for call in rollout.calls)


def sampled_versions(rollout: Rollout) -> list[int]:
    """Return the policy versions that sampled any of a rollout's tokens, in rising order."""
    versions = np.frombuffer(b"".join(call.versions for call in rollout.calls), np.intc)
    return np.unique(versions).tolist()


Group = list[Rollout]
"""The scored rollouts of one (task, harness) pair."""


def anchor_groups(group: Group) -> list[list[tuple[int, int]]]:
    """Group the main agent's turns that began in the same state. A turn is (rollout's index, turn's index)."""
    alike = defaultdict[str, list[tuple[int, int]]](list)
    for member, rollout in enumerate(group):
        turns = [call for call in rollout.calls if call.label == "main"]
        for turn, call in enumerate(turns):
            if call.anchor:
                alike[call.anchor].append((member, turn))
    return list(alike.values())
