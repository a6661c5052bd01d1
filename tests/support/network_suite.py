"""What a network must do on every kind of sandbox. Each `check_` function runs only within internet.py."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from clawtree.actors.sandbox.images.settings import ImageSettings
from clawtree.actors.sandbox.kinds import load_kind
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import PYTHON, Command, Environment, File, Network
from tests.support.internet import ECHO_PORT, NEIGHBOUR, NODE, OTHER_PUBLIC, PRIVATE, PUBLIC

ONLINE = Environment(network=True)
LIVE = Environment(network=True, whole_root=True)
CLIENT = f"""
import json, os, socket, ssl, struct, sys, time
from urllib.request import Request, urlopen

def attempt(action, *arguments):
    try:
        return action(*arguments)
    except OSError:
        return None

def tcp(host, port={ECHO_PORT}):
    with socket.create_connection((host, port), 20) as server:
        server.send(b"x")
        return server.recv(1) == b"x"

def udp(*hosts):
    # The answer of the last host, which is permitted, shows that the others have had their time.
    with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as own:
        own.settimeout(20)
        for host in hosts:
            own.sendto(host.encode(), (host if ":" in host else "::ffff:" + host, {ECHO_PORT}))
        answered = [own.recv(99).decode()]
        while answered[-1] != hosts[-1]:
            answered.append(own.recv(99).decode())
        return answered

def hello(host, name):
    with socket.create_connection((host, 443), 20) as server:
        sent = ssl.MemoryBIO()
        attempt(ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake)
        server.send(sent.read())
        return server.recv(1) == b"\\x16"

def page(url, host=None):
    return urlopen(Request(url, headers={{"Host": host}} if host else {{}}), timeout=20).read().decode()

def reached(*hosts):
    return [host for host in hosts if attempt(tcp, host)]
