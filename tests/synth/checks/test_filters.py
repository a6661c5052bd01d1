"""Leaks and near-duplicates."""

import numpy as np
import pytest

from clawtree.core.embedding import Embedder
from clawtree.core.errors import InputError
from clawtree.core.records.rollout import Changes
from clawtree.core.sandboxing import File
from clawtree.synth.checks.duplicates import PromptIndex
from clawtree.synth.checks.leaks import find_leak

RESULT = '{"north": 135.5, "south": 40.0}'
LOG = "ok 1\nerror disk 7 is full\nok 2"


def files(texts):
    return {path: File(text.encode()) for path, text in texts.items()}


@pytest.mark.parametrize(
    ("prompt", "inputs", "outputs", "source"),
    [
        ("It should be North: 135.50, South: 40.", {}, {"out": RESULT}, "the prompt"),
        ("Add them up (4337, I think).", {"data": "4000 337"}, {"out": '{"sum": 4337}'}, "the prompt"),
        ("Is it order 4337 or 4338?", {"data": "4337 late"}, {"out": '{"late": 4337}'}, None),
        ("", {"notes": "We had north 135.5, south 40 then."}, {"out": RESULT}, "notes"),
        ("", {"data": RESULT}, {"out": RESULT}, "data"),
        ("", {"data": "id,name\n1,Ann"}, {"out": "id\tname\n1\tAnn"}, None),
        ("", {"data": LOG}, {"out": "error disk 7 is full"}, None),
        ("", {"data": RESULT}, {"backup/data": RESULT}, None),
        ("", {"moved": RESULT}, {"out": RESULT}, None),
        ("Of the top 3, count the reds.", {}, {"out": "3"}, None),
        ("Then write `all is done`.", {}, {"out": RESULT, "mark": "all is done"}, None),
    ],
)
async def test_a_result_that_can_be_copied_is_a_leak(prompt, inputs, outputs, source):
    solved = Changes(files(outputs), ["moved"])

    async def solve_without(path):
        return Changes() if path == "data" else solved

    leak = await find_leak(prompt, files(inputs), solved, solve_without)
    assert leak == (f"the content of out stands in {source}" if source else "")


def test_embeddings_match_the_models_published_similarities(embedder):
    """The sentences are from the quick start of the sentence-transformers library."""
    vectors = embedder(["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."])
    assert (vectors @ vectors[0]).tolist() == pytest.approx([1, 0.6660, 0.1046], abs=1e-3)


def test_prompts_that_only_open_alike_differ(embedder):
    opening = "Work only inside the workspace folder, and do not ask me anything. " * 19
    first, second = embedder(
        [opening + end * 30 for end in ("Rank the chess players by rating. ", "Fix the Python bug. ")]
    )
    assert first @ second < 0.9


def test_the_nearest_of_many_prompts_is_found():
    known = PromptIndex()
    vectors = np.eye(200, dtype=np.float32)
    for number, vector in enumerate(vectors):
        known.add(str(number), vector)
    assert [known.nearest(vectors[number]) for number in (0, 31, 199)] == [("0", 1), ("31", 1), ("199", 1)]


def test_an_embedder_that_cannot_be_loaded_is_named(tmp_path):
    with pytest.raises(InputError, match=r"--embedder .* cannot be loaded"):
        Embedder(str(tmp_path))
