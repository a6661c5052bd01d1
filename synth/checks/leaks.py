"""Finding a solution's results in what the agent is given."""

import posixpath
import re
from collections.abc import Awaitable, Callable, Iterable

from clawtree.core.records.rollout import Changes
from clawtree.core.sandboxing import File, Files

MAX_PROBES = 4
_WORD = re.compile(r"\d+(?:\.\d+)?|[^\W\d_]+")


async def find_leak(
    request: str, files: Files, solved: Changes, solve_without: Callable[[str], Awaitable[Changes]]
) -> str:
    """Say from where more than half of what the solution writes can be copied. Return "" if there is no such leak.

    A file that contains a result may be the data from which it is rightly drawn. So the solution is run without that
    file, which leaks only if the result stays the same.
    """
    outputs = _words_of(solved.written)
    inputs = _words_of(files)
    prompt = _words(request)
    sources: dict[str, str] = {}
    probes: dict[str, Changes] = {}
    for path, result in outputs.items():
        if not _is_telling(result):
            continue
        if result in prompt or _figures_stand_in(prompt, result, inputs.values()):
            sources[path] = "the prompt"
        for name, given in inputs.items():
            if path in sources or result not in given or name in solved.removed or name in solved.written:
                continue
            if _is_copy(files[name], solved.written[path]) and posixpath.basename(name) != posixpath.basename(path):
                sources[path] = name
            elif name in probes or len(probes) < MAX_PROBES:
                probes[name] = probes.get(name) or await solve_without(name)
                if probes[name].written.get(path) == solved.written[path]:
                    sources[path] = name
    if 2 * sum(len(outputs[path]) for path in sources) <= sum(map(len, outputs.values())):
        return ""
    return "; ".join(f"the content of {path} stands in {source}" for path, source in sources.items())


def _is_copy(given: File | None, result: File | None) -> bool:
    """Return whether the result is the given file. The same words in another layout are a conversion, which is work."""
    return bool(given and result and given.data.strip() == result.data.strip())


def _figures_stand_in(prompt: str, result: str, inputs: Iterable[str]) -> bool:
    """Return whether the prompt holds the figures of a result that is mostly computed numbers."""
    words = result.split()
    figures = [f" {word} " for word in words if word[0].isdigit()]
    if 3 * len(figures) < len(words) or not all(figure in prompt for figure in figures):
        return False
    given = "".join(inputs)
    return any(_is_telling(figure) and figure not in given for figure in figures)


def _is_telling(words: str) -> bool:
    """Return whether finding these words means anything. A word or a small number turns up anywhere by chance."""
    return len(words.split()) >= 3 or sum(map(str.isdigit, words)) >= 4


def _words_of(files: Files) -> dict[str, str]:
    return {path: _words(file.data.decode(errors="replace")) for path, file in files.items() if file and not file.link}


def _words(text: str) -> str:
    """Normalise text to its words, with no layout, letter case or trailing zeros, and a space on both sides of each."""
    words = (word.rstrip("0").rstrip(".") if "." in word else word for word in _WORD.findall(text.casefold()))
    return f" {' '.join(words)} "
