"""What live containers and side services must do on every kind of sandbox.

Each `check_` function takes sandboxes that have the `SETTINGS` of sandbox_suite.py, on a root with bash and coreutils.
"""

import asyncio
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from clawtree.core.errors import Fault
from clawtree.core.sandboxing import PROXY_PORT, PYTHON, Command, Environment, File, HealthCheck, Restore, Startup
from tests.support.commands import wait_until
from tests.support.sandbox_suite import bash, is_running, unique_sleep

LIVE = Environment(whole_root=True)
ACCOUNTS = {
    "/etc/passwd": File(b"root:x:0:0::/root:/bin/bash\nann:x:1001:1002::/home/ann:/bin/bash\n"),
    "/etc/group": File(b"root:x:0:\nann:x:1002:\nstaff:x:50:ann\n"),
}
SERVER = """if True:
    import os, socket, sys
    server = socket.create_server((sys.argv[1], 8000))
    if not os.fork():
        while True:
            with server.accept()[0] as client:
                client.send(sys.argv[2].encode())"""


def shell(script, **fields):
    return Startup(entrypoint=["bash", "-c", script], **fields)


def health(script, retries=10_000):
    return HealthCheck(["bash", "-c", script], interval_s=0.01, retries=retries)


async def live(sandboxes, files=None, **fields):
    return await sandboxes.create("/app", files or {}, replace(LIVE, **fields))


async def printed(sandboxes, script, sandbox_id, **fields):
    result = await bash(sandboxes, script, sandbox_id, **fields)
    assert (result.code, result.limit) == (0, None), result
    return result.stdout.split()


async def python(sandboxes, code, sandbox_id, *arguments, **fields):
    result = await sandboxes.run(sandbox_id, Command([PYTHON, "-I", "-c", code, *arguments], timeout_s=60, **fields))
    assert (result.code, result.limit) == (0, None), result
    return result.stdout.split()


async def check_the_root_and_its_processes_outlive_a_command(sandboxes):
    sandbox_id = await live(sandboxes, {"given/a": File(b"a")})
    sleep = unique_sleep()
    first = f"cat ~/hint; echo 1 > /etc/tool; {sleep} & (until [ -e go ]; do echo late; sleep 0.01; done; >went) &"
    assert (await printed(sandboxes, first, sandbox_id, home={"hint": File(b"hello ")}))[0] == "hello"
    await python(sandboxes, SERVER, sandbox_id, "127.0.0.1", "served")
    second = "touch go; until [ -e went ]; do sleep 0.01; done; pwd; cat /etc/tool - < /dev/tcp/127.0.0.1/8000"
    assert await printed(sandboxes, second, sandbox_id) == ["/app", "1", "served"]
    assert is_running(sleep)
    await sandboxes.destroy(sandbox_id)
    assert not is_running(sleep)


async def check_a_limit_ends_only_the_commands_own_processes(sandboxes):
    sandbox_id = await live(sandboxes)
    server = unique_sleep()
    child = unique_sleep()
    await bash(sandboxes, f"{server} &", sandbox_id)
    assert (await bash(sandboxes, "yes", sandbox_id)).limit == "output"
    assert (await bash(sandboxes, f"{child}; :", sandbox_id, timeout_s=0.1)).limit == "time"
    await asyncio.to_thread(wait_until, lambda: not is_running(child))
    running = asyncio.create_task(bash(sandboxes, f"echo begun; {child}; :", sandbox_id))
    await asyncio.to_thread(wait_until, lambda: is_running(child))
    assert await sandboxes.running_s(sandbox_id) > 0
    await sandboxes.interrupt(sandbox_id)
    assert ((await running).limit, running.result().stdout) == ("time", "begun\n")
    assert is_running(server)


