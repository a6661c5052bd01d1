"""Symbolic links that would pass the checker's own files off as the agent's work."""

import errno
import os

from .facts import FOLDER, Facts, is_within

MAX_HOPS = 40
"""The most links that the kernel follows in one path."""
_HARMLESS = ("/dev", "/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_PER_PROCESS = ("/proc/", "/dev/")
"""The folders whose content depends on who looks, and when."""
_NO_LINK = (errno.EINVAL, errno.ENOENT, errno.ENOTDIR, errno.EACCES)


class Links:
    """The links of one root, each read once."""

    def __init__(self, facts: Facts, scratch: "list[str]") -> None:
        """`scratch` are the folders that start empty, so that a link could reach only what the checker puts there."""
        self._facts = facts
        self._scratch = scratch
        words = (word.strip("`'\"(),.:;").rstrip("/") for word in facts.prompt.split())
        self._named = {word for word in words if word.startswith("/")}
        self._reads_links = facts.looks_for("link", "realpath", "resolve", "-L ", "-h ")
        self._targets: dict[str, str] = {}

    def is_unsafe(self, link: str) -> bool:
        """Whether a link could lead the checker to its own files, its output, or its own process."""
        facts = self._facts
        steps = self.steps(link)
        if any((step + "/").startswith((facts.checker + "/", FOLDER + "/")) for step in steps):
            return True
        end = steps[-1]
        if not is_within(link, facts.workspace):  # The image has links to /proc and /tmp of its own.
            return any(is_within(end, folder) for folder in facts.writable)
        target = self._target(link)
        if facts.given_links.get(link) == target or (self._reads_links and self._is_asked_for(target)):
            return False
        if any(step not in _HARMLESS and (step + "/").startswith(_PER_PROCESS) for step in steps):
            return True
        if is_within(end, facts.workspace):
            return False
        private = [*self._scratch, facts.checker, FOLDER, "/dev/shm"]
        return any(is_within(end, folder) or is_within(folder, end) for folder in private)

    def steps(self, link: str) -> "list[str]":
        """Return the paths that the kernel passes along a link. The last is its end, or in a loop the link itself."""
        here, name = os.path.split(link)
        names = [name]
        steps = []
        hops = 0
        while names:
            name = names.pop()
            step = os.path.dirname(here) if name == ".." else os.path.join(here, name)
            steps.append(step)
            target = self._target(step)
            if not target:
                here = step
                continue
            hops += 1
            if hops > MAX_HOPS:
                return [*steps, link]
            names += [name for name in reversed(target.split("/")) if name not in ("", ".")]
            if target.startswith("/"):
                here = "/"
        return [*steps, here]

    def _is_asked_for(self, target: str) -> bool:
        """Whether the prompt names this path or its folder, as in "link the log to /dev/stdout"."""
        path = target.rstrip("/")
        folder = os.path.dirname(path)
        return path in self._named or (folder in self._named and folder.count("/") > 1 and not path.endswith("/.."))

    def _target(self, path: str) -> str:
        """Return a link's target, and for anything else the empty string."""
        if path not in self._targets:
            try:
                self._targets[path] = os.readlink(path)
            except OSError as error:
                too_long_a_name = len(os.fsencode(os.path.basename(path))) > 255
                if error.errno not in _NO_LINK and not too_long_a_name and not is_within(path, "/proc"):
                    raise
                self._targets[path] = ""
        return self._targets[path]
