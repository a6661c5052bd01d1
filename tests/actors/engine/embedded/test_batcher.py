"""The batcher with each attention kernel, a GPU's included, against transformers' own output."""

import copy
import random
import weakref
from concurrent.futures import Future
from itertools import pairwise

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM

from clawtree.actors.engine.embedded import batcher as batcher_module
from clawtree.actors.engine.embedded.batcher import Batcher
from clawtree.actors.engine.embedded.kernels import segment_kernels
from clawtree.actors.engine.embedded.kernels.segment_kernels import CpuSegments, FlashSegments, PaddedSegments, Segment
from clawtree.actors.engine.embedded.kv_cache import Extent, KVCache
from clawtree.actors.engine.embedded.slots import held_tokens
from clawtree.actors.engine.settings import EngineSettings
from clawtree.core.records.tokens import ints
from clawtree.core.sampling import SampleRequest
from clawtree.trainer.attention.kernel_choice import first_correct
from clawtree.trainer.attention.kernels import AttentionShape
from clawtree.trainer.attention.scores import Scores
from clawtree.trainer.model.loading import load_model
from clawtree.trainer.model.packing import choose_attention
from tests.support import cuda_kernels
from tests.support.cuda_kernels import flash_on_the_cpu
from tests.support.models import ARCHITECTURES, plain_logprobs, save_model

KERNELS = [CpuSegments, FlashSegments, PaddedSegments]
TOKEN_NUMBERS = 2 * 2 * 2 * 8
"""What a small model caches for each token: layers, key and value, heads, size."""


def shape_on(device="cpu", dtype=torch.float32, size=16):
    return AttentionShape(4, 2, size, size, 0.3, dtype, torch.empty(0, device=device).device)


@pytest.fixture
def make_batcher(monkeypatch):
    """Unwritten slots of its cache hold NaN."""
    empty_layer = KVCache._empty_layer
    monkeypatch.setattr(KVCache, "_empty_layer", lambda *arguments: empty_layer(*arguments).fill_(torch.nan))

    def make(folder, kernel, slots, device="cpu", dtype="float32"):
        monkeypatch.setattr(batcher_module, "choose_segment_kernel", lambda shape: kernel)
        model = load_model(folder, dtype, device)
        assert choose_attention(model) is None
        return Batcher(model, EngineSettings(cache_gb=slots * TOKEN_NUMBERS * model.dtype.itemsize / 2**30))

    with flash_on_the_cpu():
        yield make


def run(batcher, requests):
    futures = [Future() for _ in requests]
    for request, future in zip(requests, futures, strict=True):
        batcher.add(request, future)
    while not batcher.idle:
        batcher.step()
    return [future.result() for future in futures]


@torch.no_grad()
def gaps(plain, request, sample):
    expected = plain_logprobs(plain, request.prompt + sample.tokens, len(sample.tokens), request.temperature)
    return (expected - torch.tensor(sample.logprobs)).abs()


def branching_gaps(batcher, folder):
    """Rounds of requests that go on from earlier ones, or part from them."""
    draws = random.Random(0)
    plain = AutoModelForCausalLM.from_pretrained(folder)
    known = [ints()]
    found = []
    for _ in range(4):
        stems = [known[-1], known[-1][:-5], draws.choice(known)[: draws.randrange(600)]]
        prompts = [stem + ints(draws.choices(range(300), k=draws.choice([1, 290]))) for stem in stems]
        requests = [SampleRequest(prompt, draws.randint(1, 5), 1.0, seed=n) for n, prompt in enumerate(prompts * 2)]
        for request, sample in zip(requests, run(batcher, requests), strict=True):
            found.append(gaps(plain, request, sample))
            known.append(request.prompt + sample.tokens)
        known.sort(key=len)
    return torch.cat(found)