"""


@dataclass
class Node:
    """The node of the small internet, on which a check opens sandboxes."""

    servers: str
    settings: SandboxSettings
    folder: Path
    opened: list = field(default_factory=list)

    async def sandbox(self, environment, **settings):
        """Return a function that evaluates an expression in a new sandbox, with the functions of `CLIENT`."""
        sandboxes = load_kind(self.settings.name).open(replace(self.settings, **settings), [])
        self.opened.append(sandboxes)
        sandbox_id = await sandboxes.create("/workspace", {}, environment)

        async def evaluate(expression, before="", **fields):
            code = f"{CLIENT}\n{before}\nprint(json.dumps({expression}))"
            result = await sandboxes.run(sandbox_id, Command([PYTHON, "-I", "-c", code], timeout_s=100, **fields))
            assert result.code == 0, result
            return json.loads(result.stdout)

        return evaluate


def same(found, expected):
    assert found == expected, f"{found} is not {expected}"


async def check_only_the_public_internet_is_reached(node):
    closed = [*PRIVATE, *NODE, *NEIGHBOUR]
    closed_names = ["mirror.test", "private6.test", "node.test", "loopback.test"]
    for host in closed + closed_names:
        socket.create_connection((host, ECHO_PORT), 20).close()  # The node itself reaches each.
    evaluate = await node.sandbox(ONLINE)
    others = ["::ffff:10.1.2.3", "192.168.127.1", "host.docker.internal", "missing.test"]
    found = await evaluate(
        f"[reached(*{[*PUBLIC, 'public.test', *closed, *closed_names, *others]}), attempt(tcp, 'public.test', 9), "
        f"udp(*{[*PRIVATE, *NODE, '224.7.7.7', PUBLIC[0]]}), udp({PUBLIC[1]!r}), page('http://public.test/a')]"
    )
    same(found, [[*PUBLIC, "public.test"], None, PUBLIC[:1], PUBLIC[1:], f"public.test/a for ::ffff:{NODE[0]}"])


async def check_a_network_needs_both_the_task_and_the_run(node):
    for environment, allowed in ((Environment(), True), (ONLINE, False), (Environment(wants_network=True), None)):
        evaluate = await node.sandbox(environment, network=allowed)
        same(await evaluate(f"reached(*{PUBLIC})"), [])


async def check_what_the_run_lists_is_reached(node):
    listed = ["http://mirror.test", "172.16.0.0/12", f"[fd00:7::7]:{ECHO_PORT}", "11.9.0.0/24", "localhost:80"]
    evaluate = await node.sandbox(ONLINE, network_allow=listed)
    hosts = [*PRIVATE, *NODE, *NEIGHBOUR, "mirror.test", "host.docker.internal"]
    found = await evaluate(f"[reached(*{hosts}), page('http://mirror.test/'), page('http://host.docker.internal/')]")
    pages = [f"mirror.test/ for ::ffff:{NODE[0]}", "host.docker.internal/ for ::ffff:127.0.0.1"]
    same(found, [["172.16.5.5", "fd00:7::7", NEIGHBOUR[0]], *pages])


async def check_a_task_is_held_to_its_hosts(node):
    evaluate = await node.sandbox(replace(ONLINE, allowed_hosts=["*.allowed.test", "11.2.0.0/16", "mirror.test"]))
    found = await evaluate(
        f"[reached(*{[*PUBLIC, 'public.test', 'mirror.test', OTHER_PUBLIC, 'cdn.allowed.test']}), "
        "[attempt(hello, 'cdn.allowed.test', name) for name in ('cdn.allowed.test', 'public.test')], "
        "[bool(attempt(page, 'http://cdn.allowed.test', name)) for name in ('cdn.allowed.test', 'public.test')]]"
    )
    same(found, [[OTHER_PUBLIC, "cdn.allowed.test"], [True, None], [True, False]])


async def check_data_arrives_whole(node):
    before = f"""if True:
        import random
        from concurrent.futures import ThreadPoolExecutor
        def echoed(host, size):
            data = random.Random(size).randbytes(size)
            with socket.create_connection((host, {ECHO_PORT}), 20) as server, ThreadPoolExecutor() as threads:
                threads.submit(lambda: server.sendall(data) or server.shutdown(socket.SHUT_WR))
                return server.makefile("rb").read() == data
        with ThreadPoolExecutor(20) as threads:
            results = list(threads.map(echoed, {PUBLIC} * 30, [10_000_001, 9_000_000, *range(58)]))"""
    same(await (await node.sandbox(ONLINE))("results", before), [True] * 60)


async def check_the_verifier_alone_has_a_network(node):
    evaluate = await node.sandbox(Environment(whole_root=True, phased_network=True))
    same(await evaluate(f"reached('public.test', *{PUBLIC})"), [])
    holder = """if True:
        held = socket.create_connection(("public.test", 7))
        if not os.fork():
            open("cut", "w").write(str(attempt(held.recv, 1)))
            os._exit(0)"""
    same(await evaluate("reached('public.test')", holder, network=Network(public=True)), ["public.test"])
    waited = "while not open('cut').read(): time.sleep(0.01)"
    same(await evaluate(f"[open('cut').read(), reached(*{PUBLIC})]", waited), ["None", []])


async def check_root_cannot_lift_the_filter(node):
    before = f"""if True:
        import random
        def ping(host):
            with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP) as own:
                own.settimeout(20)
                for each in ({PRIVATE[0]!r}, host):
                    own.sendto(struct.pack("!BBHHH", 8, 0, 0xF7FF - 8, 7, 1), (each, 0))
                answer, sender = own.recvfrom(99)
                return sender[0], list(answer[20:21] + answer[24:])
        with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
            wire.bind(("eth0", 0))
            chance = random.Random(0)
            for _ in range(3000):
                head = b"\\x45" + bytes(8) + chance.choice([b"\\x01", b"\\x06", b"\\x11", b"\\x3a"]) + bytes(2)
                head += bytes([192, 168, 127, 2, *chance.choice([[192, 168, 127, 1], [10, 1, 2, 3]])])
                body = chance.choice([b"", b"\\0\\1\\0\\x35"]) + chance.randbytes(chance.randrange(60))
                attempt(wire.send, (head + body)[: chance.randrange(1, 90)])
        open("/etc/resolv.conf", "w").write("nameserver 10.1.2.53\\noptions timeout:1 attempts:1")
        open("/etc/hosts", "a").write("\\n{PRIVATE[0]} public.test")"""
    found = await (await node.sandbox(LIVE))(
        f"[reached('public.test', *{PRIVATE}, *{PUBLIC}), ping({PUBLIC[0]!r}), socket.if_nameindex()[-1][1]]", before
    )
    same(found, [PUBLIC, [PUBLIC[0], [0, 0, 7, 0, 1]], "eth0"])


async def check_no_other_sandbox_is_reached(node):
    listen = "server = socket.create_server(('', 7))\nif not os.fork(): time.sleep(600)"
    connects = "bool(attempt(socket.create_connection, ('192.168.127.2', 7)))"
    same(await (await node.sandbox(LIVE))(connects, listen), True)
    same(await (await node.sandbox(LIVE, network_allow=["192.168.0.0/16"]))(connects), False)


async def check_a_build_has_the_same_filter(node):
    from tests.support.registry import image_config, layer, shell_layer  # It is slow to import.

    hosts = f"public.test {PUBLIC[1]} mirror.test private6.test {' '.join(PRIVATE[1:5] + NODE)}"
    step = f"for host in {hosts}; do (: < /dev/tcp/$host/{ECHO_PORT}) && echo $host; done > /reached; true"
    root = shell_layer()
    manifest = json.dumps([{"Config": "config", "Layers": ["root"]}])
    archive = node.folder / "base.tar"
    archive.write_bytes(layer({"manifest.json": manifest, "config": image_config([root]), "root": root}))
    dockerfile = f"FROM docker-archive:{archive}\nRUN {json.dumps(['bash', '-c', step])}\n"
    environment = Environment(build={"Dockerfile": File(dockerfile.encode())})
    evaluate = await node.sandbox(environment, network=None, network_allow=["mirror.test"])
    same(await evaluate("open('/reached').read().split()"), ["public.test", PUBLIC[1], "mirror.test"])


async def check_a_dead_router_is_a_fault(node):
    evaluate = await node.sandbox(LIVE)
    (router,) = (each for each in psutil.Process().children() if each.cmdline()[-1].endswith("network.router"))
    router.kill()
    try:
        await evaluate(f"reached(*{PUBLIC})")
    except Fault as fault:
        assert "router ended" in fault.detail, fault
    else:
        raise AssertionError("it was scored without its network")


async def check_a_sites_proxy_carries_what_is_permitted(node):
    """The node reaches only its site, and resolves no public name. Tinyproxy, which reaches all, wants a password."""
    subprocess.run(["ip", "route", "replace", "10.1.2.0/24", "via", NEIGHBOUR[0]], check=True)
    for family in ("-4", "-6"):
        subprocess.run(["ip", family, "route", "del", "default"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "conf").write_text(f"Port 3128\nListen {PRIVATE[0]}\nBasicAuth user secret\nTimeout 60\n")
        Path(folder, "hosts").write_text(f"{PUBLIC[0]} far.test\n")
        start = f"mount --bind {folder}/hosts /etc/hosts && exec tinyproxy -d -c {folder}/conf"
        argv = ["nsenter", f"--net={node.servers}", "unshare", "--mount", "sh", "-c", start]
        with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as proxy:
            try:
                while socket.socket().connect_ex((PRIVATE[0], 3128)):
                    assert proxy.poll() is None
                    await asyncio.sleep(0.02)
                evaluate = await node.sandbox(ONLINE, network_proxy=f"http://user:secret@{PRIVATE[0]}:3128")
                hosts = ["far.test", *PUBLIC, "missing.test", "mirror.test", "loopback.test", *PRIVATE, *NODE]
                found = await evaluate(f"[reached(*{hosts}), page('http://far.test/a?b'), 'secret' in str(os.environ)]")
            finally:
                proxy.kill()
    same(found, [["far.test", *PUBLIC], f"far.test/a?b for ::ffff:{PUBLIC[0]}", False])


CHECKS = [check for name, check in list(globals().items()) if name.startswith("check_")]


async def run(servers, folder, check, kind, image=None):
    images = ImageSettings(folder=str(folder / "images"))
    node = Node(servers, SandboxSettings(name=kind, image=image, images=images, network=True), folder)
    try:
        await globals()[check](node)
    finally:
        for sandboxes in node.opened:
            await sandboxes.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        asyncio.run(run(os.environ["SERVERS"], Path(name), *sys.argv[1:]))
