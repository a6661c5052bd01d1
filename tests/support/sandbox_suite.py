"""What every kind of sandbox must do. Each `check_` function takes sandboxes that have `SETTINGS`."""

import asyncio
import os
import secrets
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import PROXY_PORT, PYTHON, Command, File
from tests.support.commands import wait_until

SETTINGS = SandboxSettings(memory_mb=128, processes=32, output_mb=1, file_mb=1, disk_mb=4)
WORKDIR = "/root/.openclaw/workspace"


async def bash(sandboxes, script, sandbox_id=None, **fields):
    sandbox_id = sandbox_id or await sandboxes.create(WORKDIR, {})
    return await sandboxes.run(sandbox_id, Command(["bash", "-c", script], **{"timeout_s": 60} | fields))


def unique_sleep():
    return f"sleep 600.{secrets.randbelow(10**9)}"


def is_running(command):
    return any(process.info["cmdline"] == command.split() for process in psutil.process_iter(["cmdline"]))


async def check_identity_and_environment(sandboxes):
    result = await bash(
        sandboxes, "whoami; uname -n; pwd; env | cut -d= -f1 | sort | xargs; cat > /dev/stdout", stdin=b"in"
    )
    assert result.stdout.splitlines() == ["agent", "sandbox", WORKDIR, "HOME LANG PATH PWD SHELL SHLVL USER _", "in"]


