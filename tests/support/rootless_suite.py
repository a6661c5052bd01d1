"""What bubblewrap must do with an image, beyond live_suite.py, whoever runs it.

    python -m tests.support.rootless_suite ARCHIVE [CHECK...]

runs the checks of both suites on the image that `save_image` wrote.
"""

import asyncio
import json
import os
import sys
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest

from clawtree.actors.runtime import temp_folders
from clawtree.actors.sandbox.bubblewrap.ids import id_map
from clawtree.actors.sandbox.bubblewrap.sandboxes import Bubblewrap
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import PROXY_PORT, PYTHON, Command, Environment, File, Restore, Startup
from tests.support.live_suite import LIVE_CHECKS, live, printed, python
from tests.support.registry import entry, image_config, layer, shell_layer
from tests.support.sandbox_suite import SETTINGS, bash

PROGRAMS = "bash getent mkfifo nproc seq setpriv tar uname yes"
ADAS = entry("srv/adas", uid=1000, gid=1001, mode=0o600)


def save_image(path, layers=None, **config):
    """Write an image as `docker save` does, and return its name. By default it has bash, small tools and two users."""
    layers = layers or [shell_layer(PROGRAMS), layer({ADAS: "hers", "srv/gone": ""}), layer({"srv/.wh.gone": ""})]
    files = {f"{number}.tar": content for number, content in enumerate(layers)}
    manifest = json.dumps([{"Config": "config.json", "Layers": list(files)}])
    path.write_bytes(layer({**files, "config.json": image_config(layers, **config), "manifest.json": manifest}))
    return f"docker-archive:{path}"


async def check_owners_are_kept_and_changed(sandboxes):
    script = """set -e; ls /srv; touch a; chown 7:8 a; tar -cf a.tar --numeric-owner a /srv/adas 2>/dev/null; rm a
        tar -xf a.tar; cp -a a b; chown :9 b; stat -c %u:%g /srv/adas a b srv/adas /etc/passwd"""
    owners = ["1000:1001", "7:8", "7:9", "1000:1001", "0:0"]
    assert await printed(sandboxes, script, await live(sandboxes)) == ["adas", *owners]


async def check_a_process_that_gave_up_root_cannot_return(sandboxes):
    code = """if True:
        import os, socket, struct
        server = socket.create_server("/tmp/s", family=socket.AF_UNIX)
        os.chmod("/tmp/s", 0o777)
        os.seteuid(5); print(*os.getresuid(), flush=True); os.seteuid(0)
        if not os.fork():
            os.setgid(6); os.setuid(5)
            for back in (os.setuid, os.setgid):
                try: back(0)
                except PermissionError: print("refused", flush=True)
            client = socket.socket(socket.AF_UNIX); client.connect("/tmp/s"); client.recv(1)
            os.execvp("id", ["id", "-u"])
        with server.accept()[0] as peer:
            print(*struct.unpack("3i", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1:], flush=True)
        os.wait()"""
    expected = ["0", "5", "0", "refused", "refused", "5", "6", "5"]
    assert await python(sandboxes, code, await live(sandboxes)) == expected


async def check_a_setuid_program_makes_a_user_root(sandboxes):
    sandbox_id = await live(sandboxes)
    await printed(sandboxes, "cp /usr/bin/id /usr/bin/sudo; chmod u+s /usr/bin/sudo", sandbox_id)
    assert await printed(sandboxes, "sudo -u; sudo -ru; id -u", sandbox_id, user="ada") == ["0", "1000", "1000"]


async def check_tests_of_permissions_are_a_fault_where_users_are_emulated(sandboxes):
    sandbox_id = await live(sandboxes)
    script = {"test.sh": File(b"getfacl /srv")}
    await printed(sandboxes, "true", sandbox_id, folders={"/transcript": script})
    with pytest.raises(Fault, match="ACLs") if id_map().emulated else nullcontext():
        await printed(sandboxes, "true", sandbox_id, folders={"/tests": script})
    denial = {"test.sh": File(b"! setpriv --reuid=5 --regid=5 --clear-groups cat /srv/adas")}
    with pytest.raises(Fault, match="another user") if id_map().emulated else nullcontext():
        assert await printed(sandboxes, "bash /tests/test.sh; echo $?", sandbox_id, folders={"/tests": denial}) == ["0"]


async def check_a_command_sees_the_descriptors_of_the_entry_point(sandboxes):
    startup = Startup(entrypoint=["bash", "-c", "exec 5< /srv/adas; echo $$ > /pid; sleep 600"])
    script = "until [ -s /pid ]; do sleep 0.01; done; cat /proc/$(cat /pid)/fd/5"
    assert await printed(sandboxes, script, await live(sandboxes, startup=startup)) == ["hers"]


