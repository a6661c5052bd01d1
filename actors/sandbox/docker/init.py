"""Process 1 of a container, run by the host's Python. It ends, and so ends the container, when its owner does.

The owner sends the command and its standard streams over a socket. Back go the container's cgroups and the proxy's
listening socket, and later the exit code. Any further message from the owner stops the command.
It stays root, so that the agent can neither signal, trace nor limit it.
"""

import array
import ctypes
import marshal
import os
import resource
import select
import signal
import socket
import struct
import sys
from contextlib import suppress

PR_SET_SECCOMP = 22
PR_CAPBSET_DROP = 24
SECCOMP_MODE_FILTER = 2


def main() -> None:
    if os.getpid() != 1:  # It ends by killing every process that it can see.
        sys.exit("this runs only as process 1 of a container")
    channel = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    channel.connect(sys.argv[1])
    attached = channel.recvmsg(16, socket.CMSG_SPACE(16), socket.MSG_CMSG_CLOEXEC)[1]
    order, *streams = array.array("i", attached[0][2])
    with open(order, "rb") as file:
        argv, env, workdir, port, rlimits, seccomp, user = marshal.load(file)

    unified = os.path.exists("/sys/fs/cgroup/cgroup.controllers")
    controllers = [""] if unified else ["memory", "pids"]
    handed = [os.open(f"/sys/fs/cgroup/{name}", os.O_RDONLY) for name in controllers]
    if port:
        handed.append(socket.create_server(("127.0.0.1", port), backlog=64).detach())
    channel.sendmsg([b"ready"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", handed))])
    for descriptor in handed:
        os.close(descriptor)

    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    child = os.fork()
    if not child:
        try:
            confine(streams, rlimits, seccomp, *user)
            os.chdir(workdir)
            os.execvpe(argv[0], argv, env)
        except (OSError, ValueError) as error:
            channel.send(f"{argv[0]} cannot be started: {error}".encode())
        finally:
            os._exit(127)
    for descriptor in streams:
        os.close(descriptor)
    code = wait_for(child, channel, woken)
    with suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    channel.send(b"%d" % code)
    while channel.recv(16):  # The cgroups last until the owner has read them.
        pass


def confine(streams: "list[int]", rlimits: "list[tuple[str, int]]", seccomp: bytes, uid: int, gid: int) -> None:
    """Give this process the command's streams, limits and system call filter, and drop its privileges."""
    # Short of memory, the kernel takes the command before process 1 or a learner.
    with open("/proc/self/oom_score_adj", "w") as adjustment:
        adjustment.write("1000")
    for name, limit in rlimits:
        ceiling = resource.getrlimit(getattr(resource, name))[1]
        if ceiling != resource.RLIM_INFINITY:
            limit = min(limit, ceiling)
        resource.setrlimit(getattr(resource, name), (limit, limit))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    for target, descriptor in enumerate(streams):
        os.dup2(descriptor, target)
    os.setsid()
    os.umask(0o022)
    prctl = ctypes.CDLL(None).prctl
    for capability in range(64):
        prctl(PR_CAPBSET_DROP, capability, 0, 0, 0)
    steps = ctypes.create_string_buffer(seccomp)
    program = struct.pack("HP", len(seccomp) // 8, ctypes.addressof(steps))
    if prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program, 0, 0):
        raise OSError("the kernel refuses its seccomp filter")
    os.setgroups([])
    os.setgid(gid)
    os.setuid(uid)


def wait_for(child: int, channel: socket.socket, woken: int) -> int:
    """Return the child's exit code as a shell gives it, or that of a kill once the owner says stop. Reap orphans."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == child:
            return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        if not pid:
            if channel.fileno() in select.select([channel.fileno(), woken], [], [])[0]:
                return 128 + signal.SIGKILL
            os.read(woken, 4096)


if __name__ == "__main__":
    main()
