"""The cache's limit, leases and recovery, with real images under both kinds of sandbox."""

import asyncio
import os
import random
import select
import sqlite3
import subprocess
import sys
from contextlib import closing

import docker
import pytest

from clawtree.actors.sandbox.images import cache
from clawtree.actors.sandbox.kinds import load_kind
from clawtree.cli.commands.images import prune
from clawtree.core.sandboxing import Command, Environment
from tests.support.commands import wait_until
from tests.support.images import built, printed, settings_for
from tests.support.registry import digest, gzipped, layer, shell_layer

pytestmark = pytest.mark.slow

SIZE = 1_000_000
_HOLDER = """
import asyncio, sys
from clawtree.core.sandboxing import Environment
from tests.support.images import built, images_for, settings_for

async def main(kind, folder, name):
    images = images_for(settings_for(kind, folder))
    await images.acquire(built(name) if name.startswith("FROM") else Environment(image=name))
    print("held", flush=True)
    await asyncio.sleep(600)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
def numbered(registry, request):
    """Images of about `SIZE`, which no other test has. Each can say how often it was downloaded."""

    class Numbered:
        def __init__(self):
            self.blobs = {}

        def __getitem__(self, number):
            content = layer({"number": f"{request.node.name} {number}", "filling": bytes(SIZE)})
            self.blobs[number] = digest(gzipped(content))
            return Environment(image=registry.push(f"numbered:{self.blobs[number][-12:]}", [content]))

        def downloads(self):
            return [registry.downloads().count(self.blobs[number]) for number in sorted(self.blobs)]

    return Numbered()


def with_room_for(count, settings):
    settings.images.cache_gb = (count + 0.5) * SIZE / 1e9
    return settings


def start_holder(settings, name):
    command = [sys.executable, "-c", _HOLDER, settings.name, settings.images.folder, name]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


async def use(images, environment):
    (await images.acquire(environment)).release()


async def test_the_least_recently_used_image_goes_first_and_none_that_is_in_use(settings, numbered, open_images):
    images = open_images(with_room_for(3, settings))
    held = await images.acquire(numbered[0])
    for number in (1, 2, 1, 3, 1):
        await use(images, numbered[number])
    assert numbered.downloads() == [1, 1, 1, 1]
    held.release()
    await use(images, numbered[0])
    await use(images, numbered[2])
    assert numbered.downloads() == [1, 1, 2, 1]


async def test_a_fetch_waits_for_room_until_another_process_lets_go_or_dies(settings, numbered, open_images):
    images = open_images(with_room_for(1, settings))
    await use(images, numbered[0])
    with start_holder(settings, numbered[0].image) as holder:
        assert await asyncio.to_thread(holder.stdout.readline) == "held\n"
        waiting = asyncio.create_task(images.acquire(numbered[1]))
        assert not (await asyncio.wait([waiting], timeout=0.5))[0]
        assert numbered.downloads() == [1, 0]
        holder.kill()
    await waiting
    assert await images.cache.size() < 1.5 * SIZE


async def test_an_image_that_is_larger_than_the_cache_runs_alone(settings, numbered, open_images):
    images = open_images(with_room_for(0, settings))
    for number in range(3):
        await use(images, numbered[number])
    assert SIZE <= await images.cache.size() < 1.5 * SIZE


@pytest.mark.long
async def test_tasks_that_each_need_two_images_do_not_wait_for_ever(settings, numbered, open_images, monkeypatch):
    monkeypatch.setattr(cache, "ROOM_PATIENCE_S", 0.2)
    images = open_images(with_room_for(1, settings))
    assert len({(await images.acquire(numbered[number])).id for number in range(2)}) == 2


async def test_fetching_ahead_evicts_old_images_and_none_that_it_fetched(settings, numbered, open_images):
    images = open_images(with_room_for(2, settings))
    await use(images, numbered[0])
    for number in (1, 2, 3):
        images.prefetch(numbered[number])
        await images.prefetched()
    assert numbered.downloads() == [1, 1, 1, 0]
    for number in (1, 2, 3):
        await use(images, numbered[number])
    assert numbered.downloads() == [1, 1, 1, 1]


async def test_prune_removes_all_that_is_not_in_use(settings, numbered, open_images, capsys, monkeypatch):
    if settings.name != "docker":
        monkeypatch.setenv("DOCKER_HOST", f"unix://{settings.images.folder}/no-engine")
    images = open_images(settings)
    await use(images, numbered[0])
    await images.acquire(numbered[1])
    await asyncio.to_thread(prune, settings.images.folder)
    assert capsys.readouterr().out.startswith("Removed ")
    for number in range(2):
        await use(open_images(settings), numbered[number])
    assert numbered.downloads() == [2, 1]


async def test_many_that_ask_at_once_share_one_download(settings, numbered, open_images):
    environment = numbered[0]
    actors = [open_images(settings) for _ in range(3)]
    found = await asyncio.gather(*(images.acquire(environment) for images in actors * 4))
    assert len({image.id for image in found}) == 1 and numbered.downloads() == [1]


@pytest.mark.long
async def test_what_was_made_just_before_a_reboot_is_made_anew(folder, numbered, open_images):
    settings = settings_for("bubblewrap", folder)
    images = open_images(settings)
    await use(images, numbered[0])
    with closing(sqlite3.connect(images.cache.folder / "index.sqlite")) as index, index:
        index.execute("UPDATE entries SET made = made - 3600")
    await use(images, numbered[1])
    with closing(sqlite3.connect(images.cache.folder / "index.sqlite")) as index, index:
        index.execute("UPDATE entries SET boot = 'an earlier one'")
    for number in range(2):
        await use(open_images(settings), numbered[number])
    assert numbered.downloads() == [1, 2]


@pytest.mark.long
async def test_a_process_may_be_killed_at_any_moment_of_a_pull_or_a_build(settings, registry, open_images):
    many = layer({f"many/{number}": "x" for number in range(2000)})
    base = registry.push("killed:1", [shell_layer(), many])
    dockerfile = (
        f"FROM {base}\nRUN echo a >> /log; sleep 0.2; echo b >> /log\nRUN --mount=type=cache,target=/c touch /c/x"
    )
    images = open_images(settings)
    await images.cache.size()
    entries = images.cache.folder / "entries"
    delays = random.Random(0)
    for _ in range(7):
        with start_holder(settings, dockerfile) as holder:
            _wait_for_work(holder, entries)
            await asyncio.sleep(delays.uniform(0, 0.8))
            holder.kill()
    assert await printed(settings, built(dockerfile), "cat /log; ls /many | grep -c .") == "a\nb\n2000\n"
    await use(open_images(with_room_for(0, settings)), built("FROM scratch"))
    assert os.listdir(entries) == ["scratch"]


def _wait_for_work(holder, entries):
    """Wait until a process has begun an entry, or has found all that it needs."""
    before = entries.stat().st_mtime_ns
    wait_until(lambda: entries.stat().st_mtime_ns != before or select.select([holder.stdout], [], [], 0)[0], 60)


@pytest.mark.long
async def test_docker_keeps_every_image_that_is_the_user_s(
    folder, engine, registry, numbered, open_images, monkeypatch
):
    monkeypatch.setenv("DOCKER_HOST", engine)
    images = open_images(with_room_for(0, settings_for("docker", folder)))
    with closing(docker.APIClient(engine)) as api:
        before = set(api.images(quiet=True, all=True))
        api.pull(numbered[0].image)
        earlier = await images.acquire(numbered[0])
        later = await images.acquire(numbered[1])
        api.pull(numbered[1].image)
        earlier.release()
        later.release()
        await use(images, built(f"FROM {numbered[0].image}\nWORKDIR /built"))
        with_volume = registry.push("with-volume:1", [shell_layer()], Volumes={"/data": {}})
        await use(images, built(f"FROM {with_volume}\nRUN --network=none --mount=type=tmpfs,target=/t true"))
        await use(images, numbered[2])
        last = await images.acquire(numbered[3])
        assert set(api.images(quiet=True, all=True)) - before == {earlier.id, later.id, last.id}
        assert api.inspect_image(numbered[1].image)["Id"] == later.id

        last.release()
        api.remove_image(last.id, force=True)
        assert api.inspect_image((await images.acquire(numbered[3])).id)


@pytest.mark.long
async def test_200_images_pass_through_a_cache_with_room_for_20(settings, registry, open_images):
    """24 images are in use at a time, which is more than fit. Docker is slow, so it runs only every tenth."""
    tops = [layer({"number": str(number), "filling": bytes(SIZE)}) for number in range(200)]
    names = [registry.push(f"many:{number}", [shell_layer(), top]) for number, top in enumerate(tops)]
    meter = open_images(settings)
    await use(meter, Environment(image=names[0]))
    first = await meter.cache.size()
    await use(meter, Environment(image=names[1]))
    each = await meter.cache.size() - first
    limit = first + 19 * each
    settings.images.cache_gb = limit / 1e9
    actors = [load_kind(settings.name).open(settings, ()) for _ in range(2)]
    coming = iter(range(200))
    sizes = []

    async def run_on(sandboxes, number):
        sandbox_id = await sandboxes.create("/workspace", {}, Environment(image=names[number], whole_root=True))
        result = await sandboxes.run(sandbox_id, Command(["cat", "/number"]))
        assert result.stdout == str(number), result
        sizes.append(await meter.cache.size())
        await sandboxes.destroy(sandbox_id)

    async def hold(number):
        image = await meter.acquire(Environment(image=names[number]))
        await asyncio.sleep(2)
        with closing(docker.APIClient(os.environ["DOCKER_HOST"])) as api:
            assert api.inspect_image(image.id)["RootFS"]["Layers"][-1] == digest(tops[number])
        sizes.append(await meter.cache.size())
        image.release()

    async def work(sandboxes):
        for number in coming:
            await sandboxes.prefetch(Environment(image=names[(number + 24) % 200]))
            await (hold(number) if settings.name == "docker" and number % 10 else run_on(sandboxes, number))

    try:
        await asyncio.gather(*(work(sandboxes) for sandboxes in actors * 12))
    finally:
        await asyncio.gather(*(sandboxes.close() for sandboxes in actors))
    print(f"The cache held at most {1 + (max(sizes) - first) / each:.2f} images")
    assert len(sizes) == 200 and max(sizes) <= limit + each / 2
    assert len(os.listdir(meter.cache.folder / "entries")) <= 2 * 20 + 1
    if settings.name == "docker":
        with closing(docker.APIClient(os.environ["DOCKER_HOST"])) as api:
            assert not api.images(f"{registry.host}/many")
            assert len([image for image in api.images() if abs(image["Size"] - each) < 100]) <= 20
