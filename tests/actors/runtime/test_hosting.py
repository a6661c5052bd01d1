import asyncio
import threading

import pytest
import ray

from clawtree.actors.runtime import hosting
from clawtree.actors.runtime.cluster import ray_cluster
from clawtree.actors.runtime.settings import RaySettings


@pytest.mark.slow
def test_a_learner_worker_answers_on_its_side_thread_while_it_computes():
    class Worker:
        def __init__(self):
            self._started = threading.Event()
            self._answered = threading.Event()

        async def compute(self):
            self._started.set()
            return self._answered.wait(120)

        async def answer(self):
            await asyncio.to_thread(self._started.wait)
            self._answered.set()

    with ray_cluster(RaySettings(dashboard=False)):
        worker = hosting.Actor(hosting.LearnerWorker, "run", Worker).remote
        other = hosting.Actor(hosting.Buffer, "run", asyncio.Lock).remote
        computing = hosting.submit(worker.compute)
        ray.get(hosting.submit(hosting.on_side_thread(worker).answer))
        assert ray.get([computing, hosting.submit(other.acquire)]) == [True, True]
