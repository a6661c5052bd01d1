"""From the proxy through the log's format to the forest: each trained token has the context that the engine saw."""

import asyncio
import random
from dataclasses import replace

import numpy as np
import pytest

from clawtree.core.records.image_layout import rotary_positions
from clawtree.core.records.messages import Message
from clawtree.core.records.routed_experts import RoutedExperts
from clawtree.core.records.tokens import floats, ints
from clawtree.core.sampling import Sample
from clawtree.core.seeds import derive_seed
from clawtree.core.storage.packing import call_from, pack, unpack
from clawtree.proxy.chat import ChatRequest
from clawtree.proxy.sessions.call_tree import CallTree
from clawtree.trainer.batch import build_batch
from clawtree.trainer.settings import AlgorithmSettings
from tests.support.models import END, save_vision_model
from tests.support.proxy import spelled_out
from tests.support.records import make_rollout
from tests.support.vision import backend_of, picture, showing

SCREENS = [picture(0), picture(1), picture(2, (130, 70))]


def experts_of(tokens, start):
    return [derive_seed(tokens[: n + 1].tobytes()).to_bytes(8) for n in range(start, len(tokens) - 1)]


class Witness:
    """An engine that remembers each request. A token's log-probability is minus the number of its request."""

    def __init__(self, draws, placeholder):
        self.draws, self.requests = draws, []
        self.words = [*map(spelled_out, ["a", " a", "b;"]), ints([placeholder])]

    async def sample(self, request):
        words = self.draws.choices(self.words, [4, 2, 2, 1], k=self.draws.randrange(3))
        tokens = ints([*(token for word in words for token in word), END])[: request.max_tokens]
        logprobs, finish = floats([-len(self.requests)] * len(tokens)), "stop" if tokens[-1] == END else "length"
        self.requests.append((request, tokens))
        await asyncio.sleep(0)
        experts = RoutedExperts.of(experts_of(request.prompt + tokens, request.experts_from))
        return Sample(tokens, logprobs, ints([0] * len(tokens)), finish, experts=experts)


async def erratic_rollout(backend, draws, score):
    """Two callers at a time go on from any earlier point, and now and then rewrite what came before."""
    tree, histories = CallTree(), [[]]

    def user():
        return showing(draws.choice("xy"), *draws.choices(SCREENS, k=draws.choice([0, 0, 0, 1, 2])))

    async def ask():
        messages = [*draws.choice([histories[-1], draws.choice(histories)]), user()]
        if draws.random() < 0.3:
            messages[draws.randrange(0, len(messages), 2)] = user()
        reply = await (await backend.accept(tree, ChatRequest(messages, stop=[";"]), 0)).reply()
        histories.append([*messages, Message("assistant", reply.message.content.strip())])

    for _ in range(3):
        await asyncio.gather(ask(), ask())
    for call in tree.calls:
        call.label = draws.choice(["main", "side"])
    draws.choice(tree.calls).label = "main"
    return make_rollout(map(call_from, unpack(pack(tree.calls))), score=score)


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    return replace(
        backend_of(save_vision_model(tmp_path_factory.mktemp("qwen"), "qwen3_vl"), None), record_experts=True
    )


@pytest.mark.parametrize("seed", range(20))
async def test_a_target_has_the_tokens_images_positions_and_experts_of_its_sampling(backend, seed):
    draws = random.Random(seed)
    engine = Witness(draws, backend.renderer.image_processor.token)
    group = [await erratic_rollout(replace(backend, engine=engine), draws, score) for score in (0, 1)]
    forest = build_batch([group], AlgorithmSettings()).forest
    targets, ends = forest.targets, forest.subtree_end.numpy()
    assert len(targets.rows) == sum(len(call.reply) for each in group for call in each.calls if call.label == "main")
    for row, token, logprob in zip(targets.rows.tolist(), targets.tokens, targets.logprobs, strict=True):
        request, reply = engine.requests[-int(logprob)]
        path = np.flatnonzero(ends[: row + 1] > row)
        seen = (request.prompt + reply)[: len(path) + 1]
        assert len(path) >= len(request.prompt) and [*forest.tokens[path], token] == list(seen)
        shown = [replace(each, start=int(forest.depths[each.start])) for each in forest.media if each.start in path]
        assert shown == request.media
        assert (forest.positions[:, path].numpy() == rotary_positions(request.media, 0, len(path))).all()
        assert list(map(bytes, forest.routing.choices[path])) == experts_of(seen, 0)
    for call in (call for each in group for call in each.calls):
        assert len(call.experts) == call.length - max(call.shared, 1)