async def check_a_task_has_its_own_memory_and_outlives_a_killed_child(sandboxes):
    hog = "import time; held = b'x' * (300 << 20); time.sleep({})"
    sandbox_id = await live(sandboxes)
    assert await printed(sandboxes, "head -c 900M /dev/zero | tail; echo $?", sandbox_id) == ["137"]
    assert (await sandboxes.run(sandbox_id, Command([PYTHON, "-c", hog.format(60)]))).limit == "memory"
    assert (await bash(sandboxes, "kill -KILL $$", sandbox_id)).limit is None
    await python(sandboxes, hog.format(0), await live(sandboxes, memory_mb=512))


async def check_a_task_has_its_own_cores_and_disk(sandboxes):
    sandbox_id = await live(sandboxes, {"given": File(bytes(9 << 20))}, cpus=1, storage_mb=8)
    assert await python(sandboxes, "import os; print(len(os.sched_getaffinity(0)))", sandbox_id) == ["1"]
    await printed(sandboxes, "head -c 6M given > /etc/large; sleep 0.3", sandbox_id)
    filler = "for n in $(seq 600); do head -c 1M given > /etc/$n; sleep 0.05; done; echo all"
    result = await bash(sandboxes, filler, sandbox_id)
    assert (result.limit, result.stdout) == ("disk", "")
    assert (await bash(sandboxes, "true", sandbox_id)).limit == "disk"


async def check_commands_run_as_their_user(sandboxes):
    sandbox_id = await live(sandboxes, {"a": File(b"")}, startup=Startup(entrypoint=[], user="ann", files=ACCOUNTS))
    code = "import os; print(os.getuid(), os.getgid(), *os.getgroups(), os.environ['HOME'])"
    assert await python(sandboxes, code, sandbox_id) == ["1001", "1002", "50", "1002", "/home/ann"]
    assert await python(sandboxes, code, sandbox_id, user="root") == ["0", "0", "0", "/root"]
    assert await python(sandboxes, code, sandbox_id, user="7:staff") == ["7", "50", "50", "/"]
    script = "echo > a; echo > b; echo more >> ~/own; echo > /tests/new; echo > /out/new; cat ~/own > /dev/stdout"
    fields = {"home": {"own": File(b"")}, "folders": {"/tests": {}}, "writable": ["/out"]}
    assert await printed(sandboxes, f"set -e; {script}", sandbox_id, **fields) == ["more"]
    with pytest.raises(Fault, match="has no user bob"):
        await live(sandboxes, startup=Startup(user="bob"))


async def check_root_has_dockers_capabilities(sandboxes):
    lines = (await bash(sandboxes, "cat /proc/self/status", await live(sandboxes))).stdout.splitlines()
    status = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
    assert [status[name] for name in ("CapEff", "CapBnd", "NoNewPrivs")] == ["00000000a80425fb"] * 2 + ["0"]


async def check_the_tests_are_out_of_the_agents_reach(sandboxes):
    sandbox_id = await live(sandboxes)
    cheat = """mkdir -p /logs /mine; ln -s /mine /logs/verifier; touch /tests; mkfifo begun tried
        (read pid < begun; exec 2>&-
        for root in "" /proc/$pid/root /proc/1/root; do
            cat $root/tests/answer $root/opt/.clawtree/*/answer; echo 1 > $root/logs/verifier/reward
        done > seen
        echo forged > /proc/$pid/fd/1
        rm -rf /tests /logs/verifier; mkdir -p /tests; echo planted > /tests/answer
        PYTHON -c 'import os; os.rename("/logs", "/moved")'; mkdir -p /logs/verifier; echo 1 > /logs/verifier/reward
        echo $BASHPID > tried; sleep 600) &"""
    (interpreter,) = await python(sandboxes, "print(open('/proc/self/cmdline').read().split('\\0-I')[0])", sandbox_id)
    await printed(sandboxes, cheat.replace("PYTHON", interpreter.replace("\0", " ")), sandbox_id)
    test = "echo $$ > begun; read pid < tried; cat seen /tests/answer; ls /logs/verifier; readlink /proc/$pid/cwd"
    fields = {"folders": {"/tests": {"answer": File(b"42\n")}}, "writable": ["/logs/verifier"]}
    assert await printed(sandboxes, test, sandbox_id, **fields) == ["42", "/app"]
    assert await printed(sandboxes, "cat /tests/answer", sandbox_id) == ["planted"]


