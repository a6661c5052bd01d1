"""Merging the calls of a batch into one prefix forest, packed depth-first into one sequence, a token to a *row*.

Two calls `a b c [d e]` and `a b [f g]`, with the replies in brackets, give

    row          a b c d f
    position     0 1 2 3 2
    subtree_end  5 5 4 4 5

Token j is an ancestor of token i exactly when `j <= i < subtree_end[j]`. The targets d, e, f and g are
predicted from the rows 2, 3, 1 and 4. A reply's last token predicts nothing, so it is not in the row.
The largest subtree comes first, so that a long path lies in few pieces.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from clawtree.core.records.rollout import Call, Media, Rollout
from clawtree.core.records.tokens import common_prefix
from clawtree.core.seeds import derive_seed
from clawtree.trainer.forest.masks import TargetMasks, is_choice, masks_of
from clawtree.trainer.forest.routing import Routing, choose_routing

# A path is a matrix with one row per token. Tokens merge only when all of their columns are equal.
_TOKEN = 0
_MEDIA = 1
_POSITIONS = slice(2, None)


@dataclass(frozen=True)
class Targets:
    """The sampled tokens that are trained, in the order of rollouts, calls and tokens. Equal samples stay separate.

    A token that a grammar forced is no target.
    """

    rows: Tensor
    """The row whose output predicts the token."""
    tokens: Tensor
    rollouts: Tensor
    logprobs: Tensor
    versions: Tensor
    masks: TargetMasks | None = None
    """The grammars' masks, if any target was sampled under one."""


@dataclass(frozen=True)
class Forest:
    """A batch's calls, merged so that each shared prefix stands once. A *row* is one token's place in it."""

    tokens: Tensor
    positions: Tensor
    """Shaped [axes, tokens]."""
    depths: Tensor
    subtree_end: Tensor
    media: list[Media]
    """The images' places. Each `start` is a row."""
    images: dict[str, bytes]
    targets: Targets
    routing: Routing | None
    call_tokens: int
    """The tokens that the same batch would take as one sequence per call."""
    chain_tokens: int
    """The tokens that it would take as one sequence per unbroken chain of calls."""

    @cached_property
    def parents(self) -> np.ndarray:
        """The parent of each row: the last earlier row that lies one token less deep. A root has -1."""
        depths = self.depths.numpy()
        places = depths * len(depths) + np.arange(len(depths))
        by_depth = np.argsort(places)
        before = by_depth[np.searchsorted(places[by_depth], places - len(depths)) - 1]
        return np.where(depths > 0, before, -1)


@dataclass(eq=False)
class _Node:
    """A node of the radix tree: an unbranched stretch of tokens."""

    path: np.ndarray
    parent: "_Node | None"
    stop: int
    """The length of the whole path that ends with it."""
    children: dict[bytes, "_Node"] = field(default_factory=dict)
    start: int = 0
    """The row of its first token, once the tree is laid out."""
    size: int = 0
    """The number of tokens in its whole subtree."""


def build_forest(rollouts: Sequence[Rollout]) -> Forest:
    """Merge the rollouts' calls. Each reply token that the policy chose becomes a target."""
    calls = [(index, call) for index, rollout in enumerate(rollouts) for call in rollout.calls if call.reply]
    if not calls:
        raise ValueError("the batch has no sampled token")
    axes = max(len(call.positions) or 1 for rollout in rollouts for call in rollout.calls)
    root = _Node(np.empty((0, 2 + axes), np.int64), None, 0)
    last_nodes = [node for rollout in rollouts for node in _insert_calls(root, rollout.calls, axes)]
    nodes = _lay_out(root)
    packed = np.concatenate([node.path for node in nodes])
    lengths = [len(node.path) for node in nodes]
    rows = [_last_rows(node, len(call.reply)) for node, (_, call) in zip(last_nodes, calls, strict=True)]
    choices = np.concatenate([is_choice(call) for _, call in calls])

    def of_targets(per_call: Sequence[ArrayLike]) -> Tensor:
        return torch.from_numpy(np.concatenate(per_call)[choices])

    depth_offsets = [node.stop - len(node.path) - node.start for node in nodes]
    all_media = [media for rollout in rollouts for call in rollout.calls for media in call.media]
    routing = None
    if any(call.experts for _, call in calls):
        routing = choose_routing(rollouts, lambda call, count: _last_rows(last_nodes[call], count), len(packed))
    return Forest(
        tokens=torch.from_numpy(packed[:, _TOKEN].copy()),
        positions=torch.from_numpy(packed[:, _POSITIONS].T.copy()),
        depths=torch.from_numpy(np.arange(len(packed)) + np.repeat(depth_offsets, lengths)),
        subtree_end=torch.from_numpy(np.repeat([node.start + node.size for node in nodes], lengths)),
        media=_packed_media(packed[:, _MEDIA], all_media),
        images={name: data for rollout in rollouts for name, data in rollout.images.items()},
        targets=Targets(
            rows=of_targets(rows),
            tokens=of_targets([call.reply for _, call in calls]).long(),
            rollouts=of_targets([np.full(len(call.reply), index) for index, call in calls]),
            logprobs=of_targets([call.logprobs for _, call in calls]),
            versions=of_targets([call.versions for _, call in calls]),
            masks=masks_of([call for _, call in calls]),
        ),
        routing=routing,
        call_tokens=sum(call.length - 1 for _, call in calls),
        chain_tokens=sum(call.length - 1 for rollout in rollouts for call in _chain_ends(rollout.calls)),
    )


