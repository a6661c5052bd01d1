"""Finding the inputs that a request may want changed, although it gives no plain order.

The verbs for changing a file cannot be listed, but those for reading one nearly can. So an input is in doubt when the
request says something of it that is neither reading nor description.

    "Alphabetize names.txt, and put their number in n.txt."    names.txt is in doubt
    "Count the lines of names.txt, and put that in n.txt."     names.txt is only read
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

from clawtree.bench.inputs import wording
from clawtree.bench.inputs.mentions import Mention, Mentions


@dataclass(frozen=True)
class Doubt:
    """The inputs that a request may or may not want changed."""

    inputs: frozenset[str] = frozenset()
    """The inputs that may be edited as long as they keep their substance."""
    tests: frozenset[str] = frozenset()
    """The tests that may be edited as long as they keep their assertions."""


def find_doubt(request: str, inputs: Collection[str], workdir: str) -> Doubt:
    """Find the inputs that an English request leaves in doubt. `inputs` are the paths of the task's files.

    An input is never in doubt if it is listed as material, or its path matches `wording.FOR_READING`.
    """
    reader = _DoubtReader(inputs)
    for line in request.replace(f"{workdir}/", "").replace("\0", "").splitlines():
        reader.read_line(line)
    return reader.conclude()


class _DoubtReader:
    """Reads a request line by line. A "wish" is a clause that neither reads, writes nor describes."""

    def __init__(self, inputs: Collection[str]) -> None:
        self._inputs = set(inputs)
        self._mentions = Mentions(inputs)
        self._doubted: set[str] = set()
        self._referred_to: set[str] = set()
        """The inputs that a wish such as "drop them" may mean."""
        self._read: set[str] = set()
        """The inputs that are read. A wish may still refer to them."""
        self._sources: set[str] = set()
        """The inputs that are listed as material, consulted, or whose result is saved elsewhere."""
        self._is_first_line = True
        self._wants_something = False
        """Whether the opening line has a wish that names no file."""
        self._touches_tests = False

    def read_line(self, line: str) -> None:
        text = self._mentions.mark(line)
        self._touches_tests |= bool(wording.TOUCHES_TESTS.search(wording.NEGATION.sub(" ", text)))
        if wording.LISTED_MATERIAL.match(text):
            self._sources |= self._mentions.inputs_within(text)
            return
        recent: set[str] = set()
        for sentence in wording.SENTENCE_END.split(text.strip()):
            for mark, mention in self._mentions.within(sentence):
                self._read_mention(sentence[: mark.start()], mention, sentence[mark.end() :])
            for clause in wording.CLAUSE_END.split(sentence):
                recent = self._mentions.inputs_within(clause) or recent
                self._read_clause(clause, recent)
        self._is_first_line &= not text.strip()

    def conclude(self) -> Doubt:
        doubted = ((self._doubted - self._read) | self._referred_to) - self._sources
        if self._wants_something and not any(mention.inputs for mention in self._mentions.found):
            doubted = self._inputs
        tests = set(filter(wording.TESTS.search, self._inputs))
        ordinary = {path for path in doubted - tests if not wording.FOR_READING.search(path)}
        if not self._touches_tests:
            return Doubt(frozenset(ordinary))
        return Doubt(frozenset(ordinary), frozenset(filter(wording.PROGRAMS.search, tests)))

    def _read_mention(self, before: str, mention: Mention, after: str) -> None:
        if wording.CONSULTED.search(before):
            self._sources |= mention.inputs
        elif wording.READS_OR_WRITES.search(before) or self._names_new_path(wording.CLAUSE_END.split(after)[0]):
            self._read |= mention.inputs
        elif not _describes(f"{before}\0 {after}"):
            self._doubted |= mention.inputs

    def _read_clause(self, clause: str, recent: set[str]) -> None:
        """Read one clause. `recent` are the inputs that its line named last."""
        if self._names_new_path(clause):
            if wording.RESULT.search(clause):
                self._sources |= recent
        elif _is_wish(clause) and not wording.MARK.search(clause):
            self._wants_something |= self._is_first_line
            if wording.REFERS_BACK.search(clause):
                self._referred_to |= recent

    def _names_new_path(self, text: str) -> bool:
        return any(not mention.inputs for _, mention in self._mentions.within(text))


def _describes(text: str) -> bool:
    return bool(wording.STATEMENT.match(text)) and not wording.NEED.search(text)


def _is_wish(clause: str) -> bool:
    return bool(re.search(r"\w", clause)) and not wording.READS_OR_WRITES.search(clause) and not _describes(clause)
