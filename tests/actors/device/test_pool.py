import asyncio
import io
from dataclasses import replace

import pytest
from PIL import Image

from clawtree.actors.device import backend_pool
from clawtree.actors.device.pool import DevicePool
from clawtree.actors.device.screenshots import png_size
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import Action, DeviceTask, Effect, Outcome, Screen
from clawtree.core.errors import Fault, InputError

CLICK = Action("click", (1, 1))
TASK = DeviceTask("toy")
Image.new("RGB", (4, 6), "teal").save(_buffer := io.BytesIO(), "PNG")
PNG = _buffer.getvalue()


class Toy:
    """A device that a test can hold up or break. Its reset tells which one it is."""

    def __init__(self, name):
        self.name, self.actions, self.alive, self.closed = name, [], True, False
        self.screen = Screen(PNG, 4, 6)
        self.free = asyncio.Event()
        self.free.set()

    async def reset(self, task):
        return self.name

    async def observe(self):
        return self.screen

    async def act(self, action):
        self.actions.append(action)
        await self.free.wait()
        if not self.alive:
            raise ConnectionResetError("unplugged")
        return Effect(reply=str(len(self.actions)))

    async def health(self):
        return self.alive

    async def score(self, ending):
        return Outcome(1)

    async def close(self):
        self.closed = True


class Toys:
    def __init__(self, capacity):
        self.capacity, self.made, self.slots, self.refusals, self.closed = capacity, {}, {}, {}, False

    async def start(self, slot):
        assert slot not in self.slots or self.slots[slot].closed
        if slot in self.refusals:
            raise self.refusals[slot]
        toy = self.slots[slot] = self.made[f"toy-{len(self.made)}"] = Toy(f"toy-{len(self.made)}")
        return toy

    async def close(self):
        self.closed = True


@pytest.fixture
async def make():
    pools = []

    def make(capacity=None, **settings):
        toys = Toys(capacity)
        pools.append(DevicePool(DeviceSettings(**settings), lambda kind, settings: toys))
        return pools[-1], toys

    yield make
    for pool in pools:
        await pool.close()


async def take(pool, toys, holder="worker"):
    lease = await pool.lease("toy", holder)
    return lease, toys.made[await pool.reset(lease, TASK)]


async def until(pool, **wanted):
    async with asyncio.timeout(60):
        while not wanted.items() <= (await pool.counts()).items():
            await asyncio.sleep(0.01)


async def waits(task):
    return not (await asyncio.wait([task], timeout=0.05))[0]


async def test_devices_start_on_demand_and_are_never_shared(make):
    pool, toys = make(count=3)
    first, _ = await take(pool, toys)
    assert len(toys.made) == 1
    await pool.release(first)
    in_use, peak = set(), 0

    async def episode():
        nonlocal peak
        lease, toy = await take(pool, toys)
        assert toy.name not in in_use
        in_use.add(toy.name)
        await asyncio.sleep(0.01)
        peak = max(peak, len(in_use))
        in_use.remove(toy.name)
        await pool.release(lease)

    await asyncio.gather(*(episode() for _ in range(20)))
    assert peak == len(toys.made) == 3


async def test_an_ended_lease_is_fenced(make):
    pool, toys = make(count=1)
    old, toy = await take(pool, toys)
    await pool.release(old)
    await take(pool, toys)
    await pool.release(old)
    with pytest.raises(Fault, match="ended"):
        await pool.act(old, 0, CLICK)
    assert toy.actions == []
    assert (await pool.counts())["leased"] == 1
    assert pool.status_line() == "toy: 1 leased, 0 spare, 0 broken, 0 restarts"


async def test_a_step_applies_once_however_it_is_retried(make):
    pool, toys = make()
    lease, toy = await take(pool, toys)
    toy.free.clear()
    cancelled, second = (asyncio.create_task(pool.act(lease, 0, CLICK)) for _ in range(2))
    assert await waits(second)
    cancelled.cancel()
    toy.free.set()
    assert await second == await pool.act(lease, 0, CLICK) == Effect(reply="1")
    with pytest.raises(Fault, match="another action"):
        await pool.act(lease, 0, Action("wait"))
    await pool.reset(lease, TASK)
    assert await pool.act(lease, 0, CLICK) == Effect(reply="2")


