import json
import shutil
import subprocess
import sys

import pytest

from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.errors import InputError
from tests.support.paths import FIXTURES

FIXTURE = FIXTURES / "app-v1"


def contents(source, seed, limit=None):
    return [(task.prompt, json.dumps(task.device.setup)) for task in load_tasks(source, seed, limit)]


@pytest.mark.parametrize("name", ["apps", "desktop", "miniwob"])
def test_heldout_tasks_are_fixed_and_apart_from_training(name):
    heldout = contents(f"{name}:heldout", 0)
    assert heldout == contents(name, 7) and len(set(heldout)) == len(heldout)
    train = contents(f"{name}:train", 0, 260)
    assert train != contents(f"{name}:train", 1, 260)
    part = 1 if name == "miniwob" else 0
    assert not {each[part] for each in train} & {each[part] for each in heldout}


def test_a_source_names_its_parts():
    assert {task.id.split("-")[0] for task in load_tasks("apps")} == {"trains", "contacts", "mail"}
    assert {task.id.split("-")[0] for task in load_tasks("apps:Trains:heldout")} == {"trains"}
    assert len({task.metadata["category"] for task in load_tasks("miniwob")}) == 130
    assert len({task.device.setup["seed"] for task in load_tasks("miniwob:click-button")}) == 100
    with pytest.raises(InputError, match="did you mean `click-button`"):
        load_tasks("miniwob:clik-button")


def test_miniwob_loads_without_its_package():
    code = "import sys, clawtree.bench.gui_tasks.miniwob as pages; pages.page_names(); print('miniwob' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize("below", ["", "lamps", "lamps/tasks.json"])
def test_a_stored_app_of_version_1_loads(below):
    first, second = load_tasks(str(FIXTURE / below))
    assert (first.id, second.id, first.device.max_steps) == ("lamps/hall-on", "lamps/watts", 4)
    assert first.device.setup["viewport"] == (360, 400)
    assert first.device.setup["solution"] == [{"action": "tap", "id": "hall"}]


@pytest.fixture
def app(tmp_path):
    return shutil.copytree(FIXTURE / "lamps", tmp_path / "lamps")


def test_files_as_windows_saves_them_read_alike(app):
    for path in list(app.iterdir()):
        text = path.read_text().replace('"op": "eq"', '"OP": "EQ"').replace("\n", "\r\n")
        path.unlink()
        path.with_name(path.name.upper()).write_text(text, encoding="utf-8-sig", newline="")
    assert list(load_tasks(str(app))) == list(load_tasks(str(FIXTURE)))


def test_mai_gyms_layout_needs_no_version_changes_manifest_or_oracle(app):
    task = {"id": "T01", "seed": 3, "instruction": "Go", "init": {"patch": [{"path": "note", "value": "x"}]}}
    task["goal"] = [{"source": "trajectory", "path": "ids", "op": "contains", "value": "hall"}]
    (app / "tasks.json").write_text(json.dumps({"env": "lamps", "version": "1.0.0", "tasks": [task]}))
    (app / "manifest.json").unlink()
    (app / "oracle.json").unlink()
    setup = load_tasks(str(app))[0].device.setup
    assert setup["options"] == {"seed": 3, "patch": [{"path": "note", "value": "x"}]}
    assert (setup["changes"], setup["solution"], setup["viewport"]) == (None, None, (390, 844))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 2', "upgrade Clawtree"),
        ('"op": "eq"', '"op": "equals"', "task hall-on, goal `on`: `op` is 'equals'; use one of"),
        ('"op": "eq"', '"op": "eq", "critcal": false', "did you mean `critical`"),
        ('"max_steps"', '"max_step"', "did you mean `max_steps`"),
        ("[0].on", "[0.on", "the path .* cannot be read"),
        ('"id": "watts"', '"id": "hall-on"', "two tasks with the id"),
        ('"action": "tap", "id": "desk"', '"action": "tap"', "near miss 1.* has no `id`"),
        ('"env":', '"env"', "line 3: this is not JSON"),
    ],
)
def test_a_mistake_is_named(app, old, new, message):
    (app / "tasks.json").write_text((app / "tasks.json").read_text().replace(old, new))
    with pytest.raises(InputError, match=rf"tasks\.json.*{message}"):
        load_tasks(str(app))
