# ruff: noqa: E501
import gzip
import json
import shutil

import pytest
from PIL import Image

from clawtree.core.errors import InputError
from clawtree.grounding.data.benchmarks import benchmark_named
from clawtree.grounding.data.datasets import read_dataset
from clawtree.grounding.data.items import Target
from tests.support.paths import FIXTURES

SHARDS = FIXTURES / "grounding-v1/androidcontrol"
BOX = Target("box", (40, 20, 100, 50))
MAI = {
    "id": "a",
    "img_filename": "a.png",
    "img_size": [400, 200],
    "bbox": [40, 20, 100, 50],
    "instruction": "Schließen",
}
CLAWGUI = {"id": "a", "image": "a.png", "image_size": [400, 200], "answer": [40, 20, 100, 50], "question": "Schließen"}
OWN = {"image_path": "a.png", "image_size": [400, 200], "instruction": "Schließen"}
TRIANGLE = Target("polygon", (10, 20, 50, 20, 30, 60))


@pytest.fixture
def read(tmp_path):
    for name in ("images/a.png", "offline_images/os_mac/b.png"):
        (tmp_path / name).parent.mkdir(parents=True)
        Image.new("RGB", (400, 200)).save(tmp_path / name)

    def read(content, benchmark="screenspot-pro", name="items.json", limit=None):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return [item for item, _ in read_dataset(tmp_path / name, benchmark_named(benchmark), None, limit)]

    return read


@pytest.mark.parametrize(
    ("benchmark", "name", "record", "target", "labels"),
    [
        ("screenspot-pro", "word.json", MAI | {"group": "CAD", "ui_type": "icon"}, BOX, {"group": "cad", "ui_type": "icon"}),
        ("screenspot-v2", "screenspot_web_v2.json", {"img_filename": "a.png", "bbox": [40, 20, 60, 30], "instruction": "Schließen", "data_type": "text", "data_source": "shop"}, BOX, {"platform": "web", "ui_type": "text"}),
        ("screenspot-v2", "all.json", MAI | {"platform": "v2", "application": "screenspot_mobile_v2"}, BOX, {"platform": "mobile"}),
        ("ui-vision", "element_grounding_spatial.json", {"image_path": "a.png", "image_size": [400, 200], "prompt_to_evaluate": "Schließen", "bbox": [40, 20, 100, 50]}, BOX, {"task_type": "spatial"}),
        ("mmbench-gui", "L2.json", OWN | {"index": 0, "image_path": "b.png", "platform": "os_mac", "bbox": [0.1, 0.1, 0.25, 0.25], "grounding_type": "basic", "data_type": "icon"}, BOX, {"platform": "macos", "grounding_type": "basic", "ui_type": "icon"}),
        ("mmbench-gui", "all.jsonl", CLAWGUI | {"platform": "macos", "grounding_type": "advanced"}, BOX, {"platform": "macos", "grounding_type": "advanced"}),
        ("osworld-g", "g.json", OWN | {"box_type": "bbox", "box_coordinates": [40, 20, 60, 30], "GUI_types": ["Slider"]}, BOX, {"ability": "fine-grained manipulation", "target": "box"}),
        ("osworld-g", "g.json", OWN | {"box_type": "polygon", "box_coordinates": [10, 20, 50, 20, 30, 60]}, TRIANGLE, {"target": "polygon"}),
        ("osworld-g", "g.json", CLAWGUI | {"box_type": "polygon", "answer": [10, 20, 50, 20, 30, 60]}, TRIANGLE, {"target": "polygon"}),
        ("osworld-g", "g.json", MAI | {"bbox": [10, 20, 60, 40, 30, 60]}, TRIANGLE, {"target": "polygon"}),
        ("osworld-g", "g.json", MAI | {"bbox": [0, 0, 0, 0], "ui_type": ["Label"]}, Target("refusal"), {"ability": "refusal", "target": "refusal"}),
        ("androidcontrol", "ac.json", CLAWGUI | {"answer": {"action": "click", "arguments": {"points": [[500, 100]]}, "candidate_bbox": [[0, 1, 2, 3]]}}, Target("click", (540, 240), "", ((0, 1, 2, 3),), (1080, 2400)), {"action": "click"}),
    ],
)  # fmt: skip
def test_each_format_gives_the_target_in_pixels(read, benchmark, name, record, target, labels):
    (item,) = read([record], benchmark, name)
    assert (item.instruction, item.size, item.target) == ("Schließen", (400, 200), target)
    assert item.labels == {key: (value,) for key, value in labels.items()}


