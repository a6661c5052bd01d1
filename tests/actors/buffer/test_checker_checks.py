import asyncio

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.bench.tasks.sources import load_tasks
from tests.support.rollouts import write_task


async def test_one_worker_tries_a_checker_for_all_and_its_death_frees_the_others(tmp_path):
    buffer = RolloutBuffer(tmp_path / "run", {"shell": 1}, seed=0, retries=0)
    evaluation = asyncio.create_task(buffer.evaluate(load_tasks(str(write_task(tmp_path / "task"))), 4, 0))
    lost, second, third, fourth = [await buffer.assign(worker) for worker in "abcd"]
    assert await buffer.claim_checker_check(lost) == "control"
    waiting = asyncio.create_task(buffer.claim_checker_check(second))
    await asyncio.sleep(0)
    assert not waiting.done()

    await buffer.mark_dead("a", "it died")
    assert await waiting == "control"
    await buffer.claim_checker_check(lost)
    assert await buffer.claim_checker_check(third) == "control"
    waiting = asyncio.create_task(buffer.claim_checker_check(fourth))
    await buffer.pass_checker_check(third.ticket)
    assert await waiting == "none"
    evaluation.cancel()
    await buffer.close()
