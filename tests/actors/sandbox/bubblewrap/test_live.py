"""Images and live containers with no daemon: for this user, and for users with subordinate ids and a single id."""

import asyncio
import glob
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from clawtree.actors.runtime import temp_folders
from clawtree.actors.sandbox.bubblewrap import image_files
from clawtree.actors.sandbox.live.started import LEAST_PROCESSES
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import Command, Environment, Startup
from tests.support import live_suite, rootless_suite
from tests.support.commands import wait_until
from tests.support.live_suite import LIVE_CHECKS, live
from tests.support.ordinary_user import USERS, ordinary_user
from tests.support.paths import ROOT
from tests.support.registry import entry, layer, shell_layer
from tests.support.rootless_suite import ROOTLESS_CHECKS, run_check, save_image
from tests.support.sandbox_suite import bash, is_running, unique_sleep
from tests.support.tiers import long_except

QUICK = [
    live_suite.check_the_root_and_its_processes_outlive_a_command,
    live_suite.check_the_tests_are_out_of_the_agents_reach,
    live_suite.check_a_checker_gets_the_images_tools_back,
    rootless_suite.check_root_inside_gains_nothing_on_the_node,
    rootless_suite.check_a_fresh_root_on_an_image_is_read_only,
]
BY_USER = [*ROOTLESS_CHECKS, live_suite.check_a_light_tasks_service_shares_only_its_loopback]
ZLIB = glob.glob("/usr/lib/*/libz.so.1")[0]
OWNER = """if True:
    import asyncio, sys, time
    from clawtree.actors.sandbox.bubblewrap.sandboxes import *
    async def main():
        sandboxes = Bubblewrap(SandboxSettings())
        sandbox_id = await sandboxes.create("/app", {}, Environment(whole_root=True))
        script = f"mkdir -p a/b; chown -R 5 a; chmod 700 a; setpriv --reuid 5 {sys.argv[1]} &"
        await sandboxes.run(sandbox_id, Command(["sh", "-c", script]))
        print(sandboxes.folder(sandbox_id).parent, flush=True)
        sys.stdin.read()
        await sandboxes.close()
    asyncio.run(main())"""


@pytest.fixture(scope="module")
def image():
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        os.chmod(folder, 0o755)
        patch.setenv("CLAWTREE_CACHE", f"{folder}/cache")
        yield save_image(Path(folder, "image.tar"))
        image_files.remove(Path(folder, "cache"))


def run_suite(prefix, image, checks, **variables):
    names = [check.__name__ for check in checks]
    command = [*prefix, sys.executable, "-m", "tests.support.rootless_suite", image, *names]
    env = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    result = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    id_map_name, *done = result.stdout.split()
    assert sorted(done) == sorted(names)
    return id_map_name


@pytest.mark.parametrize(
    "check",
    [pytest.param(each, marks=() if each in QUICK else pytest.mark.slow) for each in (*ROOTLESS_CHECKS, *LIVE_CHECKS)],
)
async def test_live_container(check, image):
    await run_check(check, image)


@pytest.mark.slow
async def test_the_watchdog_kills_only_the_largest_process(image):
    await run_check(live_suite.check_a_task_has_its_own_memory_and_outlives_a_killed_child, image, use_cgroups=False)


@pytest.mark.long
async def test_without_cgroups_a_fork_fails_at_the_limit_and_the_container_lives_on(image):
    code = """if True:
        import os, threading
        threading.stack_size(1 << 15)
        held = threading.Event()
        try:
            for count in range(5000):
                threading.Thread(target=held.wait, daemon=True).start()
        except RuntimeError:
            print(count, flush=True)
        os._exit(0)"""

    async def check(sandboxes):
        sandbox_id = await live(sandboxes, memory_mb=1024)
        (count,) = await live_suite.python(sandboxes, code, sandbox_id)
        assert LEAST_PROCESSES - 8 < int(count) < LEAST_PROCESSES
        assert await live_suite.printed(sandboxes, "echo on", sandbox_id) == ["on"]

    await run_check(check, image, use_cgroups=False)


@pytest.mark.parametrize("user", USERS)
@pytest.mark.parametrize(
    "checks", [pytest.param(BY_USER, marks=pytest.mark.slow), pytest.param(LIVE_CHECKS, marks=pytest.mark.long)]
)
def test_as_an_ordinary_user(user, checks, image):
    with ordinary_user(user) as (prefix, _):
        assert run_suite(prefix, image, checks).startswith({"single": "single", "subordinate": "sub", "own": ""}[user])


@pytest.mark.slow
def test_on_a_disk_without_overlays_the_image_is_copied(image, tmp_path):
    """A container's TMPDIR is itself an overlay, which cannot hold the upper layer of another."""
    for name in ("lower", "upper", "work", "merged"):
        (tmp_path / name).mkdir()
    mount = 'cd "$0"; mount -t overlay none -o lowerdir=lower,upperdir=upper,workdir=work merged; exec "$@"'
    prefix = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else []), "sh", "-ec", mount, tmp_path]
    checks = [
        rootless_suite.check_owners_are_kept_and_changed,
        rootless_suite.check_a_replaced_folder_of_tools_is_restored,
    ]
    run_suite(prefix, image, checks, TMPDIR=str(tmp_path / "merged"))
    script = (
        "import asyncio; from clawtree.actors.sandbox.bubblewrap import kind; print(asyncio.run(kind.check_live()))"
    )
    report = subprocess.check_output([*prefix, "env", "TMPDIR=merged", sys.executable, "-c", script], text=True)
    assert "copies its image" in report


