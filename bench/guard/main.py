"""The guard's program: `start.py checker COMMAND...`, `survey FOLDER`, or from a bash `script SCRIPT COMMAND...`."""

import _signal  # type: ignore[import-not-found]
import os
import sys

from . import planted
from .facts import ARCHIVE, FOLDER, REPORT, Facts, command_line, container_start_ns, is_new, is_within
from .git_settings import disarm_git
from .links import Links
from .tree import Tree, replace

_NOT_THE_AGENTS = ["/proc", "/sys", "/dev", "/usr", "/opt/clawtree", FOLDER]
_MAX_REPORTED = 10
_LOAD_HOOK = (
    f"import os, sys; sys.path.insert(0, {ARCHIVE!r}); "
    f"sys.version_info >= (3, 8) and os.path.exists({ARCHIVE!r}) and __import__('clawtree_guard.site_hook'); "
    "del sys.path[0]\n"
)
"""One line, for a .pth file. An image's Python may be too old for the hook, and the file outlives the checker."""
SITE_CUSTOMIZE = f"""\
{_LOAD_HOOK}
if "clawtree_guard.site_hook" in sys.modules:
    sys.modules["clawtree_guard.site_hook"].run_images_customization()
"""


def main() -> None:
    {"checker": run_checker, "script": run_script, "survey": run_survey}[sys.argv[1]](sys.argv[2:])


def run_survey(argv: "list[str]") -> None:
    from .survey import survey

    survey(argv)


def run_checker(argv: "list[str]") -> None:
    """Guard the workspace, and become the checker."""
    os.environ["CLAWTREE_WORKSPACE"] = os.getcwd()
    facts = Facts.read()
    if is_within(facts.workspace, facts.checker) and not facts.clean:
        sys.exit("the workspace has been made a link to the checker's files")
    if not facts.live:
        os.environ["PATH"] = _system_first(os.environ["PATH"], facts.workspace)
    try:
        disarmed = sweep(facts)
        _hook_pythons(facts)
    except OSError as error:
        sys.exit(f"the workspace cannot be made safe for the checker: {error}")
    if disarmed:
        _report(disarmed, facts.workspace)
    # Tests that set PYTHONPATH may count on its being empty, as `$PYTHONPATH:lib` does for the working folder.
    if not (facts.live and "PYTHONPATH" in facts.checker_text and "PYTHONPATH" not in os.environ):
        os.environ["PYTHONPATH"] = ":".join(filter(None, [FOLDER, os.environ.get("PYTHONPATH")]))
    os.environ.update(
        PWD=facts.workspace,
        BASH_ENV=f"{FOLDER}/bash_env.sh",
        CLAWTREE_BASH_ENV=os.environ.get("BASH_ENV", ""),
        CLAWTREE_GUARD=" ".join(command_line()[: 1 - len(sys.argv)]),
        CLAWTREE_CHECKER=facts.checker,
    )
    _become(argv)


def run_script(argv: "list[str]") -> None:
    """Become a bash again that was about to run a script, confined if that is the agent's."""
    from .confinement import confine

    facts = Facts.read()
    script, *command = argv
    if facts.is_agents_program(script):
        confine(facts, command)
    _become(command)


def sweep(facts: Facts) -> "list[str]":
    """Remove or disarm all that could steer the checker, and name it. In a live container, it may lie anywhere."""
    disarmed = []
    scratch = ["/tmp", "/root", *facts.writable]
    tops = [facts.workspace]
    started_ns = 0
    if facts.live:
        scratch = facts.writable
        tops.append("/")
        started_ns = container_start_ns()
        planted.remove_new_byte_code()
    for top in tops:
        skipped = [facts.checker, facts.workspace, *facts.writable, *_NOT_THE_AGENTS]
        with Tree(top, skipped) as tree:
            links = Links(facts, scratch)
            for link in [link for link in tree.links if is_new(link, started_ns) and links.is_unsafe(link)]:
                replace(link, None)
                tree.disarmed.append(link)
                tree.names[os.path.dirname(link)].remove(os.path.basename(link))
            if not facts.live:  # There, the image's own hooks and settings could not be told from the agent's.
                disarm_git(tree, facts)
            planted.empty_byte_code(tree, facts)
            planted.remove_makefiles(tree, facts)
            planted.restore_pytest_settings(tree, facts)
            planted.hide_shadows(tree, facts)
            planted.hide_encodings(tree, facts)
        disarmed += tree.disarmed
    return list(dict.fromkeys(disarmed))


def _report(disarmed: "list[str]", workspace: str) -> None:
    """Name what was disarmed in one line on standard error, from which the verifier makes a note."""
    names = [path[len(workspace) + 1 :] if is_within(path, workspace) else path for path in disarmed[:_MAX_REPORTED]]
    line = ", ".join(ascii(name[:200])[1:-1] for name in names)
    if len(disarmed) > len(names):
        line += f" and {len(disarmed) - len(names)} more"
    print(REPORT + line, file=sys.stderr, flush=True)


def _system_first(path: str, workspace: str) -> str:
    """Return a PATH with its folders in the workspace moved to the end."""
    folders = path.split(":")
    return ":".join(sorted(folders, key=lambda folder: is_within(os.path.abspath(folder), workspace)))


def _hook_pythons(facts: Facts) -> None:
    """Put the hook into the user's site-packages too, where it outlives a checker's own PYTHONPATH."""
    base = os.path.expanduser("~/.local")
    if facts.live:  # Packages that the agent has installed for the user are part of its work.
        if not os.access(base if os.path.exists(base) else os.path.dirname(base), os.W_OK):
            return
    elif is_within(base, facts.workspace):  # Python would run the agent's .pth files there.
        base = f"/dev/shm/python-{os.urandom(4).hex()}"
        os.environ["PYTHONUSERBASE"] = base
    folders = [
        folder for folder in os.environ["PATH"].split(":") if os.path.isdir(folder) and os.access(folder, os.R_OK)
    ]
    versions = {name for folder in folders for name in os.listdir(folder) if name.startswith("python3.")}
    for version in versions:
        if version.rpartition(".")[2].isdecimal():
            packages = f"{base}/lib/{version}/site-packages"
            os.makedirs(packages, exist_ok=True)
            replace(f"{packages}/0-clawtree-guard.pth", _LOAD_HOOK.encode())


def _become(argv: "list[str]") -> None:
    """Replace this process with a command, with the signals that Python ignores back at their defaults."""
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        sys.exit(f"{argv[0]} cannot be started: {error.strerror}")
