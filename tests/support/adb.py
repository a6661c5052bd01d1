"""A real adb server with real adbd processes, whose shells are stand-ins for Android.

adbd listens on all interfaces and asks for no key, so they share a network namespace that has only loopback. The
one way in is the server's Unix socket, to which a loopback port out here is relayed.
"""

import errno
import os
import platform
import socket
import struct
import subprocess
import sys
import sysconfig
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from clawtree.actors.device.android.adb import AdbServer
from tests.support.commands import wait_until
from tests.support.phones.model import Phone
from tests.support.phones.shell import furnish, sandbox

UNPACKED = Path(sys.prefix, "adb")
FIRST_PORT = 6000
WITH_US = ["setpriv", "--pdeathsig", "KILL"]


def program(name, root=UNPACKED):
    return f"{root}/usr/lib/android-sdk/platform-tools/{name}"


def libraries(root=UNPACKED):
    folder = f"{root}/usr/lib/{sysconfig.get_config_var('MULTIARCH')}"
    return f"{folder}:{folder}/android"


class Rig:
    def __init__(self, folder, enter, address):
        self._folder, self._enter, self._daemons = folder, enter, {}
        self.address, self.server = address, AdbServer(address, 60)
        self.phones = {}

    def plug(self, number):
        """Returns its serial. One that was there before keeps its state."""
        serial, folder = f"127.0.0.1:{FIRST_PORT + number}", self._folder / str(number)
        if serial not in self.phones:
            self.phones[serial] = Phone(folder)
            self.phones[serial].wipe()
            furnish(folder)
        if serial not in self._daemons:
            self._daemons[serial] = self._start_adbd(folder, FIRST_PORT + number)
            self.server.disconnect(serial)
            wait_until(lambda: self.server.connect(serial) and self.server.states().get(serial) == "device", 60)
        return serial

    def unplug(self, *serials):
        for serial in serials or list(self._daemons):
            _end(self._daemons.pop(serial))
            wait_until(lambda serial=serial: self.server.states().get(serial) != "device", 60)

    def _start_adbd(self, folder, port):
        with tempfile.TemporaryFile() as rules:
            rules.write(_no_vsock())
            rules.seek(0)
            own = ["--share-net", "--seccomp", str(rules.fileno()), "--ro-bind", UNPACKED, "/adb"]
            own += ["--setenv", "ADBD_PORT", str(port), "--setenv", "LD_LIBRARY_PATH", libraries("/adb")]
            argv = [*self._enter, *sandbox(folder), *own, program("adbd", "/adb")]
            return subprocess.Popen(argv, pass_fds=[rules.fileno()], stderr=subprocess.DEVNULL)


@contextmanager
def running_rig():
    assert Path(program("adbd")).exists(), "run `make .venv/adb/installed`"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        path, as_user = folder / "adb.sock", os.geteuid() != 0
        start = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", program("adb"), "-L", f"localfilesystem:{path}"]
        variables = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": str(folder), "LD_LIBRARY_PATH": libraries()}
        server = subprocess.Popen(
            [*WITH_US, "unshare", "--net", *["--map-root-user"] * as_user, *start, "nodaemon", "server"],
            env=variables | dict.fromkeys(("ADB_MDNS", "ADB_USB", "ADB_EMU"), "0"),
            stderr=subprocess.DEVNULL,
        )
        stack.callback(_end, server)
        wait_until(lambda: server.poll() is not None or path.exists(), 60)
        assert server.poll() is None, "adb did not start in a network namespace"
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        stack.callback(listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=_relay, args=(listener, str(path)), daemon=True).start()
        enter = ["nsenter", f"--target={server.pid}", "--net", *["--user", "--preserve-credentials"] * as_user]
        rig = Rig(folder, enter, f"127.0.0.1:{listener.getsockname()[1]}")
        stack.callback(rig.unplug)
        yield rig


def _end(process):
    process.kill()
    process.wait()


def _relay(listener, path):
    def pump(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)

    def serve(outer):
        with outer, socket.socket(socket.AF_UNIX) as inner, suppress(OSError):
            inner.connect(path)
            (back := threading.Thread(target=pump, args=(inner, outer), daemon=True)).start()
            pump(outer, inner)
            back.join()

    with suppress(OSError):
        while True:
            outer = listener.accept()[0]
            outer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=serve, args=(outer,), daemon=True).start()


def _no_vsock():
    """A seccomp program. adbd would also listen on a vsock, which a network namespace may not confine."""
    load, if_equal, answer = 0x20, 0x15, 0x06
    steps = [
        (load, 0, 0, 0),
        (if_equal, 0, 3, {"x86_64": 41, "aarch64": 198}[platform.machine()]),
        (load, 0, 0, 16),
        (if_equal, 0, 1, socket.AF_VSOCK),
        (answer, 0, 0, 0x50000 | errno.EAFNOSUPPORT),
        (answer, 0, 0, 0x7FFF0000),
    ]
    return b"".join(struct.pack("HBBI", *step) for step in steps)
