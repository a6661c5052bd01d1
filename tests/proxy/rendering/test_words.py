"""Looking words and tokens up gives exactly what the tokenizer gives for the whole."""

import functools
import inspect
import json
import random
import subprocess
import sys

import pytest
from renderers.base import MODEL_RENDERER_MAP
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, trainers
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

from clawtree.actors.model_files.local import fetch_model
from clawtree.core.records.tokens import ints
from clawtree.jobs.config.settings import DEFAULT_MODEL
from clawtree.proxy.rendering.encoding import words
from clawtree.proxy.rendering.encoding.byte_level import ByteDecoder
from clawtree.proxy.rendering.encoding.encoder import Encoder
from clawtree.proxy.rendering.encoding.words import cuts_once
from clawtree.proxy.rendering.family_renderer import PUBLISHERS
from tests.proxy.rendering.test_encoder import SPLITTERS, UNCERTAIN, definition_of

ADDED = [
    AddedToken("<|im_end|>", special=True, normalized=False),
    AddedToken("<|im", normalized=False),
    AddedToken("a b", normalized=False),
    AddedToken("<strip>", special=True, lstrip=True, rstrip=True, normalized=False),
    AddedToken("word", single_word=True, normalized=False),
]
COMPOSED = AddedToken("x é", normalized=True)
COMMON = [*"    \n\n\r\t'.,_=sStTdm12", "'re", "'LL", "the", "x", "a", "b", "345", "<|im_end|>", "<|im"]
ASCII = [chr(code) for code in range(128)]
BEYOND = [*"é\u0301\u0338\u00a0\u0085\u2028\u3000\u017f\u212a²٣世。😀→\U000e01ef\U0001e5d0", "x e\u0301"]
RARE = ["<strip>", "word", "x é", "z" * 70]


def mixed(draws):
    """Return a short text, which is often all ASCII and seldom has a token that only the tokenizer finds."""
    bits = COMMON * 8 + ASCII + draws.choice([[], BEYOND * 2]) + draws.choice([[], [], RARE * 3])
    return "".join(draws.choices(bits, k=draws.randrange(60)))


@functools.cache
def merging_everything():
    """Trained without any cuts, so that a word cut in a wrong place gets other tokens."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = UNCERTAIN["bytes"]
    trainer = trainers.BpeTrainer(vocab_size=2500, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator([mixed(random.Random(seed)) for seed in range(2000)], trainer)
    return tokenizer.to_str()


def tokenizer_of(kind, added=ADDED):
    if kind == "smollm2":
        return AutoTokenizer.from_pretrained(fetch_model(DEFAULT_MODEL, weights=False)).backend_tokenizer
    tokenizer = Tokenizer.from_str(merging_everything())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = SPLITTERS[kind]
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_tokens(added)
    return tokenizer


def assert_same_tokens(tokenizer, texts):
    definition = json.loads(tokenizer.to_str())
    assert cuts_once(definition)
    encoder = Encoder(tokenizer, definition)
    for text in texts:
        assert encoder.encode(text).tolist() == tokenizer.encode(text, add_special_tokens=False).ids, ascii(text)


@pytest.mark.parametrize("controls_are_text", [False, True])
@pytest.mark.parametrize("kind", ["smollm2", *SPLITTERS])
def test_words_tokenise_as_the_whole_does(kind, controls_are_text):
    tokenizer = tokenizer_of(kind)
    tokenizer.encode_special_tokens = controls_are_text
    draws = random.Random(0)
    assert_same_tokens(tokenizer, [inspect.getsource(words), *(mixed(draws) for _ in range(1000))])


def test_an_added_token_is_found_where_its_characters_are_not_yet_composed():
    draws = random.Random(0)
    assert_same_tokens(tokenizer_of("qwen3", [COMPOSED]), ["x e\u0301", *(mixed(draws) for _ in range(300))])


@pytest.mark.parametrize("kind", ["smollm2", *UNCERTAIN])
def test_a_tokenizer_that_cuts_in_another_way_keeps_its_own(kind):
    assert not cuts_once(json.loads(definition_of(kind)))  # SmolLM2's own file also splits off digits.


def test_known_words_do_not_reach_the_tokenizer_and_their_number_is_bounded(monkeypatch):
    monkeypatch.setattr(words, "MAX_WORDS", 50)
    tokenizer = tokenizer_of("qwen3")
    asked = []
    by_word = words.WordTokenizer(tokenizer, json.loads(tokenizer.to_str()), lambda text: asked.append(text) or ints())
    by_word.encode("One café, and one café, too<|im_end|>")
    assert asked == [" café,"]
    by_word.encode(" ".join("x" * length for length in range(1, 200)))
    assert 0 < len(by_word._words) <= 50
    assert max(map(len, by_word._words)) <= words.LONG_WORD


@pytest.mark.parametrize("kind", ["smollm2", "qwen3"])
def test_any_tokens_decode_as_by_the_tokenizer(kind):
    tokenizer = tokenizer_of(kind, [*ADDED, COMPOSED, AddedToken("<é>"), AddedToken("<世>")])
    decoder = ByteDecoder(tokenizer)
    size = tokenizer.get_vocab_size()
    draws = random.Random(0)
    for _ in range(2000):  # Single bytes make broken characters, and a model may have more rows than tokens.
        tokens = draws.choices([*range(300), *range(size - 10, size + 3), *draws.sample(range(size), 50)], k=12)
        assert decoder.decode(ints(tokens)) == tokenizer.decode(tokens, skip_special_tokens=False)


def test_every_hub_name_of_the_renderers_package_is_looked_up():
    assert {name.partition("/")[0] for name in MODEL_RENDERER_MAP} <= PUBLISHERS


@pytest.mark.slow
def test_a_renderer_loads_without_torch_which_can_be_imported_afterwards():
    script = f"""
import importlib.util, pathlib, sys
from clawtree.proxy.rendering.family_renderer import load_renderer
from clawtree.proxy.hidden_imports import without_torch
with without_torch():
    renderer = load_renderer(pathlib.Path({str(fetch_model(DEFAULT_MODEL, weights=False))!r}), {DEFAULT_MODEL!r})
from clawtree.core.records.tokens import floats, ints
from clawtree.core.sampling import Sample
from clawtree.proxy.backends.logprobs import LogprobLister
sample = Sample(ints(renderer.tokenizer.encode("Hi")), floats([0]), ints([0]), "stop")
assert LogprobLister().entries(renderer.tokenizer, sample, 1)[0].token == b"Hi"
assert not {{"torch", "renderers"}} & sys.modules.keys() and importlib.util.find_spec("torch")
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