@pytest.mark.parametrize(("kind", "slots"), [("llama", 20000), ("llama", 1500), ("llama", 500), ("qwen3", 3000)])
@pytest.mark.parametrize("kernel", KERNELS)
def test_each_kernel_gives_transformers_logprobs_through_sharing_and_eviction(
    make_batcher, tmp_path, kernel, kind, slots
):
    folder = save_model(tmp_path, kind, **ARCHITECTURES[kind])
    assert branching_gaps(make_batcher(folder, kernel, slots), folder).max() < 1e-3


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("kernel", [FlashSegments, PaddedSegments])
def test_in_bfloat16_they_are_close(make_batcher, tiny_model, kernel, device):
    assert branching_gaps(make_batcher(tiny_model, kernel, 1500, device, "bfloat16"), tiny_model).mean() < 0.06


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        self.calls.append((operator, options))
        return operator(*arguments, **(options or {}))


@pytest.mark.parametrize("kernel", [FlashSegments, PaddedSegments])
def test_a_gpus_decoding_step_holds_and_reads_a_preamble_once_in_few_calls(make_batcher, tiny_model, kernel):
    def decoding_step(count):
        batcher = make_batcher(tiny_model, kernel, 3000)
        preamble = ints(random.Random(0).choices(range(300), k=512))
        for task in range(count):
            batcher.add(SampleRequest(preamble + ints([task] * 5), 20, 1.0), Future())
        for _ in range(3):
            batcher.step()
        assert held_tokens(each.memory for each in batcher._running) == 512 + count * 25
        with Operators() as operators:
            batcher.step()
        return operators.calls

    few, many = decoding_step(3), decoding_step(30)
    assert len(many) == len(few)
    if kernel is FlashSegments:
        read = [options["seqused_k"] for operator, options in many if "flash" in str(operator)]
        assert [len(lengths) for lengths in read] == [30, 1] * 2
        assert read[0].max() < 25 and read[1].tolist() == [512]


def test_a_conversation_that_fills_most_of_the_cache_keeps_its_prefix(make_batcher, tiny_model):
    batcher = make_batcher(tiny_model, CpuSegments, 500)
    plain = AutoModelForCausalLM.from_pretrained(tiny_model)
    run(batcher, [SampleRequest(ints([9] * 40), 2, 1.0)])
    prompt = ints(random.Random(0).choices(range(300), k=300))
    for turn in range(4):
        request = SampleRequest(prompt, 4, 1.0)
        (sample,) = run(batcher, [request])
        assert gaps(plain, request, sample).max() < 1e-3
        assert turn == 0 or sample.cached_tokens == len(prompt) - 31
        assert batcher._cache.layers[0].shape[2] == 500
        prompt = prompt + sample.tokens + ints([turn] * 30)


def test_forgetting_frees_the_cache(make_batcher, tiny_model):
    batcher = make_batcher(tiny_model, CpuSegments, 500)
    run(batcher, [SampleRequest(ints([9] * 40), 2, 1.0)])
    layer = weakref.ref(batcher._cache.layers[0])
    batcher.forget()
    assert layer() is None


def test_the_cache_is_made_where_the_model_has_moved(tiny_model):
    model = load_model(tiny_model, "float32", "cpu")
    choose_attention(model)
    batcher = Batcher(copy.deepcopy(model).to("meta"), EngineSettings(cache_gb=0.001))
    batcher.model = model
    request = SampleRequest(ints([9] * 40), 2, 1.0)
    assert gaps(AutoModelForCausalLM.from_pretrained(tiny_model), request, *run(batcher, [request])).max() < 1e-3


@pytest.mark.parametrize("seed", range(5))
def test_extents_keep_their_contents_through_allocation_and_compaction(seed):
    draws = random.Random(seed)
    cache = KVCache(dict.fromkeys([0, 3], shape_on(size=1)), 200, torch.device("cpu"))
    live = {}
    moves = 0
    for number in range(150):
        length = draws.choice([*[draws.randint(1, 60)] * 30, 250])
        source = draws.choice(list(live)) if live else Extent()
        copied = Extent(source.start, min(source.length, draws.randrange(length)))
        expected = torch.arange(length) + 1000.0 * number
        expected[: copied.length] = live.get(source, expected)[: copied.length]
        while live and not cache.has_room(length, live):
            del live[draws.choice(list(live))]
        starts = [each.start for each in live]
        extent = cache.allocate(length, live, copied)
        moves += starts != [each.start for each in live]
        for layer in cache.layers:
            layer[:, :, extent.start + copied.length : extent.start + length, 0] = expected[copied.length :]
        live[extent] = expected
        ordered = sorted(live, key=lambda each: each.start)
        assert all(left.start + left.length <= right.start for left, right in pairwise(ordered))
        assert len(live) == 1 or sum(each.length for each in live) <= 200
        for each, contents in live.items():
            assert all((layer.narrow(2, each.start, each.length)[..., 0] == contents).all() for layer in cache.layers)
    assert 0 < moves < 50