async def test_a_device_is_not_lent_again_while_its_last_action_runs(make):
    pool, toys = make(count=1)
    lease, toy = await take(pool, toys)
    toy.free.clear()
    running, queued = (asyncio.create_task(pool.act(lease, step, CLICK)) for step in range(2))
    assert await waits(running)
    await pool.release(lease)
    following = asyncio.create_task(take(pool, toys))
    assert await waits(following)
    toy.free.set()
    assert (await following)[1] is toy
    with pytest.raises(Fault, match="ended"):
        await queued
    assert len(toy.actions) == 1


async def test_a_crash_ends_the_lease_and_a_spare_steps_in(make):
    pool, toys = make(capacity=3, spares=1)
    (lease, toy), _ = await take(pool, toys), await take(pool, toys)
    await until(pool, live=3, spare=1)
    third = asyncio.create_task(take(pool, toys))
    assert await waits(third)
    toy.alive, toys.refusals = False, dict.fromkeys(range(3), Fault("device", "still unplugged"))
    with pytest.raises(Fault, match="unplugged"):
        await pool.act(lease, 0, CLICK)
    assert (await third)[1].alive
    with pytest.raises(Fault, match="unplugged"):
        await pool.score(lease, None)
    await pool.release(lease)
    await until(pool, live=2, leased=2, broken=1, restarts=0)
    toys.refusals = {}
    await until(pool, live=3, spare=1, broken=0, restarts=1)


async def test_a_device_that_died_on_the_shelf_is_not_lent(make):
    pool, toys = make(count=1)
    lease, toy = await take(pool, toys)
    await pool.release(lease)
    toy.alive = False
    assert (await take(pool, toys))[1] is not toy
    assert toy.closed


async def test_devices_are_recycled(make):
    pool, toys = make(count=1, recycle_after=2)
    used = []
    for _ in range(5):
        lease, toy = await take(pool, toys)
        used.append(toy.name)
        await pool.release(lease)
    assert used == ["toy-0", "toy-0", "toy-1", "toy-1", "toy-2"]
    await until(pool, recycled=2, restarts=0)


async def test_a_hung_action_is_a_fault(make):
    pool, toys = make()
    lease, toy = await take(pool, toys)
    pool._settings.timeout_s = 0.2
    toy.free.clear()
    with pytest.raises(Fault, match=r"`click` took over 0\.2 s"):
        await pool.act(lease, 0, CLICK)


@pytest.mark.parametrize(
    "damage", [{"png": PNG[:-5]}, {"png": b""}, {"png": PNG[:45] + b"\xff" + PNG[46:]}, {"width": 6, "height": 4}]
)
async def test_a_damaged_screenshot_is_a_fault(make, damage):
    pool, toys = make()
    lease, toy = await take(pool, toys)
    assert png_size((await pool.observe(lease)).png) == (4, 6)
    toy.screen = replace(toy.screen, **damage)
    with pytest.raises(Fault, match="screenshot"):
        await pool.observe(lease)


async def test_a_wait_among_broken_devices_ends_with_the_last_failure(make, monkeypatch):
    pool, toys = make(capacity=1, timeout_s=1)
    monkeypatch.setattr(backend_pool, "ALL_BROKEN_TIMEOUTS", 0)
    toys.refusals = {0: Fault("device", "phone A is unauthorized")}
    with pytest.raises(Fault, match=r"no toy device became available .* phone A is unauthorized"):
        await pool.lease("toy", "worker")


async def test_a_wrong_setting_is_reported_at_once(make):
    pool, toys = make(count=1)
    toys.refusals = {0: InputError("no such image")}
    with pytest.raises(InputError, match="no such image"):
        await pool.lease("toy", "worker")


async def test_those_who_die_or_give_up_keep_no_device(make):
    pool, toys = make(count=1)
    await take(pool, toys, "dead")
    cancelled, orphan, living = (asyncio.create_task(take(pool, toys, name)) for name in ("bored", "dead", "living"))
    assert await waits(living)
    cancelled.cancel()
    await pool.release_all("dead")
    await living
    with pytest.raises(Fault, match="died"):
        await orphan


async def test_closing_stops_everything(make):
    pool, toys = make(count=1, spares=1)
    lease, toy = await take(pool, toys)
    toy.free.clear()
    pending = [asyncio.create_task(pool.act(lease, 0, CLICK)), asyncio.create_task(take(pool, toys))]
    assert await waits(pending[1])
    await pool.close()
    assert all(isinstance(end, Fault) for end in await asyncio.gather(*pending, return_exceptions=True))
    assert toys.closed and all(toy.closed for toy in toys.made.values())
    assert (await pool.counts())["live"] == 0