async def check_no_capabilities(sandboxes):
    status = dict(line.split(":\t") for line in (await bash(sandboxes, "cat /proc/self/status")).stdout.splitlines())
    assert [int(status[f"Cap{kind}"], 16) for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")] == [0] * 5
    assert status["NoNewPrivs"] == "1"


async def check_the_host_is_hidden_and_read_only(sandboxes):
    with tempfile.NamedTemporaryFile() as private:
        script = f"""
            for path in {private.name} {__file__} /etc/shadow /home /var; do test -e $path && echo sees $path; done
            for path in / /usr /etc /etc/passwd /dev; do test -w $path && echo writes $path; done
            chmod --reference=/dev/null /dev/null && echo owns /dev/null
            touch a /tmp/a /root/a /dev/shm/a && echo works"""
        assert (await bash(sandboxes, script)).stdout == "works\n"


async def check_the_proxy_is_the_only_thing_reachable(sandboxes):
    def greet(reader, writer):
        writer.write(b"hello")
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        address = server.sockets[0].getsockname()
        script = f"cat < /dev/tcp/127.0.0.1/{PROXY_PORT}; cat < /dev/tcp/127.0.0.1/{address[1]}"
        assert (await bash(sandboxes, script, proxy=address)).stdout == "hello"
        assert (await bash(sandboxes, script)).stdout == ""
    with pytest.raises(Fault, match="proxy"):
        await bash(sandboxes, f"cat < /dev/tcp/127.0.0.1/{PROXY_PORT}", proxy=address)


async def check_only_the_workspace_outlives_a_command(sandboxes):
    sandbox_id = await sandboxes.create(
        WORKDIR, {"a/b.txt": File(b"one\n"), "run": File(b"echo ran", True), "empty": None}
    )
    sleep = unique_sleep()
    await bash(sandboxes, f"echo two >> a/b.txt; touch /tmp/t ~/t; setsid {sleep} & sleep 0.2", sandbox_id)
    assert not is_running(sleep)
    assert (await bash(sandboxes, "cat a/b.txt; ./run; rmdir empty && ls /tmp ~", sandbox_id)).stdout.split() == [
        *("one", "two", "ran", "/root:", "/tmp:")
    ]


async def check_limits(sandboxes):
    sleep = unique_sleep()
    assert (await bash(sandboxes, sleep, timeout_s=0.3)).limit == "time"
    assert (await bash(sandboxes, "yes")).limit == "output"
    hog = "head -c 300M /dev/zero | tail | sleep 30"
    assert (await bash(sandboxes, hog)).limit == "memory"
    assert (await bash(sandboxes, f"for n in $(seq 100); do {sleep} & done; wait")).limit == "processes"
    assert (await bash(sandboxes, "head -c 5M /dev/zero > big; stat -c %s big")).stdout == f"{1 << 20}\n"
    assert not is_running(sleep)
    within = await bash(sandboxes, "for n in $(seq 8); do sleep 0.7 & done; wait; exit 3")
    assert (within.code, within.limit) == (3, None)


async def check_memory_that_is_not_mapped_counts(sandboxes):
    code = """if True:
        import os, time
        for _ in range(600):
            os.write(os.memfd_create("held"), bytes(1 << 19))
        time.sleep(30)"""
    assert (await sandboxes.run(await sandboxes.create(WORKDIR, {}), Command([PYTHON, "-c", code]))).limit == "memory"


async def check_nothing_can_be_mounted(sandboxes):
    code = """if True:
        import ctypes
        libc = ctypes.CDLL(None)
        libc.unshare(0x10020000)  # New user and mount namespaces, in which it has every capability.
        fsopen = 430
        print(libc.syscall(fsopen, b"tmpfs", 0), libc.mount(None, b"/", None, 0x44000, None))  # MS_PRIVATE | MS_REC"""
    result = await sandboxes.run(await sandboxes.create(WORKDIR, {}), Command([PYTHON, "-c", code]))
    assert result.stdout == "-1 -1\n", result.stderr


async def check_all_that_a_command_adds_to_the_disk_counts(sandboxes):
    spread = "for folder in . /tmp ~ /dev/shm /out; do head -c 900K /dev/zero > $folder/f; done"
    locked = "mkdir d; for n in $(seq 5); do head -c 1M /dev/zero > d/$n; done; chmod 0 d ."
    for script in (spread, locked, "touch $(seq 300)"):
        assert (await bash(sandboxes, script, writable=["/out"])).limit == "disk", script
    # It goes on writing, because others who free space on this disk put off the measurement.
    deleted = "for n in $(seq 200); do exec {held}> f; rm f; head -c 1M /dev/zero >&$held; sleep 0.02; done"
    assert (await bash(sandboxes, deleted)).limit == "disk"


async def check_what_takes_no_new_space_does_not_count(sandboxes):
    sandbox_id = await sandboxes.create(WORKDIR, {f"given/{n}": File(bytes(20_000)) for n in range(300)})
    script = (
        "head -c 1M /dev/zero > f; cp f g; for n in $(seq 9); do ln f hard$n; done; ln -s /usr soft; mkdir -m 0 locked"
    )
    assert (await bash(sandboxes, script, sandbox_id)).limit is None
    result = await bash(sandboxes, "stat -c %a locked; for n in 1 2 3; do cp f $n; done", sandbox_id)
    assert (result.stdout, result.limit) == ("0\n", None)  # A checker has a limit of its own.


async def check_space_cannot_be_taken_without_writing(sandboxes):
    code = """if True:
        import ctypes, errno, os, struct
        libc, file = ctypes.CDLL(None, use_errno=True), os.open("f", os.O_CREAT | os.O_RDWR)
        for mode in (0, 1):
            libc.fallocate(file, mode, ctypes.c_long(0), ctypes.c_long(1 << 19))
        libc.ioctl(file, 0x4030582A, struct.pack("hhqq24x", 0, 0, 0, 1 << 19))
        print(os.fstat(file).st_blocks, ctypes.get_errno() == errno.EOPNOTSUPP)
        os.posix_fallocate(file, 0, 5000)
        print(os.fstat(file).st_size)"""
    result = await sandboxes.run(await sandboxes.create(WORKDIR, {}), Command([PYTHON, "-c", code]))
    assert result.stdout == "0 True\n5000\n", result.stderr


async def check_a_planted_link_does_not_redirect_a_mount(sandboxes):
    with tempfile.TemporaryDirectory() as outside:
        Path(outside, "keep").touch()
        sandbox_id = await sandboxes.create(WORKDIR, {})
        await bash(sandboxes, f"ln -s {outside} reward; ln -s {outside} other; mkdir -p x/y; chmod 0 x .", sandbox_id)
        folders = {f"{WORKDIR}/reward": {"real": File(b"")}}
        assert (
            await bash(sandboxes, "ls reward; touch reward/new || echo no", sandbox_id, folders=folders)
        ).stdout == "real\nno\n"
        await sandboxes.destroy(sandbox_id)
        assert os.listdir(outside) == ["keep"]


async def check_a_missing_program_is_a_fault(sandboxes):
    with pytest.raises(Fault, match="cannot be started"):
        await sandboxes.run(await sandboxes.create(WORKDIR, {}), Command(["/no/such/program"]))
    with pytest.raises(Fault, match=r"sandbox: .*/no/such/folder"):
        await bash(sandboxes, "true", mounts={"/opt/x": "/no/such/folder"})


async def check_the_channel_to_the_owner_is_out_of_reach(sandboxes):
    code = """if True:
        import ctypes, os
        libc, pidfd_getfd = ctypes.CDLL(None), 438
        print({libc.syscall(pidfd_getfd, os.pidfd_open(pid), 1, 0) for pid in (1, os.getpid())})"""
    result = await sandboxes.run(await sandboxes.create(WORKDIR, {}), Command([PYTHON, "-c", code]))
    assert result.stdout == "{-1}\n", result.stderr


async def check_the_systems_python_runs(sandboxes):
    code = "import json, ssl, subprocess; print(json.loads(subprocess.check_output(['echo', '7'])))"
    assert (
        await sandboxes.run(await sandboxes.create(WORKDIR, {}), Command([PYTHON, "-I", "-c", code]))
    ).stdout == "7\n"


async def check_an_agents_signals_are_no_fault(sandboxes):
    namespace = (await bash(sandboxes, "readlink /proc/self/ns/pid")).stdout.strip()
    assert namespace.startswith("pid:")
    assert namespace != os.readlink("/proc/self/ns/pid")
    for script in ("kill -KILL -1; kill -KILL $$", "kill -STOP 1; kill -KILL 1; kill -TERM 1; kill -KILL $$"):
        result = await bash(sandboxes, script)
        assert (result.code, result.limit) == (137, None)


async def check_an_agent_that_reads_its_own_output_holds_nothing_up(sandboxes):
    async def keep_the_loop_busy():
        while True:
            await asyncio.sleep(0)
            time.sleep(0.003)

    busy, sleep = asyncio.create_task(keep_the_loop_busy()), unique_sleep()
    script = f"for n in $(seq 200); do echo x; sleep 0.002; read -t 0.001 < /proc/self/fd/1; done; {sleep}"
    try:
        assert (await bash(sandboxes, script, timeout_s=2)).limit == "time"
    finally:
        busy.cancel()


async def check_interrupting_is_the_time_limit(sandboxes):
    sandbox_id, sleep = await sandboxes.create(WORKDIR, {}), unique_sleep()
    running = asyncio.create_task(bash(sandboxes, f"echo begun; {sleep}", sandbox_id))
    await asyncio.to_thread(wait_until, lambda: is_running(sleep))
    await sandboxes.interrupt(sandbox_id)
    assert ((await running).limit, running.result().stdout) == ("time", "begun\n")


async def check_cancelling_ends_the_sandbox(sandboxes):
    sleep = unique_sleep()
    running = asyncio.create_task(bash(sandboxes, sleep))
    await asyncio.to_thread(wait_until, lambda: is_running(sleep))
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)
    assert not is_running(sleep)