@pytest.mark.parametrize("kernel", KERNELS)
def test_each_kernel_passes_the_test_at_start(monkeypatch, kernel):
    monkeypatch.setattr(segment_kernels, "BATCH_KEYS", 500)
    with flash_on_the_cpu():
        assert segment_kernels.kernel_error(kernel, shape_on()) < 1e-5
        assert segment_kernels.kernel_error(kernel, shape_on(dtype=torch.bfloat16)) < 0.02


@pytest.mark.gpu
def test_flash_attention_passes_the_test_at_start_on_cuda():
    assert segment_kernels.choose_segment_kernel(shape_on("cuda", torch.bfloat16, 128)) is FlashSegments


def test_an_operator_whose_lse_is_laid_out_otherwise_in_decoding_is_passed_over(caplog):
    def forward(query, key, value, bounds_q, bounds_k, longest_q, *arguments, **options):
        output, lse, *rest = cuda_kernels._forward(
            query, key, value, bounds_q, bounds_k, longest_q, *arguments, **options
        )
        return output, lse.T.reshape(lse.shape) if longest_q == 1 else lse, *rest

    with flash_on_the_cpu(forward):
        shape = shape_on(dtype=torch.bfloat16)
        assert first_correct([FlashSegments, PaddedSegments], shape, segment_kernels.kernel_error) is PaddedSegments
    assert "FlashSegments has a relative error" in caplog.text


@pytest.mark.parametrize("kernel", [FlashSegments, PaddedSegments])
def test_a_gpus_kernels_keep_to_their_device_and_read_nothing_back(kernel):
    """The meta device has PyTorch's shape functions for CUDA, and no values."""
    query = torch.empty(1, 4, 71, 128, dtype=torch.bfloat16, device="meta")
    attend = kernel([Segment(1, 700, 300), Segment(70, 3, 200)], True, query.device)
    output, lse = attend(query, query.new_empty(2, 2, 1000, 128), Scores(0.3, 40))
    assert (output.shape, output.dtype, output.device) == (query.shape, query.dtype, query.device)
    assert (lse.shape, lse.dtype) == (query.shape[:3], torch.float32)


@pytest.mark.parametrize(("prompt", "slots"), [(300, 3000), (20, 150)])
def test_a_reply_takes_room_as_it_grows_and_is_preempted_where_there_is_none(
    make_batcher, tiny_model, monkeypatch, prompt, slots
):
    monkeypatch.setattr(batcher_module, "FIRST_ROOM", 4)
    batcher = make_batcher(tiny_model, CpuSegments, slots)
    preamble = ints(random.Random(0).choices(range(300), k=prompt))
    requests = [SampleRequest(preamble + ints([task]), 40, 1.0, seed=task) for task in range(4)]
    futures = [Future() for _ in requests]
    for request, future in zip(requests, futures, strict=True):
        batcher.add(request, future)
    for _ in range(3):
        batcher.step()
    assert [each.capacity for each in batcher._running] == [prompt + 1 + 4] * 4
    preempted = False
    while not batcher.idle:
        batcher.step()
        preempted |= any(each.logprobs for each in batcher._waiting)
    assert preempted == (slots == 150)
    plain = AutoModelForCausalLM.from_pretrained(tiny_model)
    for request, future in zip(requests, futures, strict=True):
        assert len(future.result().tokens) == 40 and gaps(plain, request, future.result()).max() < 1e-3