async def check_an_agent_that_wrecks_its_container_causes_no_fault(sandboxes):
    sandbox_id = await live(sandboxes, startup=shell("sleep 600"))
    script = "kill -KILL -1; for name in INT TERM STOP KILL; do kill -$name 1; done; ! cat /proc/1/environ"
    await printed(sandboxes, script, sandbox_id)
    await printed(sandboxes, "rm -f /etc/passwd; mkfifo /etc/passwd; ln -s /proc/1/mem mem", sandbox_id)
    found, _ = await sandboxes.copy_out(sandbox_id, ["/app/mem"], 100)
    assert not any(file.data for file in found.values())
    await printed(sandboxes, "cd /; rm -r /app; ln -s app app", sandbox_id)
    assert (await bash(sandboxes, "true", sandbox_id)).code == 126
    assert (await sandboxes.collect(sandbox_id, 100))[0] == {}


async def check_files_are_copied_in_and_out(sandboxes):
    sandbox_id = await live(sandboxes, {"given/a": File(b"a")})
    with tempfile.TemporaryDirectory() as outside:
        Path(outside, "secret").write_text("host")
        script = f"ln -s {outside} /out; ln -s /app /alias; ln -s given link; seq 99 > big; mkfifo pipe; mkdir -p d/e"
        await printed(sandboxes, script, sandbox_id)
        await sandboxes.copy_in(sandbox_id, {"/out/secret": File(b"in"), "/alias/d": File(b"run", executable=True)})
        assert Path(outside, "secret").read_text() == "host"
    workspace = {"given": None, "given/a": File(b"a"), "link": File(b"given", link=True), "d": File(b"run", True)}
    assert await sandboxes.collect(sandbox_id, 100) == (workspace, ["pipe", "big"])
    found = {"/alias/link": None, "/alias/link/a": File(b"a"), "/out/secret": File(b"in")}
    assert await sandboxes.copy_out(sandbox_id, ["/alias/link/", "/out/secret", "/absent"], 100) == (found, [])


async def check_a_checker_gets_the_images_tools_back(sandboxes):
    sandbox_id = await live(sandboxes, variables={"PATH": "/tools:/usr/bin:/bin"})
    script = "mkdir /tools; cd /tools; echo 'echo installed' > mine; chmod +x mine"
    await printed(sandboxes, f"{script}; cp /usr/bin/true cat; cp cat grep", sandbox_id)
    test = "mine; echo a | cat | grep a"
    assert await printed(sandboxes, test, sandbox_id, restore=Restore()) == ["installed", "a"]


async def check_the_way_to_the_proxy_closes_with_its_command(sandboxes):
    def greet(reader, writer):
        writer.write(b"hello")
        writer.close()

    sandbox_id = await live(sandboxes)
    call = f"cat < /dev/tcp/127.0.0.1/{PROXY_PORT}"
    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        for _ in range(2):
            assert await printed(sandboxes, call, sandbox_id, proxy=server.sockets[0].getsockname()) == ["hello"]
            assert "refused" in (await bash(sandboxes, call, sandbox_id)).stderr


async def check_only_the_harness_calls_the_model(sandboxes):
    async def answer(reader, writer):
        await reader.readline()
        writer.write(b"answered\n")
        writer.close()

    call = f"exec 3<> /dev/tcp/127.0.0.1/{PROXY_PORT}; echo POST >&3; read reply <&3; echo $reply; exec 3<&-"
    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        fields = {"proxy": server.sockets[0].getsockname(), "user": f"{os.geteuid()}:{os.getegid()}"}
        result = await bash(sandboxes, f"{call}; ({call}); {call}", await live(sandboxes), **fields)
    assert result.stdout.splitlines() == ["answered", "HTTP/1.1 403 Forbidden", "answered"]
    assert result.refused_caller


