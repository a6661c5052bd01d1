"""Remembered text gets the tokens that tokenising the whole would give, and old text is not tokenised again."""

import functools
import json
import random

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, trainers
from tokenizers import pre_tokenizers as pre

from clawtree.actors.model_files.local import fetch_model
from clawtree.core.records.messages import Message, Tool
from clawtree.jobs.config.settings import DEFAULT_MODEL
from clawtree.proxy.chat import ChatRequest
from clawtree.proxy.rendering.control_tokens import ControlTokens
from clawtree.proxy.rendering.encoding import encoder
from clawtree.proxy.rendering.encoding.encoder import LONG_TEXT, Encoder, splits_at_sentences
from clawtree.proxy.rendering.encoding.words import WORD_PATTERNS
from clawtree.proxy.rendering.family_renderer import FamilyRenderer
from clawtree.proxy.rendering.renderer import Renderer
from clawtree.proxy.sessions.call_tree import CallTree
from tests.proxy.rendering.test_family_renderer import stand_in
from tests.support.proxy import ScriptedEngine, scripted_backend

BITS = [
    *[". "] * 6,
    *".  \n\t'\"-é\u0301\u00a0世。😀",
    "\r\n",
    "...",
    "'s",
    "the",
    "The",
    "1",
    "2345",
    "<|im_end|>",
    "<s>",
]
BYTES = pre.ByteLevel(add_prefix_space=False, use_regex=False)
SPLITTERS = {
    "gpt2": pre.ByteLevel(add_prefix_space=False),
    **{name: pre.Sequence([pre.Split(Regex(words), "isolated"), BYTES]) for name, words in WORD_PATTERNS.items()},
}
UNCERTAIN = {
    "bytes": BYTES,
    "prefix": pre.ByteLevel(add_prefix_space=True),
    "metaspace": pre.Metaspace(prepend_scheme="first", split=False),
    "other pattern": pre.Sequence([pre.Split(Regex(r"\S+\s*"), "isolated"), BYTES]),
}


def awkward(draws, bits):
    return "".join(draws.choices(BITS, k=bits))


