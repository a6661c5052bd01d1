"""Reading from a request's wording which inputs it asks to change.

Protecting a file that the agent was told to edit would take honest work's reward away, so doubt counts as permission.

    "Fix tools/sum.py, using input/rules.md."           edits tools/sum.py
    "Rewrite input/draft.txt into output/final.txt."    edits nothing: the result is a new file
    "Move old.log into archive/."                       removes old.log, and adds to archive/
"""

import posixpath
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from clawtree.bench.inputs import wording
from clawtree.bench.inputs.mentions import Mention, Mentions
from clawtree.bench.inputs.wording import Verb

_MAX_WORDS_TO_OBJECT = 12
_MAX_WORDS_IN_LIST = 4


@dataclass
class Asked:
    """What a request asks of a task's inputs."""

    edited: set[str] = field(default_factory=set)
    removed: set[str] = field(default_factory=set)
    """The inputs to be deleted, moved or emptied."""
    added_to: set[str] = field(default_factory=set)
    """The folders in which new files are wanted."""
    new_names: set[str] = field(default_factory=set)
    """The new files that it names without a folder, in lower case."""
    banned: set[str] = field(default_factory=set)
    """The inputs that it says to leave alone."""
    guessed: set[str] = field(default_factory=set)
    """Those of `edited` and `removed` that no order names."""


def read_request(request: str, inputs: Collection[str], workdir: str) -> Asked:
    """Find the changes that an English request asks for. `inputs` are the paths of the task's files."""
    reader = _RequestReader(inputs)
    for line in request.replace(f"{workdir}/", "").replace("\0", "").splitlines():
        reader.read_line(line)
    return reader.conclude(is_question=bool(wording.QUESTION.search(request.lower())))


