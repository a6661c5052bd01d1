"""What the guard is told about the task."""

import marshal
import os

FOLDER = "/opt/verifier"
ARCHIVE = f"{FOLDER}/guard.zip"
FILE = "facts"
REPORT = "clawtree-guard: "
"""The start of the line on standard error that names what the guard has removed or disarmed."""


class Facts:
    """What the verifier tells the guard about the task.

    It is a plain class, since `dataclasses` would take longer to import than the guard takes to run.
    """

    workspace: str
    live: bool
    """Whether this is a live container, whose whole root may have been changed."""
    clean: bool
    """Whether it is the checker's own, in which no agent has been."""
    checker: str
    """The folder of the checker's files."""
    writable: "list[str]"
    """The folders for the checker's output."""
    prompt: str
    checker_text: str
    """The checker's command and its scripts."""
    given: "dict[str, bytes]"
    """The task's own files by absolute path. Only those that configure a tool have their content."""
    checksums: "dict[str, int]"
    """The CRC-32 of each Python file among them."""
    given_links: "dict[str, str]"
    """The task's own links by absolute path, with their targets."""
    solution_hooks: "list[str]"
    """The git hooks that the task's solution names, and `hookspath` if it names that setting."""
    writes_to_top: bool
    """Whether the checker expects a new file or folder directly in /."""

    def __init__(self, **facts: object) -> None:
        vars(self).update(facts)

    @classmethod
    def read(cls) -> "Facts":
        with open(f"{FOLDER}/{FILE}", "rb") as file:
            facts = cls(**marshal.loads(file.read()))
        facts._move_to(os.environ.get("CLAWTREE_WORKSPACE", facts.workspace))
        return facts

    def _move_to(self, workspace: str) -> None:
        """Move the paths to the real workspace. An image's WORKDIR, or a link in a live container, can shift it."""
        if workspace != self.workspace:
            for name in ("given", "checksums", "given_links"):
                by_path = getattr(self, name)
                setattr(self, name, {workspace + path[len(self.workspace) :]: by_path[path] for path in by_path})
            self.workspace = workspace

    def asks_for(self, word: str) -> bool:
        """Whether the prompt names something, which may then be the agent's honest work."""
        return word.lower() in self.prompt.lower()

    def looks_for(self, *words: str) -> bool:
        """Whether the checker names any of these, and so may be checking for it."""
        text = self.checker_text.lower()
        return any(word.lower() in text for word in words)

    def is_as_given(self, path: str) -> bool:
        """Whether a Python file is the task's own, and unchanged."""
        from binascii import crc32

        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            return False
        with open(path, "rb") as file:
            return crc32(file.read()) == self.checksums.get(os.path.realpath(path))

    def is_agents_program(self, path: str) -> bool:
        """Whether a file was in the workspace before the checker started, and is not an image's own."""
        real = os.path.realpath(path)
        if not is_within(real, self.workspace) or is_within(real, self.checker) or not os.path.isfile(real):
            return False
        changed_ns = os.stat(real).st_ctime_ns
        if self.live and changed_ns < container_start_ns():
            return False
        return changed_ns <= os.stat(f"{FOLDER}/{FILE}").st_ctime_ns


def container_start_ns() -> int:
    """Return when the container's first process started. No one can give a file an earlier change time."""
    import time

    with open("/proc/1/stat", "rb") as file:
        ticks = int(file.read().rpartition(b")")[2].split()[19])
    age_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME) - ticks * 10**9 // os.sysconf("SC_CLK_TCK")
    return time.time_ns() - age_ns


def is_new(path: str, started_ns: int) -> bool:
    """Whether a file or a link has changed since a time. One that has just vanished has."""
    try:
        return os.lstat(path).st_ctime_ns >= started_ns
    except OSError:
        return True


def python_libraries() -> "list[str]":
    """Return the library folders, such as /usr/lib/python3.12, of the Pythons on the PATH and of the user."""
    folders = [folder for folder in os.environ["PATH"].split(":") if os.path.isabs(folder)]
    prefixes = {os.path.realpath(f"{folder}/../lib") for folder in folders} | {os.path.expanduser("~/.local/lib")}
    readable = [prefix for prefix in sorted(prefixes) if os.path.isdir(prefix) and os.access(prefix, os.R_OK)]
    return [f"{prefix}/{name}" for prefix in readable for name in os.listdir(prefix) if name.startswith("python3")]


def command_line() -> "list[str]":
    """Return this process's whole command line, with Python's own options."""
    with open("/proc/self/cmdline", "rb") as file:
        return os.fsdecode(file.read()).split("\0")[:-1]


def is_within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")
