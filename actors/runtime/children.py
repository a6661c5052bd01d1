"""Tying a child process to its owner, so that it ends however the owner does, SIGKILL included."""

from collections.abc import Sequence

# The watcher is a grandchild of the owner, because Ray kills a dying actor's own children.
_SCRIPT = """
grace=$1
shift
exec 3<&0
end_group() { trap '' USR1; exec 3<&-; kill -TERM -$$; sleep "$grace"; kill -KILL -$$; exit; }
trap : TERM
(trap '' TERM; trap end_group USR1; read _ <&3; end_group) >/dev/null 2>&1 &
watcher=$!
"$@" </dev/null 3<&-
status=$?
kill -USR1 $watcher 2>/dev/null
exit $status
"""


def tied_to_owner(command: Sequence[str], grace_s: float = 5) -> list[str]:
    """Return a command that runs `command` for as long as its owner keeps the pipe to its standard input open.

    Start it with `stdin=PIPE` and `start_new_session=True`, and close that pipe to stop it. The kernel closes the pipe
    when the owner dies. The child's process group then gets SIGTERM, and SIGKILL `grace_s` later. The same happens to
    whatever the child leaves behind when it exits. The child's exit status is passed on, and its own standard input is
    empty.
    """
    return ["/bin/sh", "-c", _SCRIPT, "clawtree", f"{grace_s:g}", *command]