async def check_a_live_workspace_is_edited_through_no_link(sandboxes):
    with tempfile.TemporaryDirectory() as outside:
        Path(outside, "secret").write_text("host")
        sandbox_id = await sandboxes.create(WORKDIR, {"old/deep/a": File(b""), "kept": File(b"12345")})
        script = f"""
            ln -s {outside} folder; ln -s {outside} other; ln -s {outside}/secret file; mkfifo pipe
            mkdir -p taken/x locked; chmod 0 locked; touch ready
            until [ -e last ]; do sleep 0.02; done
            cat folder/secret file taken locked/new; echo +owned >> new/run.sh && touch new/mine && new/run.sh; ls -A
        """
        running = asyncio.create_task(bash(sandboxes, script, sandbox_id))
        while not running.done() and not await sandboxes.peek(sandbox_id, ["ready"], 1):
            await asyncio.sleep(0.02)
        seen = await sandboxes.peek(sandbox_id, ["folder/secret", "file", "pipe", "kept", "old", "absent"], 3)
        assert seen == {"file": File(b"", link=True), "pipe": File(b""), "kept": File(b"123"), "old": None}
        written = {name: File(b"a\n") for name in ("folder/secret", "file", "taken", "locked/new")}
        written |= {"new/run.sh": File(b"#!/bin/sh\necho ran", executable=True), "last": None}
        await sandboxes.edit(sandbox_id, ["old", "other/secret", "pipe", "absent/a"], written)
        listed = "file folder kept last locked new other ready taken".split()  # noqa: SIM905
        assert (await running).stdout.split() == [*"aaaa", "ran+owned", *listed]
        assert [(path.name, path.read_text()) for path in Path(outside).iterdir()] == [("secret", "host")]


async def check_a_resumed_command_finds_the_temporary_files(sandboxes):
    for workdir, found in (("/workspace", "a\nb\n"), (WORKDIR, "a\n")):
        sandbox_id = await sandboxes.create(workdir, {})
        await bash(sandboxes, "echo a > /tmp/a; echo b > ~/b; chmod 0 /tmp", sandbox_id)
        read = ["bash", "-c", "cat /tmp/a ~/b"]
        assert (await sandboxes.run(sandbox_id, Command(read, resumes=True))).stdout == found
        assert (await sandboxes.run(sandbox_id, Command(read))).stdout == ""


CHECKS = [check for name, check in list(globals().items()) if name.startswith("check_")]