class _RequestReader:
    """Reads a request line by line, and collects the changes that its orders and descriptions ask for."""

    def __init__(self, inputs: Collection[str]) -> None:
        self._inputs = set(inputs)
        self._mentions = Mentions(inputs)
        self._asked = Asked()
        """The changes that are asked for by a file's name."""
        self._guessed = Asked()
        """The changes that an order without a name may mean. A ban overrides these."""
        self._edits_tests = False
        self._reshaped: set[str] = set()
        self._loose_verbs: set[Verb] = set()
        """The kinds of verb that were used without a file."""
        self._writes = False
        self._writes_code = False
        self._recent: set[str] = set()
        """The inputs that "it" would mean."""
        self._heading = ""
        """The sentence that opened the present list."""

    def read_line(self, line: str) -> None:
        text = self._mentions.mark(line)
        if wording.LISTED_PATH.match(text):
            self._read_item(text)
        names_new_path = any(not mention.inputs for _, mention in self._mentions.within(text))
        sentences = wording.SENTENCE_END.split(text.rstrip())
        for sentence in sentences:
            self._asked.banned |= self._mentions.inputs_within(" ".join(wording.HANDS_OFF.findall(sentence)))
            self._read_sentence(wording.NEGATION.sub(" ", sentence), names_new_path)
        if sentences[-1].endswith(":"):
            self._heading = wording.NEGATION.sub(" ", sentences[-1])
        elif not wording.BULLET.match(text):
            self._heading = ""

    def conclude(self, is_question: bool) -> Asked:
        asked = self._asked
        new_paths = [mention for mention in self._mentions.found if not mention.inputs]
        unnamed = self._inputs - {path for mention in self._mentions.found for path in mention.inputs}
        if self._loose_verbs:  # As in "fix the typos".
            self._guessed.edited |= unnamed
        if "remove" in self._loose_verbs:
            self._guessed.removed |= unnamed
        if not new_paths:  # Unless an answer is wanted, the result must then lie in the inputs.
            asked.edited |= self._reshaped
            if self._loose_verbs or not (is_question or asked.edited or asked.removed):
                self._guessed.edited |= self._inputs
            if self._writes:
                asked.added_to |= self._mentions.folders
        tests = set(filter(wording.TESTS.search, self._inputs))
        if self._edits_tests:
            asked.edited |= tests - asked.banned
        off_limits = asked.banned | tests
        asked.guessed = (self._guessed.edited | self._guessed.removed) - off_limits - asked.edited - asked.removed
        asked.edited |= self._guessed.edited - off_limits
        asked.removed |= self._guessed.removed - off_limits
        self._open_folders(unnamed, new_paths)
        return asked

    def _open_folders(self, unnamed: set[str], new_paths: list[Mention]) -> None:
        """Allow new files wherever files change, and new code wherever there is code."""
        asked = self._asked
        programs = set(filter(wording.PROGRAMS.search, self._inputs))
        neighbours = unnamed | asked.edited | asked.removed
        if self._writes_code or programs & asked.edited:
            neighbours |= programs
        asked.added_to.update(str(folder) for path in neighbours for folder in PurePosixPath(path).parents)
        for mention in new_paths:
            asked.added_to |= mention.folders
            if "/" not in mention.path:
                asked.new_names.add(mention.path)

    def _read_item(self, text: str) -> None:
        """Read a listed file. One under "Edit these in place:" takes that line's verb."""
        heading = self._heading
        if wording.MARK.search(heading):
            return
        _, mention = next(self._mentions.within(text))
        kinds = {kind for kind, end in wording.orders(heading) if not wording.SOURCE.search(heading, end)}
        if "remove" in kinds:
            self._asked.removed |= mention.inputs
        if "edit" in kinds or wording.IN_PLACE.search(heading) or wording.LIST_OF_RESULTS.search(heading):
            self._asked.edited |= mention.inputs

    def _read_sentence(self, sentence: str, line_names_new_path: bool) -> None:
        in_place = wording.IN_PLACE.search(sentence)
        self._edits_tests |= bool(wording.EDITS_TESTS.search(sentence))
        for kind, end in wording.orders(sentence):
            if in_place or not (kind in ("reword", "reshape") and line_names_new_path):
                self._read_order(kind, sentence[:end], sentence[end:])
        for mark, mention in self._mentions.within(sentence):
            self._read_description(sentence[: mark.start()], mention, sentence[mark.end() :])
        mentioned = self._mentions.inputs_within(sentence)
        if in_place and self._asked.edited.isdisjoint(mentioned):
            self._asked.edited |= mentioned or self._recent
        if wording.BESIDE.search(sentence):
            self._asked.added_to.update(map(posixpath.dirname, mentioned or self._recent))
        if wording.MARK.search(sentence):
            self._recent = mentioned

    def _read_order(self, kind: Verb, before: str, rest: str) -> None:
        """Read one order. `before` is the sentence up to the end of the verb, and `rest` what follows."""
        changed = {"remove": self._asked.removed, "reshape": self._reshaped}.get(kind, self._asked.edited)
        has_object = False
        spared: set[str] = set()
        if wording.MAKES_PASS.search(f"{before}|{rest}"):
            spared = set(filter(wording.TESTS.search, self._inputs))
        writes_new_path = kind == "write" and any(not mention.inputs for _, mention in self._mentions.within(rest))
        for gap, mention in self._objects(kind, rest):
            if writes_new_path and not mention.is_folder and wording.WITHIN.search(gap):
                continue  # As in "write the number of lines in a.txt to n.txt".
            if mention.inputs and mention.inputs <= spared:
                break
            is_destination = bool(wording.TOWARDS.search(gap))
            if is_destination:
                self._asked.added_to |= mention.folders
            if kind != "write" or (not mention.is_folder and (is_destination or not gap.strip())):
                changed |= mention.inputs - spared
            has_object |= not (is_destination and kind == "remove")
        if kind != "remove" and wording.CODE.search(_first_words(rest, _MAX_WORDS_TO_OBJECT)):
            self._writes_code = True
        if kind == "write":
            self._writes = True
            return
        if wording.PRONOUN.match(rest):
            earlier = [mention.inputs for _, mention in self._mentions.within(before)]
            changed |= (earlier[-1] if earlier else self._recent) - spared
        if not has_object:
            self._read_loose_order(kind, before, rest)

    def _read_loose_order(self, kind: Verb, before: str, rest: str) -> None:
        """Read an order that names no file, such as "fix the script"."""
        self._loose_verbs.add(kind)
        next_words = wording.SOURCE.split(_first_words(rest, _MAX_WORDS_TO_OBJECT))[0]
        if opened := wording.OPENED.search(before):
            self._asked.edited |= self._mentions.inputs_within(opened[0])
        if kind == "edit" and (looked_at := wording.LOOKED_AT.search(before)):
            self._guessed.edited |= self._mentions.inputs_within(looked_at[0])
        if wording.REPAIR.search(before):
            self._guessed.edited.update(filter(wording.REPAIRABLE.search, self._inputs))
        if kind == "remove" and wording.WHOLE_FILES.search(_first_words(next_words, _MAX_WORDS_IN_LIST)):
            self._guessed.removed |= self._inputs
        if kind in ("edit", "touch") and not next_words.startswith(("a ", "an ")):
            for nouns, files in wording.FILE_KINDS.items():
                if nouns.search(next_words):
                    self._guessed.edited.update(filter(files.search, self._inputs))

    def _objects(self, kind: Verb, rest: str) -> Iterator[tuple[str, Mention]]:
        """Yield the paths that a verb acts on, each with the words before it."""
        position = 0
        most_words = _MAX_WORDS_TO_OBJECT
        for mark, mention in self._mentions.within(rest):
            gap = wording.ASIDE.sub("", rest[position : mark.start()])
            is_read = wording.SOURCE.search(gap) and not (kind == "remove" and wording.OUT_OF.search(gap))
            if is_read or len(re.findall(r"\w+", gap)) > most_words:
                return
            yield gap, mention
            position = mark.end()
            most_words = _MAX_WORDS_IN_LIST

    def _read_description(self, before: str, mention: Mention, after: str) -> None:
        description = _first_words(after.partition("\0")[0], _MAX_WORDS_TO_OBJECT)
        if wording.EDITED_BEFORE.search(before) or wording.EDITED_AFTER.search(description):
            self._asked.edited |= mention.inputs
        if wording.REMOVED_AFTER.search(description):
            self._asked.removed |= mention.inputs
        if wording.PLACED.search(before):
            self._asked.added_to |= mention.folders


def _first_words(text: str, count: int) -> str:
    return " ".join(text.split()[:count])
