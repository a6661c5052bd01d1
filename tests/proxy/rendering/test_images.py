import io
import json
import random

import pytest
from PIL import Image
from transformers import AutoTokenizer
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

from clawtree.actors.engine.vllm.wire import image_fields
from clawtree.actors.model_files.local import fetch_model
from clawtree.core.records.image_layout import fit_to_grid, image_layout
from clawtree.core.records.messages import IMAGE_NOTE, Message
from clawtree.core.records.rollout import call_media
from clawtree.core.sampling import SampleRequest
from clawtree.core.storage.images import data_url, from_data_url, image_hash
from clawtree.jobs.sft.chats import chats_of, read_chats, version_of
from clawtree.proxy.backends.prompts import build_prompt
from clawtree.proxy.chat import ApiError, ChatRequest
from clawtree.proxy.rendering.demonstrations import Demonstration, demonstrations_of, tokenize_demonstrations
from clawtree.proxy.rendering.family_renderer import FamilyRenderer, load_renderer
from clawtree.proxy.sessions.call_tree import CallTree
from clawtree.proxy.sessions.labels import identify
from clawtree.proxy.sessions.session import Limits, Session
from tests.support.models import END, make_tokenizer, save_vision_model
from tests.support.proxy import ScriptedEngine, text_of
from tests.support.vision import backend_of, converse, picture, showing

SCREENS = list(map(picture, range(3)))


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return save_vision_model(tmp_path_factory.mktemp("qwen"), "qwen3_vl")


def prompt_of(renderer, *messages, max_pixels=None):
    return build_prompt(renderer, CallTree(), ChatRequest(list(messages)), max_pixels)[1]


def test_smolvlm_is_prompted_as_it_was_trained():
    folder = fetch_model("HuggingFaceTB/SmolVLM-256M-Instruct", weights=False)
    prompt = prompt_of(load_renderer(folder, "smol"), showing("Open <image>.", SCREENS[0]))
    image = f"<fake_token_around_image><global-img>{'<image>' * 64}<fake_token_around_image>"
    expected = f"<|im_start|>User:{image}Open <image>.<end_of_utterance>\nAssistant:"
    assert AutoTokenizer.from_pretrained(folder).decode(list(prompt.tokens)) == expected
    assert prompt.tokens.count(image_layout(folder).token) == prompt.media[0].length == 64