@pytest.mark.slow
@pytest.mark.parametrize("user", long_except(USERS, USERS[-1]))
def test_a_killed_owner_leaves_nothing_that_its_user_cannot_remove(user):
    sleep = unique_sleep()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ordinary_user(user) as (prefix, _):
        with subprocess.Popen([*prefix, sys.executable, "-c", OWNER, sleep], **pipes) as owner:
            folder = Path(owner.stdout.readline().strip())
            wait_until(lambda: is_running(sleep), 30)
            family = psutil.Process(owner.pid).children(recursive=True)
            owner.kill()
        assert not psutil.wait_procs(family, 30)[1]
        assert folder.name.startswith("clawtree-") and folder.exists()
        subprocess.run([*prefix, sys.executable, "-c", OWNER, "true"], stdin=subprocess.DEVNULL, check=True)
    assert not folder.exists()


async def test_a_harness_for_glibc_runs_on_an_image_without_it(sandboxes, image, tmp_path):
    shutil.copy("/usr/bin/echo", tmp_path)
    tmp_path.chmod(0o755)
    bare = save_image(tmp_path / "bare.tar", [layer({"lib/ld-musl-x86_64.so.1": "", "usr/lib": None})])
    sandbox_id = await live(sandboxes, image=bare, mounts={"/opt/harness": str(tmp_path)})
    assert (await sandboxes.run(sandbox_id, Command(["/opt/harness/echo", "ran"]))).stdout == "ran\n"


async def test_an_images_preloaded_library_is_for_its_commands_alone(sandboxes, image, tmp_path):
    library = layer({"own.so": Path(ZLIB).read_bytes(), "etc/ld.so.preload": "/own.so\n"})
    preloading = save_image(tmp_path / "preloading.tar", [shell_layer(), library])
    before = set(psutil.Process().children())
    sandbox_id = await live(sandboxes, image=preloading)
    (keeper,) = set(psutil.Process().children()) - before
    assert "own.so" in (await sandboxes.run(sandbox_id, Command(["cat", "/proc/self/maps"]))).stdout
    with suppress(PermissionError):  # Only the node's root may look into process 1.
        assert "own.so" not in Path(f"/proc/{keeper.children()[0].pid}/maps").read_text()


@pytest.mark.parametrize("path", ["/opt/clawtree/init", "/way/in"])
async def test_no_volume_replaces_the_program_of_process_1(sandboxes, image, tmp_path, path):
    link = layer({entry("way/in", tarfile.SYMTYPE, linkname="/opt/clawtree/init"): ""})
    linked = save_image(tmp_path / "linked.tar", [link])
    with pytest.raises(Fault, match="which is Clawtree's"):
        await live(sandboxes, image=linked, startup=Startup(volumes={path: "own"}), volumes={"own": {}})


async def test_no_link_through_proc_replaces_the_program_of_process_1(sandboxes, image, tmp_path):
    """The link leads to /proc/self/root/own as the root is put together, and to /own once /proc is there."""
    files = {entry("opt", tarfile.SYMTYPE, linkname="/proc/self/root/own"): "", "own/clawtree/init/start.py": ""}
    with pytest.raises(Fault, match="which is Clawtree's"):
        await live(sandboxes, image=save_image(tmp_path / "linked.tar", [layer(files)]))


async def test_every_process_1_is_up_before_a_service_can_change_a_volume(sandboxes):
    """No process 1 would be started beside this link."""
    first = live_suite.shell("ln -s /absent /shared/ld.so.preload", volumes={"/shared": "etc"})
    main = Startup(entrypoint=[], volumes={"/etc": "etc"}, depends_on={"first": "completed"})
    sandbox_id = await live(sandboxes, startup=main, services={"first": Environment(startup=first)})
    assert await live_suite.printed(sandboxes, "readlink /etc/ld.so.preload", sandbox_id) == ["/absent"]


async def test_a_huge_account_is_no_fault(sandboxes):
    sandbox_id = await live(sandboxes)
    await sandboxes.run(sandbox_id, Command(["sh", "-c", "printf 'root:x:0:0::/%0900000d:/bin/sh' 0 > /etc/passwd"]))
    assert "too long" in (await sandboxes.run(sandbox_id, Command(["true"]))).stderr


async def test_very_deep_folders_are_left_out(sandboxes):
    sandbox_id = await live(sandboxes)
    await sandboxes.run(sandbox_id, Command(["mkdir", "-p", "/d" * 200]))
    found, left_out = await sandboxes.copy_out(sandbox_id, ["/d"], 1 << 20)
    assert len(found) == 65
    assert left_out == ["/d" * 65]


async def test_a_start_that_is_cancelled_spoils_no_later_one(sandboxes):
    for delay_s in (0, 0.001, 0.003, 0.01, 0.03, 0.06):
        starting = asyncio.create_task(live(sandboxes))
        await asyncio.sleep(delay_s)
        starting.cancel()
        await asyncio.gather(starting, return_exceptions=True)
    assert await live_suite.printed(sandboxes, "whoami", await live(sandboxes)) == ["root"]


async def test_a_container_that_is_killed_from_outside_is_a_fault(sandboxes):
    before = set(psutil.Process().children())
    sandbox_id = await live(sandboxes)
    (keeper,) = set(psutil.Process().children()) - before
    (first,) = keeper.children()
    keeper.kill()
    wait_until(lambda: not first.is_running() or first.status() == psutil.STATUS_ZOMBIE, 30)
    with pytest.raises(Fault, match="killed"):
        await bash(sandboxes, "true", sandbox_id)
    await sandboxes.close()
    assert not list(Path(tempfile.gettempdir()).glob(f"{temp_folders.owner_prefix()}*"))
