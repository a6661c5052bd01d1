"""The random choices of one task. All come from `random()`, the only method that Python promises not to change."""

from __future__ import annotations

import random
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, timedelta
from typing import Any, TypeVar

T = TypeVar("T")

_FIRST = """
    Ada Bruno Carmen Dev Elif Farid Greta Hugo Imani Jonas Keiko Lars Mei Nadia Omar Priya Quinn Rosa Sven Tariq Uma
    Viktor Wren Ximena Yusuf Zola Anouk Bilal Chloe Dmitri Esme Felix Gita Hana Ivo Jade Kofi Lena Mateo Noor
"""
_LAST = """
    Abara Belmont Castell Dunmore Eklund Farrow Galvin Hartley Ishida Jessop Kovar Lindqvist Moreau Nakai Okoro Pardo
    Quill Rahimi Soto Thorne Ueda Varga Whitlock Xiong Yilmaz Zeller Ashby Brandt Corwin Delacroix
"""
_WORDS = """
    alder amber aspen basalt birch bramble cedar cinder clover cobalt coral delta dune ember fern fjord flint garnet
    glacier harbor hazel heron indigo iris jasper juniper kelp kestrel lagoon larch lotus lumen maple marlin mesa nectar
    nimbus onyx opal osprey pebble pine quartz raven reef saffron sage sierra slate spruce summit tundra umber willow
"""
FIRST, LAST, WORDS = _FIRST.split(), _LAST.split(), _WORDS.split()


class Redraw(Exception):
    """The data has a tie, lacks a trap, or needs too long a search."""


def redraw_unless(condition: object) -> None:
    if not condition:
        raise Redraw


class Draw:
    def __init__(self, seed: int, level: int) -> None:
        self._random = random.Random(seed).random
        self.level = level
        self.options: Mapping[str, Any] = {}
        self.rules: Mapping[str, bool] = {}
        """Every rule of the family, and whether this task states it."""

    def __getitem__(self, option: str) -> Any:
        return self.options[option]

    def has(self, rule: str) -> bool:
        return self.rules[rule]

    def by_level(self, easy: T, medium: T, hard: T) -> T:
        return (easy, medium, hard)[self.level - 1]

    def between(self, low: int, high: int) -> int:
        return low + int(self._random() * (high - low + 1))

    def chance(self, probability: float) -> bool:
        return self._random() < probability

    def trap(self, rule: str, probability: float = 0.3) -> bool:
        """Whether to plant an instance of the rule here."""
        return self.rules[rule] and self.chance(probability)

    def pick(self, items: Sequence[T]) -> T:
        return items[self.between(0, len(items) - 1)]

    def shuffled(self, items: Iterable[T]) -> list[T]:
        return sorted(items, key=lambda _: self._random())

    def some(self, items: Iterable[T], count: int) -> list[T]:
        return self.shuffled(items)[:count]

    def cases(self, count: int, names: str) -> list[str]:
        """Each name about equally often, except those of rules that this task does not state."""
        allowed = [name for name in names.split() if self.rules.get(name, True)]
        return self.shuffled(allowed[index % len(allowed)] for index in range(count))

    def ids(self, prefix: str, count: int) -> list[str]:
        """In ascending order."""
        start = self.between(1000, 7000)
        return [f"{prefix}{start + 3 * index + self.between(0, 2)}" for index in range(count)]

    def words(self, count: int) -> list[str]:
        return self.some(WORDS, count)

    def people(self, count: int) -> list[str]:
        """No two share a first name."""
        return [f"{first} {self.pick(LAST)}" for first in self.some(FIRST, count)]

    def monday(self) -> str:
        return str(date(2024, 1, 1) + timedelta(weeks=self.between(0, 150)))

    def sloppy(self, rule: str, text: str) -> str:
        """Now and then, the text in another letter case or with stray spaces."""
        return self.pick([text.upper(), text.swapcase(), f" {text}", f"{text} "]) if self.trap(rule) else text