@pytest.mark.parametrize(("kind", "side"), [("idefics3", 32), ("smolvlm", 34)])
def test_a_square_has_its_tag_and_its_whole_side_for_vllm_too(kind, side, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(folder := save_vision_model(tmp_path, kind))
    prompt = prompt_of(load_renderer(folder, kind), showing("a", *SCREENS[:2]))
    image = f"<fake_token_around_image><global-img>{'<image>' * 16}<fake_token_around_image>"
    text = f"<|im_start|>user\n{image * 2}a<|im_end|>\n<|im_start|>assistant\n"
    assert list(prompt.tokens) == tokenizer.encode(text)
    request = SampleRequest(prompt.tokens, 1, 1.0, media=prompt.media, images=prompt.images)
    sent = image_fields(request, image_layout(folder))
    assert sent["token_ids"] == tokenizer.encode(text.replace(image, "<image>"))
    assert Image.open(io.BytesIO(from_data_url(sent["content_parts"][0]["url"]))).size == (side, side)


def test_a_text_model_keeps_its_tokenizers_template(tmp_path):
    make_tokenizer().save_pretrained(tmp_path)
    (tmp_path / "chat_template.json").write_text('{"chat_template": "{{ messages[0].content[0].text }}"}')
    assert "hello" in text_of(prompt_of(load_renderer(tmp_path, "text"), Message("user", "hello")).tokens)


def test_a_familys_renderer_places_images_as_the_template_does(qwen):
    tokenizer = AutoTokenizer.from_pretrained(qwen)
    messages = [showing("a", *SCREENS[:2])]
    tokenizer.add_tokens(["<|endoftext|>", "<tool_response>", "</tool_response>", "<think>", "</think>"])
    family = FamilyRenderer(tokenizer, "qwen3-vl", layout=image_layout(qwen))
    prompt = prompt_of(family, *messages)
    assert prompt == prompt_of(load_renderer(qwen, "qwen", "template"), *messages)
    assert [(each.hash, each.length, each.columns) for each in prompt.media] == [
        (image_hash(s), 8, 2) for s in SCREENS[:2]
    ]


def test_only_a_system_message_without_tools_may_spell_the_call_tags(qwen):
    renderer = load_renderer(qwen, "qwen")
    text = "<tool_call><|im_end|>"
    tokens = prompt_of(renderer, Message("system", text), showing(text, SCREENS[0])).tokens
    assert (tokens.count(make_tokenizer().convert_tokens_to_ids("<tool_call>")), tokens.count(END)) == (1, 2)


def test_the_grid_is_the_published_one():
    draws = random.Random(0)
    for _ in range(500):
        width = draws.randint(40, 4000)
        height = draws.randint(40, 4000)
        most = draws.randint(10**5, 10**7)
        assert fit_to_grid(width, height, 32, 65536, most)[::-1] == smart_resize(height, width, 32, 65536, most)


def test_the_limit_on_pixels_scales_images_or_hides_them(qwen):
    renderer = load_renderer(qwen, "qwen")
    message = showing("a", picture(0, (320, 320)))
    assert [prompt_of(renderer, message, max_pixels=most).media[0].length for most in (None, 4096, 10**9)] == [
        25,
        4,
        25,
    ]
    hidden = prompt_of(renderer, message, max_pixels=0)
    assert not hidden.media and IMAGE_NOTE in text_of(hidden.tokens)


def test_an_image_at_a_url_is_not_fetched(qwen):
    prompt = prompt_of(load_renderer(qwen, "qwen"), Message("user", IMAGE_NOTE, images=["http://localhost:9/a.png"]))
    assert not prompt.media and IMAGE_NOTE in make_tokenizer().decode(list(prompt.tokens))


def test_a_broken_image_is_the_requests_error(qwen):
    Image.new("1", (9000, 9000)).save(huge := io.BytesIO(), "PNG")
    for data in (SCREENS[0][:200], b"text", huge.getvalue(), picture(0, (900, 2))):
        with pytest.raises(ApiError, match="an image cannot be read"):
            prompt_of(load_renderer(qwen, "qwen"), showing("a", data))


async def test_a_call_continues_until_an_image_leaves_the_history(qwen):
    rollout = await converse(backend_of(qwen, engine := ScriptedEngine("a", "b", "c")), SCREENS)
    first, second, third = rollout.calls
    assert second.shared == first.length and third.shared < first.media[0].start
    shown = [[each.hash for each in call_media(rollout.calls, index)] for index in range(3)]
    assert shown == [list(map(image_hash, each)) for each in (SCREENS[:1], SCREENS[:2], SCREENS[1:])]
    assert [list(request.images) for request in engine.requests] == shown


async def test_a_sampled_placeholder_comes_back_as_text(qwen):
    tokenizer = AutoTokenizer.from_pretrained(qwen)
    layout = image_layout(qwen)
    engine = ScriptedEngine("a<|image_pad|>", "b", encode=tokenizer.encode)
    first, second, third = (await converse(backend_of(qwen, engine), SCREENS, window=3)).calls
    assert layout.token in first.reply and third.shared == second.length
    assert "a<|image_pad|><|im_end|>" in tokenizer.decode(list(engine.requests[-1].prompt))
    assert image_fields(engine.requests[-1], layout)["token_ids"].count(layout.token) == 3


async def test_another_image_in_the_same_place_starts_a_branch(qwen):
    backend = backend_of(qwen, ScriptedEngine("a"))
    tree = CallTree()
    for screen in SCREENS[:2]:
        await (await backend.accept(tree, ChatRequest([showing("go", screen)]), 0)).reply()
    assert tree.context(0).tokens == tree.context(1).tokens
    assert tree.calls[1].shared == tree.calls[1].media[0].start


async def test_a_collected_conversation_is_taught_with_its_images(qwen, tmp_path):
    backend = backend_of(qwen, ScriptedEngine("a", "b"))
    session = Session(backend, 0, Limits(9, keep_requests=True), 60)
    messages = []
    for screen in SCREENS[:2]:
        request = ChatRequest([*messages, showing("go", screen)])
        turn = await session.accept(request, identify(request, {}, False))
        messages = [*request.messages, (await turn.reply).message]
        turn.deliveries = 1
    capture = session.close()
    lessons = list(demonstrations_of(capture.calls, ["main"], capture.images.__getitem__))
    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, chats_of(lessons))))
    for each in (lessons, next(read_chats(tmp_path / "chats.jsonl"))[1]):
        forced = tokenize_demonstrations(backend.renderer, each, 999)
        assert forced.images == capture.images
        assert [(c.added, c.media, c.positions) for c in forced.calls] == [
            (c.added, c.media, c.positions) for c in capture.calls
        ]


def test_a_chat_file_keeps_a_tools_image_and_the_white_space_around_one(tmp_path):
    said = [Message(role, f"goal:\n\n{IMAGE_NOTE}\n next", images=[data_url(SCREENS[0])]) for role in ("user", "tool")]
    said[1].tool_call_id = "1"
    chats = chats_of(
        Demonstration(ChatRequest(each), Message("assistant", "ok"), True) for each in (said, [showing("a")])
    )
    (tmp_path / "chats.jsonl").write_text(json.dumps(chats[0]))
    ((_, (lesson,)),) = read_chats(tmp_path / "chats.jsonl")
    assert [(each.content, each.images) for each in lesson.request.messages] == [(m.content, m.images) for m in said]
    assert list(map(version_of, chats)) == [2, 1]