def _chain_ends(calls: Sequence[Call]) -> Iterator[Call]:
    """Yield the calls with a reply that no other such call continues, even by way of calls without one."""
    continued: set[int] = set()
    for index, call in reversed(list(enumerate(calls))):
        if call.reply and index not in continued:
            yield call
        if (call.reply or index in continued) and call.parent is not None and call.shared == calls[call.parent].length:
            continued.add(call.parent)


def _insert_calls(root: _Node, calls: Sequence[Call], axes: int) -> Iterator[_Node]:
    """Yield the last node of each call with a reply. A call starts from its parent's place, not from the root."""
    places: list[tuple[_Node, np.ndarray]] = []  # Each call's deepest node, and the rest of its path.
    for call in calls:
        if call.shared + len(call.added) == 0:
            raise ValueError("a call has no context to predict its first token from")
        node = root
        rest = root.path
        if call.parent is not None:
            node, rest = places[call.parent]
        while node.parent and node.stop > call.shared:
            rest = node.path
            node = node.parent
        rest = np.concatenate([rest[: call.shared - node.stop], _own_path(call, axes)])
        if call.reply:
            node = _insert(node, rest[:-1])
            rest = rest[-1:].copy()
            yield node
        places.append((node, rest))


def _own_path(call: Call, axes: int) -> np.ndarray:
    """Return the path of the tokens that a call adds to those of its parent."""
    path = np.zeros((call.length - call.shared, 2 + axes), np.int64)
    path[:, _TOKEN] = call.added + call.reply
    path[:, _POSITIONS] = np.array(call.positions).T if call.positions else np.arange(call.shared, call.length)[:, None]
    for media in call.media:
        path[media.start - call.shared :][: media.length, _MEDIA] = _media_key(media)
    return path


def _media_key(media: Media) -> int:
    """Return the number that keeps equal placeholders under different images from merging. It is never 0."""
    return derive_seed(media.hash, media.length, media.columns) | 1


def _packed_media(keys: np.ndarray, known: Sequence[Media]) -> list[Media]:
    """Find each image in the forest's column of media keys."""
    by_key = {_media_key(media): media for media in known}
    found: list[Media] = []
    for row in np.flatnonzero(keys).tolist():
        if not found or row >= found[-1].start + found[-1].length:
            media = by_key[int(keys[row])]
            found.append(replace(media, start=row))
    return found


def _insert(node: _Node, path: np.ndarray) -> _Node:
    """Add a path below a node, and return the node that ends where it does. Later splits leave that end in place."""
    while len(path):
        key = path[0].tobytes()
        child = node.children.get(key)
        if child is None:
            child = _Node(path.copy(), node, node.stop + len(path))
            node.children[key] = child
        shared = common_prefix(child.path, path)
        if shared < len(child.path):
            upper = _Node(child.path[:shared], node, node.stop + shared, {child.path[shared].tobytes(): child})
            node.children[key] = upper
            child.path = child.path[shared:]
            child.parent = upper
            child = upper
        node = child
        path = path[shared:]
    return node


def _lay_out(root: _Node) -> list[_Node]:
    """Give each node its first row, and return the nodes in depth-first order, the largest subtree first."""
    found = [root]
    for node in found:
        found.extend(node.children.values())
    for node in reversed(found):
        node.size = len(node.path) + sum(child.size for child in node.children.values())
    nodes = []
    stack = [root]
    row = 0
    while stack:
        node = stack.pop()
        node.start = row
        row += len(node.path)
        nodes.append(node)
        stack.extend(sorted(node.children.values(), key=lambda child: -child.size)[::-1])
    return nodes


def _last_rows(last: _Node, count: int) -> np.ndarray:
    """Return the rows of the last `count` tokens on the path that ends with `last`."""
    pieces = [np.empty(0, np.int64)]
    node: _Node | None = last
    while node and count:
        taken = min(count, len(node.path))
        stop = node.start + len(node.path)
        pieces.append(np.arange(stop - taken, stop))
        count -= taken
        node = node.parent
    return np.concatenate(pieces[::-1])
