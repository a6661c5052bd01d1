import aiohttp
import pytest

from clawtree.actors.learner.batch_metrics import describe_batch, prefix_lost
from clawtree.actors.rollout.gui.model import Model
from clawtree.core.records.rollout import Media, Step
from clawtree.jobs.reporting.health import MAX_PREFIX_LOST
from clawtree.proxy.sessions.session import Limits
from clawtree.trainer.settings import AlgorithmSettings
from tests.support.proxy import ScriptedEngine, running_proxy, scripted_backend
from tests.support.records import make_call, make_rollout


def first(**fields):
    return make_call(range(8), [8, 9], **fields)


def later(parent, shared, added=(50,), **fields):
    return make_call(added, [60], parent=parent, shared=shared, **fields)


@pytest.mark.parametrize(
    ("calls", "lost"),
    [
        ([first()], 0),
        ([first(), later(0, 10)], 0),
        ([first(), later(0, 2)], 0.8),
        ([first(), later(None, 0)], 1),
        ([first(), later(0, 10), later(0, 10, [51])], 2 / 22),
        ([first(), later(None, 0, label="subagent"), later(0, 10)], 0),
        ([first(), later(None, 0, label="side"), later(None, 0, range(7))], 0.3),
        ([first(), later(0, 10, label="summary"), later(1, 2)], 0),
        ([first(step=Step("a", None)), later(0, 2, step=Step("b", None))], 0),
        ([first(media=[Media("a", 3, 2)]), later(0, 3)], 0),
        ([first(media=[Media("a", 3, 2)]), later(0, 5)], 0.5),
    ],
    ids="one chain break anew back subagent side compaction gui image-dropped image-kept".split(),  # noqa: SIM905
)
def test_the_prefix_that_is_lost(calls, lost):
    assert prefix_lost([make_rollout(calls)]) == pytest.approx(lost)


async def test_a_time_in_the_system_prompt_loses_enough_for_a_warning(renderer):
    async def lost(times):
        lease, history = await proxy.admin.open(0, Limits(5)), []
        for time in times:
            history.append({"role": "user", "content": "Go on."})
            await Model(client, lease).reply([{"role": "system", "content": f"It is {time}."}, *history])
            history.append({"role": "assistant", "content": "Done."})
        return prefix_lost([make_rollout((await proxy.admin.close(lease)).calls)])

    backend = scripted_backend(renderer, ScriptedEngine("Done."))
    async with running_proxy(backend) as proxy, aiohttp.ClientSession() as client:
        assert await lost("111") == 0 and await lost("123") > MAX_PREFIX_LOST


def test_a_batch_has_each_harnesss_lost_prefix_and_the_main_agents_truncations():
    sound = make_rollout([first(finish="length"), later(0, 10), later(None, 0, label="side", finish="length")], score=0)
    broken = make_rollout([first(), later(0, 2)], harness="b", score=0)
    line = describe_batch([[sound], [broken]], AlgorithmSettings())
    assert (line["harness/h/prefix_lost"], line["harness/b/prefix_lost"], line["truncated_fraction"]) == (0, 0.8, 0.25)


def test_the_truncated_reward_is_that_of_the_rollouts_with_a_cut_reply():
    cut = [make_rollout([first(finish="length")], score=score) for score in (0, 0.5)]
    whole = make_rollout([first()], score=1)
    assert describe_batch([[*cut, whole]], AlgorithmSettings())["truncated_reward"] == 0.25
    assert "truncated_reward" not in describe_batch([[whole, whole]], AlgorithmSettings())


@pytest.mark.parametrize("end", ["finished", "repeats", "disk", "judge", "endpoint", "renderer", "device", "harness"])
def test_the_shares_of_the_ends_add_up(end):
    group = [make_rollout([first()], score=0), make_rollout([first()], score=1)]
    group[0].end = end
    group[1].end = "length"
    metrics = describe_batch([group], AlgorithmSettings())
    shares = {name: share for name, share in metrics.items() if name.startswith("end/") and share}
    assert shares == {f"end/{end}": 0.5, "end/length": 0.5}
