"""A small internet in network namespaces that this program makes, and that have no route out.

One namespace holds every server, at addresses that only look public or private. The other is the node, in which a
command then runs, with the path of the servers' namespace in `SERVERS`:

    python -m tests.support.internet COMMAND...
"""

import ctypes
import os
import socket
import socketserver
import struct
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path

from tests.support.paths import ROOT

PUBLIC = ["11.1.0.1", "2a11:1::1"]
OTHER_PUBLIC = "11.2.0.2"
PRIVATE = ["10.1.2.3", "172.16.5.5", "192.168.7.7", "100.64.7.7", "169.254.7.7", "fd00:7::7", "64:ff9b::a01:203"]
NODE = ["11.9.0.2", "2a11:9::2"]
NEIGHBOUR = ["11.9.0.1", "2a11:9::1"]
RESOLVER = "10.1.2.53"
NAMES = {
    "public.test": PUBLIC,
    "cdn.allowed.test": [PUBLIC[0]],
    "other.test": [OTHER_PUBLIC],
    "mirror.test": [PRIVATE[0]],
    "private6.test": ["fd00:7::7"],
    "node.test": NODE,
    "loopback.test": ["127.0.0.1"],
}
ECHO_PORT = 7
"""A port on which every server, and the node, echo TCP and UDP. They also serve HTTP on port 80."""
_NEW_MOUNTS = 0x20000
_NEW_NETWORK = 0x40000000
_NEW_USERS = 0x10000000


def run_check(check, kind, *image, prefix=()):
    """Run one check of network_suite.py on a kind of sandbox, in a new internet."""
    checking = ["env", f"PYTHONPATH={ROOT}", sys.executable, "-m", check.__module__, check.__name__, kind, *image]
    argv = [sys.executable, "-m", __name__, *prefix, *checking]
    result = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True, timeout=140)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr


class _Echo(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError):
            while data := self.request.recv(1 << 16):
                self.request.sendall(data)


class _DatagramEcho(socketserver.BaseRequestHandler):
    def handle(self):
        self.request[1].sendto(self.request[0], self.client_address)


class _Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{self.headers['Host']}{self.path} for {self.client_address[0]}".encode())

    def log_message(self, *_):
        pass


class _Resolver(socketserver.BaseRequestHandler):
    def handle(self):
        query, own = self.request
        question = query[12 : query.index(0, 12) + 5]
        name = bytes(byte if byte > 32 else ord(".") for byte in question[1:-5]).decode()
        kind = int.from_bytes(question[-4:-2])
        answers = [ip_address(each).packed for each in NAMES.get(name, []) if kind == (28 if ":" in each else 1)]
        answers += [b"\x04text"] * (kind == 16)
        records = b"".join(struct.pack("!HHHIH", 0xC00C, kind, 1, 0, len(each)) + each for each in answers)
        header = struct.pack("!HHH4x", 0x8180 if name in NAMES else 0x8183, 1, len(answers))
        own.sendto(query[:2] + header + question + records, self.client_address)


def _serve(base, address, port, handler):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    traits = {"address_family": family, "daemon_threads": True, "request_queue_size": 512}
    traits["server_bind"] = socketserver.TCPServer.server_bind  # The HTTP server's own looks its name up.
    server = type("Server", (base,), traits)((address, port), handler)
    threading.Thread(target=server.serve_forever, args=[60], daemon=True).start()


def _serve_all(addresses):
    for port in (ECHO_PORT, 443):
        _serve(socketserver.ThreadingTCPServer, "::", port, _Echo)
    _serve(ThreadingHTTPServer, "::", 80, _Page)
    for address in addresses:
        _serve(socketserver.UDPServer, address, ECHO_PORT, _DatagramEcho)


def _unshare(flags):
    assert not ctypes.CDLL(None).unshare(flags), "these tests need network namespaces"


def _ip(*commands, namespace=None):
    inside = ["nsenter", f"--net={namespace}"] if namespace else []
    subprocess.run([*inside, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def _addresses(device, addresses, prefixes=(32, 128)):
    return [
        f"address add {each}/{prefixes[1]} dev {device} nodad"
        if ":" in each
        else f"address add {each}/{prefixes[0]} dev {device}"
        for each in addresses
    ]


def _build(folder):
    """Start the servers in a new namespace, and leave this thread in the node's."""
    if uid := os.geteuid():
        gid = os.getegid()
        _unshare(_NEW_USERS)
        for name, text in {"setgroups": "deny", "uid_map": f"0 {uid} 1", "gid_map": f"0 {gid} 1"}.items():
            Path("/proc/self", name).write_text(text)
    _unshare(_NEW_MOUNTS | _NEW_NETWORK)
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    for name, text in {"resolv.conf": f"nameserver {RESOLVER}\n", "hosts": "127.0.0.1 localhost\n"}.items():
        (folder / name).write_text(text)
        subprocess.run(["mount", "--bind", folder / name, f"/etc/{name}"], check=True)
    remote = [*PUBLIC, OTHER_PUBLIC, *PRIVATE]
    _ip("link set lo up", *_addresses("lo", [*remote, RESOLVER]))
    _serve_all(remote)
    _serve(socketserver.UDPServer, RESOLVER, 53, _Resolver)
    servers = f"/proc/{os.getpid()}/fd/{os.open('/proc/thread-self/ns/net', os.O_RDONLY)}"

    _unshare(_NEW_NETWORK)
    Path("/proc/sys/net/ipv6/conf/default/accept_dad").write_text("0")
    Path("/proc/sys/net/ipv4/ping_group_range").write_text("0 0")
    _ip("link set lo up", f"link add wire type veth peer name wire netns {servers}", "link set wire up")
    _ip("link set wire up", *_addresses("wire", NEIGHBOUR, (24, 64)), namespace=servers)
    _ip(*_addresses("wire", NODE, (24, 64)), *(f"route add default via {each}" for each in NEIGHBOUR))
    _serve_all(NODE)
    return servers


if __name__ == "__main__":
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    with tempfile.TemporaryDirectory() as name:
        os.environ["SERVERS"] = _build(Path(name))
        code = subprocess.call(sys.argv[1:])
    sys.exit(code)