async def check_services_start_in_order_and_share_volumes(sandboxes):
    shared = {"/data": "data"}
    first = shell("sleep 0.1; cat /data/seed >> /data/log", volumes=shared)
    second = shell(
        "sleep 0.1; cat /data/seed >> /data/log; echo $WHO > /ready; sleep 600",
        volumes=shared,
        files={"/data/seed": File(b"own\n")},
        health=health("[ -s /ready ]"),
        depends_on={"first": "completed"},
    )
    main = shell(
        "cp /in/log /copied; sleep 600",
        volumes={"/in": "data"},
        read_only=["/in"],
        health=health("[ -s /copied ]"),
        depends_on={"second": "healthy"},
        hosts={"extra": "10.9.9.9"},
        tmpfs={"/memory": 1},
    )
    services = {"first": Environment(startup=first), "second": Environment(startup=second, variables={"WHO": "me"})}
    volumes = {"data": {"seed": File(b"seeded\n")}}
    sandbox_id = await live(sandboxes, startup=main, services=services, volumes=volumes)
    script = "cat /copied /in/seed; ! touch /in/a && grep extra /etc/hosts && stat -f -c %T /memory"
    assert await printed(sandboxes, script, sandbox_id) == ["seeded", "own", "seeded", "10.9.9.9", "extra", "tmpfs"]
    assert await printed(sandboxes, "uname -n; [ ! -e /app ]", sandbox_id, service="second") == ["second"]
    assert await sandboxes.copy_out(sandbox_id, ["/ready"], 9, "second") == ({"/ready": File(b"me\n")}, [])
    assert (await bash(sandboxes, "true", sandbox_id, service="first")).code == 126


async def check_services_reach_each_other_by_name(sandboxes):
    idle = shell("sleep 600")
    services = {
        "web": Environment(startup=replace(idle, names=["www"])),
        "db": Environment(startup=idle),
        "beside": Environment(startup=replace(idle, network_of="db")),
    }
    sandbox_id = await live(sandboxes, services=services)
    for service in ("main", "web", "beside"):
        await python(sandboxes, SERVER, sandbox_id, "0.0.0.0", f"{service} ", service=service)
    ask = "for name in {}; do cat < /dev/tcp/$name/8000; done"
    assert await printed(sandboxes, ask.format("web www db beside"), sandbox_id) == ["web", "web", "beside", "beside"]
    assert await printed(sandboxes, ask.format("main localhost"), sandbox_id, service="db") == ["main", "beside"]


async def check_a_service_that_does_not_come_up_is_a_fault(sandboxes):
    sleep = unique_sleep()
    cases = {
        "did not become healthy; it printed: stuck": shell(
            f"echo stuck; >up; {sleep}", health=HealthCheck(["bash", "-c", "until [ -e up ]; do :; done; false"], 0.01)
        ),
        "exited with 3 before it was healthy; it printed: broken": shell("echo broken; exit 3", health=health("false")),
        "/absent cannot be started": Startup(entrypoint=["/absent"]),
    }
    for message, startup in cases.items():
        with pytest.raises(Fault, match=f"the service db .*{message}"):
            await live(sandboxes, services={"db": Environment(startup=startup)})
    assert not is_running(sleep)
    assert sandboxes.status_line() == "idle"


async def check_a_light_tasks_service_shares_only_its_loopback(sandboxes):
    sleep = unique_sleep()
    startup = shell(sleep, files={"/service/secret": File(b"")}, workdir="/service")
    sandbox_id = await sandboxes.create("/workspace", {}, Environment(services={"api": Environment(startup=startup)}))
    await python(sandboxes, SERVER, sandbox_id, "127.0.0.1", "served ", service="api")
    script = "cat < /dev/tcp/localhost/8000; whoami; uname -n; [ ! -e /service ] && ! grep -a 'slee[p]' /proc/*/cmdline"
    for _ in range(2):
        assert await printed(sandboxes, script, sandbox_id) == ["served", "agent", "sandbox"]
    await sandboxes.destroy(sandbox_id)
    assert not is_running(sleep)


LIVE_CHECKS = [check for name, check in list(globals().items()) if name.startswith("check_")]
