"""The first program in a sandbox, run from its source by the system's Python.

It opens the proxy's port on the sandbox's own loopback and hands the listening socket out to the host, so no
relay process stays inside. Then it becomes the command. It uses only built-in modules, to start quickly.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import resource
import sys


def main() -> None:
    channel = _socket.socket(fileno=int(sys.argv[1]))
    os.set_inheritable(channel.fileno(), False)
    with open(int(sys.argv[2]), "rb") as file:
        argv, env, workdir, port, rlimits, cores, awaits_network = marshal.load(file)
    # Process 1 holds `channel` too, within the command's reach. No process in the sandbox keeps this pair.
    errors, owners_end = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    handed = [owners_end]
    if port:
        listener = _socket.socket()
        listener.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)  # A service's loopback outlives a command.
        listener.bind(("127.0.0.1", port))
        listener.listen(64)
        handed.append(listener)
    for name, limit in rlimits:
        ceiling = resource.getrlimit(getattr(resource, name))[1]
        if ceiling != resource.RLIM_INFINITY:
            limit = min(limit, ceiling)
        resource.setrlimit(getattr(resource, name), (limit, limit))
    if cores:
        os.sched_setaffinity(0, cores)
    with open("/proc/self/oom_score_adj", "w") as adjustment:
        adjustment.write("1000")  # A node that is short of memory loses a rollout, not its learner.
    for number in (_signal.SIGINT, _signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, [])
    os.umask(0o022)
    os.chdir(workdir)
    descriptors = b"".join(each.fileno().to_bytes(4, sys.byteorder) for each in handed)
    channel.sendmsg([b"ready"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
    if awaits_network:
        channel.recv(1)
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        message = f"{argv[0]} cannot be started: {error.strerror}"
        if isinstance(error, FileNotFoundError) and "/" in argv[0]:
            message += "; a sandbox sees only the system's programs or its image, "
            message += "and a harness's `folder` at /opt/harness"
        errors.send(message.encode())


if __name__ == "__main__":
    main()