def test_a_file_reads_alike_however_it_is_saved(read):
    records = [MAI, MAI | {"id": "b"}]
    shouted = [{key.upper(): value for key, value in record.items()} for record in records]
    lines = "\r\n\r\n".join(json.dumps(record, ensure_ascii=False) for record in shouted)
    clean = read(records)
    assert len(clean) == 2
    assert read([MAI | {"version": "1", "target": vars(BOX)}]) == clean[:1]
    assert read(lines.encode("utf-8-sig"), "ScreenSpot-Pro", "a.jsonl") == clean
    assert read(gzip.compress(lines.encode()), name="a.JSONL.GZ") == clean
    assert read(gzip.compress(json.dumps(records, indent=2).encode()), name="a.json.gz") == clean


def test_a_limit_spreads_over_the_file(read):
    assert [item.id for item in read([MAI | {"id": index} for index in range(9)], limit=3)] == ["0", "3", "6"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], "holds no records"),
        (b'{"id": 1}\n{"id": ', "line 2: this is not JSON"),
        (gzip.compress(b"[1, 2, 3]", mtime=0)[:-9], "damaged gzip"),
        (json.dumps([MAI], ensure_ascii=False).encode("cp1252"), "not UTF-8"),
        (json.dumps([MAI]).encode("utf-16"), "not UTF-8"),
        ([MAI | {"bbox": [1, 2, 3]}], "give a list of 4 numbers"),
        ([MAI | {"bbox": [1, 2, 3, float("nan")]}], "give a list of numbers"),
        ([MAI | {"bbox": [90, 20, 60, 30]}], "left, top, right, bottom"),
        ([MAI | {"img_size": [0, 5]}], "width and height in pixels"),
        ([MAI | {"bbox": [1, 2, 3, 4, 5, 6]}], "correct --benchmark"),
        ([MAI | {"img_filename": "gone.png"}], "give its folder as --images"),
        ([MAI | {"target": {"kind": "box"}, "version": 2}], "upgrade Clawtree"),
    ],
)
def test_wrong_input_names_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_androidcontrols_own_shards_give_the_steps_of_their_test_episodes(tmp_path, monkeypatch):
    """The shard was written with android_env's and TensorFlow's protocol buffers."""
    monkeypatch.setenv("CLAWTREE_CACHE", str(tmp_path / "cache"))
    found = read_dataset(SHARDS, benchmark_named("androidcontrol"), None, None)
    assert [item.target for item, _ in found] == [
        Target("open_app", text="Maps"),
        Target("click", (20, 40), boxes=((-5, 20, 200, 60),)),
        Target("type", text="café"),
        Target("scroll", text="down"),
        Target("button_press", text="back"),
    ]
    typing, folder = found[2]
    assert (typing.id, typing.instruction) == ("20412_2", "Find a café\nDone so far:\n1. Open Maps")
    with Image.open(folder / typing.image) as screenshot:
        assert (screenshot.size, screenshot.getpixel((0, 0))) == (typing.size, (60, 0, 0))

    shard = next(shutil.copytree(SHARDS, tmp_path / "cut").glob("android_*"))
    shard.write_bytes(gzip.compress(gzip.decompress(shard.read_bytes())[:-50]))
    with pytest.raises(InputError, match=r"cannot be unpacked .*; fetch it again"):
        read_dataset(shard, benchmark_named("androidcontrol"), None, None)
