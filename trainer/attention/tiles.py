"""A pass's attention as rectangles of queries and keys, which cover exactly the pairs that are not masked.

A *run* is a stretch of rows in which each is the child of the one before. It attends to itself causally. In depth-first
order, the other rows that see its first n keys lie side by side, so they make one rectangle with no mask, and no key is
ever copied. Only the edge of a sliding window cuts through a rectangle.

Take a prompt `p p p` in an open pass, and a pass that holds `a a`, continued by both `b b` and `c`. Its runs are
`a a b b` and `c`. Each number is the tile that covers a pair:

    keys       p p p  a a b b c
    queries a  1 1 1  0
            a  1 1 1  0 0
            b  1 1 1  0 0 0
            b  1 1 1  0 0 0 0
            c  1 1 1  2 2     0

Tile 0 holds all of the pass's runs. A query's results from several tiles are merged by their log-sum-exp
(tree_attention.py), so no mask ever spans the forest.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np


@dataclass(frozen=True)
class Tile:
    """A rectangle of one pass's queries and one open pass's keys. Without `runs` or an `edge`, it has no mask."""

    queries: slice
    source: int
    """Which of the open passes holds the keys."""
    keys: slice
    runs: tuple[int, ...] = ()
    """The bounds, from 0, of runs that each see only themselves, causally."""
    edge: int | None = None
    """The diagonal of a sliding window's edge: query i sees key j when `j - i >= edge`."""


def plan_tiles(
    sources: Sequence[np.ndarray], depths: np.ndarray, ends: np.ndarray, window: int | None, block: int | None
) -> list[Tile]:
    """Return a pass's tiles, of which the first holds its runs.

    `sources` are the rows of the open passes, the last being the one that queries. With a `block`, which must not
    exceed the window, no run is longer and no other tile spans two runs.
    """
    rows = sources[-1]
    bounds = _run_bounds(rows, depths, block)
    everything = slice(0, len(rows))
    tiles = [Tile(everything, len(sources) - 1, everything, tuple(bounds))]
    for source, key_rows in enumerate(sources):
        for start, stop in pairwise(_run_bounds(key_rows, depths, block)):
            for first, last, count in _viewers(key_rows[start:stop], rows, ends):
                tile = Tile(slice(first, last), source, slice(start, start + count))
                if block is None:
                    tiles.append(tile)
                    continue
                for queries in pairwise(bounds[bounds.index(first) : bounds.index(last) + 1]):
                    lag = int(depths[rows[queries[0]]] - depths[key_rows[start]])
                    tiles += _within_window(replace(tile, queries=slice(*queries)), lag, window)
    return tiles


def _run_bounds(rows: np.ndarray, depths: np.ndarray, block: int | None) -> list[int]:
    """Return where each run of `rows` starts, and where the last ends. No run is longer than `block`."""
    breaks = np.flatnonzero((np.diff(rows) != 1) | (np.diff(depths[rows]) != 1)) + 1
    runs = pairwise([0, *breaks.tolist(), len(rows)])
    return [*(bound for start, stop in runs for bound in range(start, stop, block or len(rows))), len(rows)]


def _viewers(run: np.ndarray, rows: np.ndarray, ends: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """Yield `(first, last, count)` for each range of `rows`, outside the run, that sees just its first `count` keys."""
    reach = np.searchsorted(rows, np.append(ends[run], run[-1] + 1))
    for index in np.flatnonzero(np.diff(reach)).tolist():
        yield int(reach[index + 1]), int(reach[index]), index + 1


def _within_window(tile: Tile, lag: int, window: int | None) -> Iterator[Tile]:
    """Cut a tile down to a sliding window: the keys on the window's edge, and those that all its queries see.

    The tile's first query is `lag` deeper than its first key.
    """
    if window is None:
        yield tile
        return
    start = tile.keys.start
    stop = tile.keys.stop
    oldest_for_first_query = start + lag - window + 1
    oldest_for_last_query = oldest_for_first_query + tile.queries.stop - tile.queries.start - 1
    seen_by_first = min(max(oldest_for_first_query, start), stop)
    seen_by_all = min(max(oldest_for_last_query, start), stop)
    if seen_by_first < seen_by_all:
        yield replace(tile, keys=slice(seen_by_first, seen_by_all), edge=oldest_for_first_query - seen_by_first)
    if seen_by_all < stop:
        yield replace(tile, keys=slice(seen_by_all, stop))
