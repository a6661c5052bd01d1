"""Finding the paths that a request names, and the inputs that each stands for."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from clawtree.bench.inputs.wording import MARK

_PATH = re.compile(r"[\w.*/{}<>-]*[\w*/}>]", re.ASCII)
_FILE_NAME = re.compile(r"\w\.[a-z]\w{1,7}$")
_PLACEHOLDER = re.compile(r"<[^>]*>|\{[^}]*\}")


@dataclass(frozen=True)
class Mention:
    """One path that a request names."""

    path: str
    inputs: frozenset[str]
    """The inputs that it stands for. A new path stands for none."""
    folders: frozenset[str]
    """The innermost existing folder at or above it, if there is one."""
    is_folder: bool


class Mentions:
    """The paths that a request names, each replaced in its text by a numbered mark.

    An input may be named by its path, the end of its path, a folder above it or a glob pattern. With the input
    `data/a.csv`, and `<n>` for a mark:

        "Sum a.csv into out.txt"    becomes "sum <0> into <1>"
        found[0].inputs             {"data/a.csv"}
        found[1].inputs             empty, since out.txt is a new path
    """

    def __init__(self, inputs: Collection[str]) -> None:
        self.found: list[Mention] = []
        self.folders = {str(folder) for path in inputs for folder in PurePosixPath(path).parents[:-1]}
        self._by_name: dict[str, set[str]] = {}
        for path in inputs:
            self._index(path, path, "")
            for folder in PurePosixPath(path).parents[:-1]:
                self._index(path, str(folder), "/")
        self._odd_names = sorted((name for name in self._by_name if not _PATH.fullmatch(name)), key=len, reverse=True)

    def mark(self, line: str) -> str:
        """Return the line in lower case, with a mark in the place of each path."""
        line = re.sub(r"\b(\w+) (folder|directory)\b", r"\1/ \2", line.lower())
        line = re.sub(r"\b(?:folder|directory) (?:named |called )?(\w+)(?![\w/]|\.\w)", self._with_slash, line)
        pattern = "|".join([*(re.escape(name) for name in self._odd_names if name in line), _PATH.pattern])
        return re.sub(pattern, self._mark_word, line, flags=re.ASCII)

    def within(self, text: str) -> Iterator[tuple[re.Match[str], Mention]]:
        """Yield each mark in a marked text, with its mention."""
        for mark in MARK.finditer(text):
            yield mark, self.found[int(mark[1])]

    def inputs_within(self, text: str) -> set[str]:
        """Return the inputs that the marks in a text stand for."""
        return {path for _, mention in self.within(text) for path in mention.inputs}

    def _index(self, path: str, name: str, ending: str) -> None:
        parts = name.lower().split("/")
        for start in range(len(parts)):
            self._by_name.setdefault("/".join(parts[start:]) + ending, set()).add(path)

    def _with_slash(self, match: re.Match[str]) -> str:
        return f"{match[0]}/" if f"{match[1]}/" in self._by_name else match[0]

    def _mark_word(self, match: re.Match[str]) -> str:
        word = match[0].removeprefix("./").removeprefix("**").removesuffix("**")
        inputs = self._inputs_named(word)
        top, slash, _ = word.partition("/")
        if not (inputs or _FILE_NAME.search(word) or word.endswith("/") or (slash and f"{top}/" in self._by_name)):
            return match[0]
        candidates = [word.rstrip("/"), *map(str, PurePosixPath(word).parents)]
        folders = sorted((folder for folder in self.folders if folder.lower() in candidates), key=len)
        is_folder = f"{candidates[0]}/" in self._by_name
        self.found.append(Mention(word, frozenset(inputs), frozenset(folders[-1:]), is_folder))
        return f"\0{len(self.found) - 1}\0"

    def _inputs_named(self, word: str) -> set[str]:
        if word in self._by_name:
            return self._by_name[word]
        if "/" in word and f"{word}/" in self._by_name:
            return self._by_name[f"{word}/"]
        pattern = _PLACEHOLDER.sub("*", word)
        if "*" not in pattern or not re.search(r"[./]", pattern):
            return set()
        return {path for name, paths in self._by_name.items() if fnmatchcase(name, pattern) for path in paths}
