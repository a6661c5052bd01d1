"""Names for the apps' contents. Held-out tasks use names that training never shows."""

import random
from collections.abc import Sequence

from clawtree.bench.tasks.shell_families import Split

_GIVEN = """Ada Amir Ana Ben Carla Chen Dana Diego Elif Emma Farid Freya Gita Hana Hugo Ines Ivan Jonas José Kai Kofi
Lena Liam Mara Mei Nadia Noah Olga Omar Priya Quinn Rosa Sam Sven Tara Theo Uma Vera Yusuf Zoë"""
_FAMILY = """Abbott Bauer Castro Dubois Evans Fischer Garcia Haddad Ito Jensen Kim Larsen Müller Novak Okafor Patel
Rossi Silva Tanaka Usman Vega Walsh Yilmaz Zhang"""


def share(words: Sequence[str], split: Split) -> list[str]:
    """Return the words of a split. Every third word is held out."""
    return [word for index, word in enumerate(words) if (index % 3 == 2) == (split == "heldout")]


def people(draws: random.Random, split: Split, count: int) -> list[str]:
    names = [f"{given} {family}" for given in share(_GIVEN.split(), split) for family in share(_FAMILY.split(), split)]
    return draws.sample(names, count)
