import codecs
import json
import shutil

import pytest

from clawtree.bench.gui_tasks.phone import tasks as phone_tasks
from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.errors import InputError
from tests.support.paths import FIXTURES

SAMPLE = (FIXTURES / "phone-tasks-v1/android.yaml").read_text()


@pytest.fixture
def read(tmp_path):
    for name in ("notes.apk", "list.txt"):
        shutil.copy(FIXTURES / "phone-tasks-v1" / name, tmp_path)

    def read(content, limit=None):
        (tmp_path / "phone_tasks.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        assert phone_tasks.recognises(tmp_path)
        return phone_tasks.read(tmp_path, 0, limit)

    return read


def test_version_1(read):
    tasks = read(SAMPLE)
    note, count = tasks[0], tasks[1]
    assert (len(tasks), len(read(SAMPLE, limit=1)), set(tasks.needs)) == (2, 1, {"device"})
    assert (note.id, note.prompt, tasks.about(0).category) == ("add-note", "Save a note called milk.", "notes")
    assert (note.device.kind, note.device.max_steps, note.device.resets) == ("android", 8, True)
    assert note.device.setup["solution"][::2] == [
        {"kind": "click", "label": "Title"},
        {"kind": "click", "at": [270, 180]},
    ]
    assert {name: file.data for name, file in count.device.files.items()} == {
        "notes.apk": b"notes 1\n",
        "list.txt": b"tea\nrice\n",
    }
    assert json.loads(json.dumps(count.device.setup)) == count.device.setup


def test_a_task_without_a_reset_or_a_verifier_says_so(read):
    tasks = read("phone_tasks: 1\ndevice: iOS\ntasks:\n- {id: 7, goal: Call home, judged: True}")
    assert set(tasks.needs) == {"device", "judge", "reset"}
    assert (tasks[0].id, tasks[0].device.kind, tasks[0].device.judged, tasks[0].device.resets) == (
        "7",
        "ios",
        True,
        False,
    )


def test_values_stay_as_they_were_written(read):
    tasks = read(SAMPLE.replace("click: Title", "click: No").replace("type: milk", "type: 07:30"))
    assert tasks[0].device.setup["solution"][:2] == [
        {"kind": "click", "label": "No"},
        {"kind": "type", "text": "07:30"},
    ]


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + SAMPLE.replace("\n", "\r\n\r\n").encode(),
        SAMPLE.replace("phone_tasks", "Phone_Tasks").replace("goal:", "GOAL:").replace("click:", "Click:"),
    ],
    ids=["windows", "letter case"],
)
def test_untidy_files_read_like_clean_ones(read, content):
    assert list(read(content)) == list(read(SAMPLE))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("phone_tasks: 1", "phone_tasks: 2", "upgrade Clawtree"),
        ("phone_tasks: 1", "", "no version"),
        ("device: android", "device: palm", "use one of: android, harmony, ios"),
        ("device: android", "device: ios", "iOS offers no `apk`"),
        ("notes.apk", "absent.apk", "absent.apk cannot be read"),
        ("notes.apk", "../notes.apk", "leads out of"),
        ("count-items", "add-note", "task 2: the id `add-note` is taken"),
        ("category", "categroy", "did you mean `category`"),
        ("category: notes", "judged: true", "give one of them"),
        ("category: notes", "goal: Another", "line 11: .*`goal` is given twice"),
        ("[270, 180]", "[270]", "solution step 3: .* is no point"),
        ("- type: milk", "- finish", "make that its last step"),
        ("- type: milk", "- swipe: north", "use one of: up, down"),
        ("contains: rice", "matches: (rice", "no regular expression"),
        ("- app: com.example.notes", "- {app: a, equals: b}", "is for the output of `run`"),
        ("max_steps: 8", "max_steps: [8", r"line \d+: not YAML"),
    ],
)
def test_a_mistake_is_named(read, old, new, message):
    with pytest.raises(InputError, match=f"phone_tasks.yaml.*{message}|{message}.*put a copy"):
        read(SAMPLE.replace(old, new))


def test_text_tasks_are_never_claimed(tmp_path):
    for version in ("tasks-v1", "tasks-v2"):
        assert not any(map(phone_tasks.recognises, [FIXTURES / version, *(FIXTURES / version).rglob("*")]))
    shutil.copytree(FIXTURES / "tasks-v1", tmp_path / "mixed")
    (tmp_path / "mixed/phone_tasks.yaml").write_text(SAMPLE)
    assert not phone_tasks.recognises(tmp_path / "mixed") and not phone_tasks.recognises(tmp_path / "absent.yaml")
    assert phone_tasks.recognises(FIXTURES / "phone-tasks-v1/ios.yaml")


@pytest.mark.parametrize("place", ["phone_tasks.yaml", "phone/Phone_Tasks.yml"])
def test_phone_tasks_among_text_tasks_are_refused(tmp_path, place):
    shutil.copytree(FIXTURES / "tasks-v1", tmp_path / "mixed")
    path = tmp_path / "mixed" / place
    path.parent.mkdir(exist_ok=True)
    path.write_text("phone_tasks: 1\ntasks:\n- {id: a, goal: Call home, judged: true}")
    with pytest.raises(InputError, match=f"{place} holds tasks on a phone.*name that file"):
        load_tasks(str(tmp_path / "mixed"))
    assert "device" in load_tasks(str(path)).needs


def test_a_file_that_is_not_utf_8_is_refused(read):
    with pytest.raises(InputError, match="save it as UTF-8"):
        read(SAMPLE.encode("utf-16"))


def test_the_shipped_set_loads_by_its_name_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tasks = load_tasks("phone:contacts")
    assert (len(tasks), tasks[0].id, tasks[0].device.kind) == (5, "add-ada", "android")
    with pytest.raises(InputError, match="one of: phone:contacts"):
        load_tasks("phone:notes")
