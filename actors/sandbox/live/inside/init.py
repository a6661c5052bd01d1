"""Process 1 of a container, which serves its owner's requests. It ends, and so ends the container, when the owner does.

A request is one message on the channel: its name, a socket for the replies, a file with its arguments, and further
descriptors. A reply is a marshalled `(error, value)`.

The agent may be root here, and this process has more capabilities than it. So this process loads nothing once it
has started, cannot be traced, and follows no link of the agent's into /proc.
"""

from __future__ import annotations

import array
import marshal
import os
import select
import signal
import socket
import sys
import warnings  # noqa: F401  # `os.execvpe` imports it on use.
from contextlib import ExitStack, suppress

from clawtree.actors.sandbox.live.inside import files, kernel, users
from clawtree.actors.sandbox.live.inside.command import become
from clawtree.actors.sandbox.live.inside.private import PrivateFolders
from clawtree.actors.sandbox.network.plug import open_device

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO

MAX_DESCRIPTORS = 8
MAX_REPLY_BYTES = 1 << 16
"""A socket refuses a much longer message, and its owner would then take the container for dead."""
_PRELOAD = "/etc/ld.so.preload"


class Request:
    """One request, whose descriptors close with it."""

    def __init__(self, descriptors: list[int]) -> None:
        self.replies = socket.socket(fileno=descriptors[0])
        self.body: BinaryIO = open(descriptors[1], "rb")  # noqa: SIM115
        """The arguments, followed by the content of any files."""
        self.descriptors = descriptors[2:]
        self.ends_all = False
        self.closing = ExitStack()
        self.closing.enter_context(self.replies)
        self.closing.enter_context(self.body)

    def reply(self, value: Any = None, error: str = "", descriptors: list[int] | None = None) -> None:
        """Send a reply, and give up the descriptors that go with it."""
        attached = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))] if descriptors else []
        message = marshal.dumps((error, value), 2)
        if len(message) > MAX_REPLY_BYTES:
            message = marshal.dumps(("the container's answer is too long", None), 2)
        with suppress(OSError):  # The owner has stopped waiting.
            self.replies.sendmsg([message], attached)
        for descriptor in descriptors or ():
            os.close(descriptor)

    def close_descriptors(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())

    def close(self) -> None:
        self.close_descriptors()
        with suppress(OSError, RecursionError):
            self.closing.close()