async def check_root_inside_gains_nothing_on_the_node(sandboxes):
    with tempfile.TemporaryDirectory() as harness:
        os.chmod(harness, 0o777)
        mounts = {"/opt/harness": harness}
        sandbox_id = await live(sandboxes, mounts=mounts)
        attempts = [
            "touch /opt/harness/a",
            "touch /opt/clawtree/init/start.py",
            "mv /opt/clawtree/init /opt/clawtree/other",
            "chmod 666 /dev/null",
            "test -w /proc/sys/kernel/core_pattern",
            f"test -e {harness}",
            "echo changed >> /srv/adas; false",
        ]
        for attempt in attempts:
            assert (await bash(sandboxes, attempt, sandbox_id)).code == 1, attempt
    code = f"""if True:
        import ctypes, os
        libc = ctypes.CDLL(None)
        print(libc.mount(b"none", b"/opt/harness", None, 32 | 4096, None), libc.umount(b"/opt/harness"))
        print(libc.mknod(b"/disk", 0o60600, os.makedev(8, 0)))
        os.chroot("/srv"); os.chdir("../" * 9); os.chroot(".")
        print(os.path.exists("/srv/adas"), os.path.exists({__file__!r}))
        print(open("/proc/self/uid_map").read().split()[1])"""
    *refusals, root_on_node = await python(sandboxes, code, sandbox_id)
    assert refusals == ["-1", "-1", "-1", "True", "False"]
    assert root_on_node != "0" or not id_map().shifted
    assert await printed(sandboxes, "cat /srv/adas", await live(sandboxes)) == ["hers"]


async def check_another_users_private_files_count_on_the_disk(sandboxes):
    sandbox_id = await live(sandboxes)
    script = "mkdir -m 700 own; for n in $(seq 600); do head -c 1M /dev/zero > own/$n; sleep 0.05; done; echo all"
    await printed(sandboxes, "chown ada .", sandbox_id)
    result = await bash(sandboxes, script, sandbox_id, user="ada")
    assert (result.limit, result.stdout) == ("disk", "")


async def check_only_the_harness_calls_the_model_whoever_it_runs_as(sandboxes):
    async def reply(reader, writer):
        await reader.read(4)
        writer.write(b"reply\n")
        writer.close()

    call = f"exec 3<>/dev/tcp/127.0.0.1/{PROXY_PORT}; echo POST >&3; read first _ <&3; echo $first"
    async with await asyncio.start_server(reply, "127.0.0.1", 0) as server:
        for user in ("root", "ada"):
            fields = {"user": user, "proxy": server.sockets[0].getsockname()}
            script = f"{call}; (exec 3>&-; {call}); {call}"
            assert await printed(sandboxes, script, await live(sandboxes), **fields) == ["reply", "HTTP/1.1", "reply"]


async def check_a_replaced_folder_of_tools_is_restored(sandboxes):
    sandbox_id = await live(sandboxes, storage_mb=100)
    script = """cp -a /usr/bin /copy; rm /copy/grep; cp /copy/true /copy/cat; rm -r /usr/bin
        /copy/cp -a /copy /usr/bin; echo /absent.so > /etc/ld.so.preload; ln -s /copy /usr/sbin"""
    await printed(sandboxes, script, sandbox_id)
    test = "echo a | cat | grep a; [ ! -e /etc/ld.so.preload -a ! -e /usr/sbin ]"
    assert await printed(sandboxes, test, sandbox_id, restore=Restore()) == ["a"]


async def check_a_fresh_root_on_an_image_is_read_only(sandboxes):
    sandbox_id = await sandboxes.create("/root/work", {"a": File(b"given\n")}, Environment(cpus=1))
    script = "whoami; nproc; cat a /tests/t; ls /srv; touch b /tmp/c /dev/shm/d; ! touch /new && ! cat /proc/version/x"
    fields = {"folders": {"/tests": {"t": File(b"test\n")}}}
    assert await printed(sandboxes, script, sandbox_id, **fields) == ["agent", "1", "given", "test", "adas"]
    assert await printed(sandboxes, "ls . /tmp", sandbox_id) == [".:", "a", "b", "/tmp:"]
    status = "print(open('/proc/self/status').read().split('CapBnd:')[1].split()[0])"
    assert int((await sandboxes.run(sandbox_id, Command([PYTHON, "-c", status]))).stdout, 16) == 0


async def check_a_dockerfile_is_built_and_leaves_no_mount_points(sandboxes):
    dockerfile = f"""FROM {sandboxes._settings.image}
        RUN rm /srv/adas && mkdir /made && chown ada /made
        USER ada
        RUN id -u > /made/by
        USER root
        RUN chown -R 5 /made/by && ls /opt /etc/hosts > /made/seen 2>&1; true
        """
    sandbox_id = await live(sandboxes, build={"Dockerfile": File(dockerfile.encode())}, startup=Startup(entrypoint=[]))
    script = "ls /srv; cat /made/by; stat -c %u /made /made/by; grep -c clawtree /made/seen; true"
    assert await printed(sandboxes, script, sandbox_id) == ["1000", "1000", "5", "0"]


ROOTLESS_CHECKS = [check for name, check in list(globals().items()) if name.startswith("check_")]


async def run_check(check, image, use_cgroups=True):
    sandboxes = Bubblewrap(replace(SETTINGS, image=image), use_cgroups=use_cgroups)
    try:
        await check(sandboxes)
    finally:
        await sandboxes.close()
    assert not list(Path(tempfile.gettempdir()).glob(f"{temp_folders.owner_prefix()}*"))


if __name__ == "__main__":
    print(id_map().name)
    for check in (*ROOTLESS_CHECKS, *LIVE_CHECKS):
        if check.__name__ in sys.argv[2:] or not sys.argv[2:]:
            print(check.__name__, flush=True)
            asyncio.run(run_check(check, sys.argv[1]))