@functools.cache
def definition_of(kind):
    """Trained on such text, so that it merges across whatever its words allow."""
    if kind == "smollm2":
        return (fetch_model(DEFAULT_MODEL, weights=False) / "tokenizer.json").read_text()
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = (SPLITTERS | UNCERTAIN)[kind]
    trainer = trainers.BpeTrainer(vocab_size=700, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator([awkward(random.Random(seed), 100) for seed in range(50)], trainer)
    tokenizer.add_special_tokens(["<|im_end|>", AddedToken("<s>", lstrip=True, rstrip=True)])
    return tokenizer.to_str()


@pytest.mark.parametrize("kind", ["smollm2", *SPLITTERS, *UNCERTAIN])
def test_a_shared_preamble_and_a_task_tokenise_as_the_whole_does(kind):
    tokenizer = Tokenizer.from_str(definition_of(kind))
    draws = random.Random(0)
    definition = json.loads(tokenizer.to_str())
    assert splits_at_sentences(definition) == (kind not in UNCERTAIN)
    cached = Encoder(tokenizer, definition, cache_bytes=100_000)
    preamble = awkward(draws, LONG_TEXT)
    for _ in range(15):
        shared = preamble[draws.randrange(9) : len(preamble) - draws.randrange(9)]
        text = awkward(draws, draws.randrange(3)) + shared + awkward(draws, draws.randrange(200))
        expected = tokenizer.encode(text, add_special_tokens=False).ids
        cached.encode(text).append(0)  # A caller owns what it is given.
        assert cached.encode(text).tolist() == expected


@pytest.mark.parametrize("added", ["Mr. X", AddedToken("etc.", rstrip=True)])
def test_text_is_not_cut_within_an_added_token(added):
    tokenizer = Tokenizer.from_str(definition_of("gpt2"))
    tokenizer.add_tokens([added])
    assert not splits_at_sentences(json.loads(tokenizer.to_str()))


def test_escaped_text_is_remembered_apart_from_control_tokens(monkeypatch):
    control = ControlTokens(Tokenizer.from_str(definition_of("qwen3")))
    text = awkward(random.Random(0), LONG_TEXT)
    remembered = [control.encode(each) for each in [text, control.escape(text)] * 2]
    monkeypatch.setattr(encoder, "LONG_TEXT", 10**9)
    assert remembered == [control.encode(each) for each in [text, control.escape(text)] * 2]
    assert remembered[0] != remembered[1]


def spy_on(cached, seen):
    tokenise = cached._tokenise
    cached._tokenise = lambda text: seen.append(text) or tokenise(text)


def test_the_cache_is_bounded_and_keeps_what_is_in_use():
    seen = []
    cached = Encoder(Tokenizer.from_str(definition_of("gpt2")), json.loads(definition_of("gpt2")), cache_bytes=50_000)
    spy_on(cached, seen)
    preamble, *tasks = ("".join(f"{name} {number} {'x' * 70}. " for number in range(30)) for name in range(20))
    for task in [*tasks, tasks[0]]:
        cached.encode(preamble + task)
    assert sum(piece.startswith(" 0 5 ") for piece in seen) == 1
    assert sum(piece.startswith(" 1 5 ") for piece in seen) == 2


def spied_renderer(family, seen, monkeypatch):
    """Return a renderer with every way to its tokenizer watched: the proxy's own, and transformers'."""
    tokenizer = stand_in()
    renderer = FamilyRenderer(tokenizer, family, enable_thinking=False) if family else Renderer(tokenizer)
    for each in (renderer._control._whole, renderer._control._plain):
        spy_on(each, seen)
    encode = tokenizer._encode_plus
    monkeypatch.setattr(tokenizer, "_encode_plus", lambda text, **rest: seen.append(text) or encode(text, **rest))
    return renderer


@pytest.mark.parametrize("family", [None, "qwen3", "qwen3.5"])
async def test_the_tenth_turn_of_a_long_conversation_tokenises_only_what_is_new(family, monkeypatch):
    monkeypatch.setattr(encoder, "LONG_TEXT", 10**9)  # Not thanks to the cache.
    seen = []
    tree = CallTree()
    call = '<tool_call>\n{"name": "read", "arguments": {}}\n</tool_call>'
    call = "<tool_call>\n<function=read>\n</function>\n</tool_call>" if family == "qwen3.5" else call
    engine = ScriptedEngine(*(f"Reply {turn}. {call}" for turn in range(1, 11)), encode=stand_in().encode)
    backend = scripted_backend(spied_renderer(family, seen, monkeypatch), engine)
    messages = [Message("system", "OLD" * 21_000), Message("user", "OLD")]
    for turn in range(1, 11):
        seen.clear()
        pending = await backend.accept(tree, ChatRequest(list(messages), [Tool("read", "OLD", {})]), 0)
        tokenised = "".join(seen)
        reply = (await pending.reply()).message
        messages += [reply, Message("tool", ("NEW" if turn == 9 else "OLD") * 100, tool_call_id=reply.tool_calls[0].id)]
    assert pending.prompt_tokens > 64_000
    assert "NEW" * 100 in tokenised and "Reply" not in tokenised and "OLD" not in "".join(seen)
    assert len(tokenised) < (2 if family else 1) * 450  # A family's tokens are spelled out, and tokenised once more.


@pytest.mark.parametrize("family", [None, "qwen3", "qwen3.5"])
def test_a_second_rollout_tokenises_little_more_than_its_task(family, monkeypatch):
    seen = []
    preamble = "".join(f"This is rule {number}. " for number in range(1000))
    renderer = spied_renderer(family, seen, monkeypatch)
    renderer.render([Message("system", "Monday. " + preamble), Message("user", preamble + "One task")], [])
    seen.clear()
    second = [Message("system", "Tuesday. " + preamble), Message("user", preamble + "Another")]
    tokens = renderer.render(second, [])
    assert len("".join(seen)) < 300
    monkeypatch.setattr(encoder, "LONG_TEXT", 10**9)
    assert tokens == renderer.render(second, [])