class Init:
    """The server of one container. Each `do_` method is a request."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._commands: dict[int, Request] = {}
        self._stoppable: dict[int, int] = {}
        """The process of each command that has not been stopped, by the descriptor of its replies."""
        self._private: PrivateFolders | None = None

    def serve(self) -> None:
        woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.siginterrupt(signal.SIGCHLD, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        while True:
            ready = select.select([woken, self._channel.fileno(), *self._stoppable], [], [])[0]
            for descriptor in self._stoppable.keys() & ready:
                _kill(self._stoppable.pop(descriptor))
            if woken in ready:
                os.read(woken, 4096)
                self._reap()
            if self._channel.fileno() in ready and not self._take_request():
                return

    def do_unmask_preload(self, request: Request) -> None:
        if os.path.exists(_PRELOAD):
            kernel.unmount(_PRELOAD)
            if not os.path.getsize(_PRELOAD):
                os.unlink(_PRELOAD)
        request.reply()

    def do_guard(self, request: Request) -> None:
        """Make private folders possible, and keep what lies in /opt from being moved away."""
        self._private = PrivateFolders()
        request.reply()

    def do_mount(self, request: Request, tmpfs: dict[str, int | None], entries: list[files.Entry]) -> None:
        """Mount folders in memory, by their size in MB, and files that hide those of a shared volume."""
        for path, size_mb in sorted(tmpfs.items()):
            os.makedirs(path, 0o755, exist_ok=True)
            kernel.mount("tmpfs", path, "tmpfs", options=f"size={size_mb}m" if size_mb else "")
        if self._private:
            self._private.lay_over(entries, request.body)
        request.reply()

    def do_open_folders(self, request: Request, paths: list[str]) -> None:
        request.reply(descriptors=[os.open(path, os.O_RDONLY | os.O_DIRECTORY) for path in paths])

    def do_open_device(self, request: Request, address: str, address_v6: str) -> None:
        request.reply(descriptors=open_device(address, address_v6))

    def do_listen(self, request: Request, port: int) -> None:
        request.reply(descriptors=[socket.create_server(("127.0.0.1", port), backlog=64).detach()])

    def do_find_user(self, request: Request, user: str) -> None:
        request.reply(users.find(user))

    def do_write(self, request: Request, removed: list[str], entries: list[files.Entry], owner: files.Owner) -> None:
        for path in removed:
            files.remove(path)
        files.write(entries, request.body, owner)
        request.reply()

    def do_read(self, request: Request, **arguments: Any) -> None:
        with open(request.descriptors.pop(), "wb") as pipe:
            files.read(pipe, **arguments)
        request.reply()

    def do_kill_all(self, request: Request) -> None:
        with suppress(ProcessLookupError):
            os.kill(-1, signal.SIGKILL)
        request.reply()

    def do_run(self, request: Request, folders: dict[str, list[files.Entry]], ends_all: bool, **order: Any) -> None:
        """Start a command. The reply is its exit code, and the owner stops it by ending its side of the replies.

        The descriptors are its three streams, and one that closes as its program starts.
        """
        mounts = {}
        if folders and self._private:
            mounts = self._private.make(folders, request.body, order["user"][:2], request.closing)
        pid = os.fork()
        if not pid:
            try:
                if mounts and self._private:
                    self._private.enter(mounts)
                become(request.descriptors[:3], shielded=bool(mounts), **order)
            except (OSError, ValueError) as error:
                request.reply(error=str(error))
            finally:
                os._exit(127)
        request.ends_all = ends_all
        request.close_descriptors()
        self._commands[pid] = request
        self._stoppable[request.replies.fileno()] = pid

    def _take_request(self) -> bool:
        """Serve the next request. Return `False` if the owner is gone."""
        name, attached, _, _ = self._channel.recvmsg(64, socket.CMSG_SPACE(4 * MAX_DESCRIPTORS))
        if not name:
            return False
        descriptors = list(array.array("i", attached[0][2]))
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        request = Request(descriptors)
        try:
            getattr(self, f"do_{name.decode()}")(request, **marshal.load(request.body))
        except (OSError, ValueError, OverflowError, RecursionError, MemoryError) as error:
            request.reply(getattr(error, "errno", None), error=(str(error) or repr(error))[:500])
        if request not in self._commands.values():
            request.close()
        return True

    def _reap(self) -> None:
        """Report the commands that have ended, with a negative code for a signal, and reap orphans."""
        ended = []
        options = os.WNOHANG
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, options))[0]:
                request = self._commands.pop(child[0], None)
                if request:
                    ended.append((request, child[1]))
                if request and request.ends_all:
                    options = 0
                    with suppress(ProcessLookupError):
                        os.kill(-1, signal.SIGKILL)
        for request, status in ended:
            self._stoppable.pop(request.replies.fileno(), None)
            request.reply(-os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status))
            request.close()


def _kill(pid: int) -> None:
    for kill in (os.kill, os.killpg):
        with suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)


def main() -> None:
    """Serve the channel that the argument names: a descriptor, or the path of a socket."""
    if os.getpid() != 1:  # It kills every process that it can see.
        sys.exit("this runs only as process 1 of a container")
    sys.path.clear()
    sys.meta_path.clear()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Process 1 gets only the signals that it has handlers for.
    with suppress(OSError):
        os.setresgid(0, 0, 1)  # No other process may set the limits of one whose group ids differ.
    kernel.forbid_tracing()
    os.umask(0)
    if sys.argv[1].isdecimal():
        channel = socket.socket(fileno=int(sys.argv[1]))
        channel.set_inheritable(False)
    else:
        channel = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        channel.connect(sys.argv[1])
    with suppress(ConnectionError):
        Init(channel).serve()
    os._exit(0)
