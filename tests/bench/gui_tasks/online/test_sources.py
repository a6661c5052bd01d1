import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from clawtree.bench.gui_tasks.online.benchmark import OnlineBenchmark
from clawtree.bench.gui_tasks.sources import NAMED, TASK_SETS, load_named
from clawtree.core.errors import InputError
from tests.support.online import copies

VOYAGE = {"web_name": "Shop", "id": "Shop--0", "ques": "Find a café.", "web": "https://shop.example/"}


ONLINE = [name for name in NAMED if isinstance(TASK_SETS.entry(name).load(), OnlineBenchmark)]


def ids(source, seed=0):
    return [task.id for task in load_named(source, seed, None)]


def test_nine_online_benchmarks_load_and_a_tenth_is_refused():
    assert len(ONLINE) == 9
    with pytest.raises(InputError, match=r"not supported.*osworld-verified"):
        ids("osworld-2:anywhere")


def test_androidworlds_tasks_of_one_goal_stay_together():
    heldout = ids("androidworld:heldout")
    for name, ending in (
        ("SystemWifiTurnOn", "Verify"),
        ("SystemWifiTurnOff", "Verify"),
        ("ExpenseDeleteDuplicates", "2"),
    ):
        assert (name in heldout) == (name + ending in heldout)


@pytest.mark.parametrize(("name", "sizes"), [("mobileworld", (91, 26)), ("androidworld", (99, 17))])
def test_the_shipped_names_split_the_same_way_for_every_seed(name, sizes):
    train, heldout = ids(f"{name}:train"), ids(f"{name}:HELDOUT")
    assert (len(train), len(heldout)) == sizes
    assert sorted(train + heldout) == sorted(set(ids(name)))
    assert ids(f"{name}:heldout", seed=7) == heldout


def test_tasks_carry_their_benchmarks_step_limits():
    first = load_named("mobileworld", 0, 1)
    assert (len(first), first[0].device.setup, first[0].device.max_steps) == (1, {"task": first.about(0).id}, 50)
    assert set(first.needs) == {"device"}
    android = {task.id: task.device for task in load_named("androidworld", 2, None)}
    assert (android["SystemWifiTurnOn"].max_steps, android["BrowserMultiply"].max_steps) == (10, 22)
    assert android["BrowserMultiply"].setup["seed"] == 32


def test_a_mobileworld_server_lists_its_gui_tasks(tmp_path):
    (tmp_path / "task").mkdir()
    tags = {"AcceptMeetingTask": ["lang-en"], "Tooled": ["agent-mcp"], "Asking": ["agent-user-interaction"]}
    listing = [{"name": name, "tags": each, "apps": ["Mail"]} for name, each in tags.items()]
    (tmp_path / "task/list").write_text(json.dumps(listing))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        side = "train" if "AcceptMeetingTask" in ids("mobileworld:train") else "heldout"
        assert ids(f"mobileworld:{url}") == ids(f"mobileworld:{url}/:{side}") == ["AcceptMeetingTask"]
        with pytest.raises(InputError, match="gave no task list"):
            ids(f"mobileworld:{url}/elsewhere")
        server.shutdown()


def test_mobilegym_keeps_its_own_split_and_limits(tmp_path):
    copy = copies.mobilegym(tmp_path)
    assert ids(f"mobilegym:{copy.folder}") == ["notes.Create", "notes.Broken"]
    (task,) = load_named(f"mobilegym:{copy.folder}:train", 0, None)
    assert (task.id, task.device.max_steps) == ("notes.Count", 45)
    (copy.folder / "bench_env/splits/train.txt").write_text("notes.Nonesuch")
    with pytest.raises(InputError, match=r"cannot list its tasks.*Nonesuch"):
        ids(f"mobilegym:{copy.folder}")


def test_webarenas_tasks_of_one_template_stay_together(tmp_path):
    copy = copies.Copy(tmp_path, "webarena")
    common = {"intent": "Look.", "start_url": "http://shop.example", "eval": {"eval_types": []}}
    tasks = [common | {"task_id": id, "intent_template_id": id // 3} for id in range(90)]
    tasks[7]["eval"] = {"eval_types": ["url_match", "program_html"]}
    copy.write("config_files/test.json", tasks)
    train, heldout = ({int(id) // 3 for id in ids(f"webarena:{copy.folder}:{side}")} for side in ("train", "heldout"))
    assert train | heldout == set(range(30)) and not train & heldout
    whole = load_named(f"webarena:{copy.folder}", 0, None)
    assert set(whole.needs) == {"device", "reset"}
    assert [index for index in range(90) if not whole[index].device.resets] == [7]


def test_live_web_tasks_read_the_same_however_they_were_saved(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/WebVoyager_data.jsonl").write_text(json.dumps(VOYAGE))
    shouted = {key.upper(): value for key, value in VOYAGE.items()}
    (tmp_path / "odd.jsonl").write_text(f"\ufeff\r\n{json.dumps(shouted, ensure_ascii=False)}\r\n\r\n")
    tasks = load_named(f"webvoyager:{tmp_path}", 0, None)
    assert list(load_named(f"webvoyager:{tmp_path}/odd.jsonl", 0, None)) == list(tasks)
    assert (tasks[0].prompt, tasks[0].device.max_steps, set(tasks.needs)) == ("Find a café.", 15, {"device", "judge"})
    task = {"task_id": "a1", "confirmed_task": "Book.", "website": "inn.example", "level": "easy"}
    (tmp_path / "Online_Mind2Web.json").write_text(json.dumps([task]))
    (booking,) = load_named(f"online-mind2web:{tmp_path}", 0, None)
    assert (booking.device.setup["url"], booking.device.max_steps) == ("https://inn.example", 50)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ([], "has no webvoyager tasks"),
        ([VOYAGE, VOYAGE], "Shop--0 2 times"),
        ([VOYAGE | {"ques": ""}], r"tasks.jsonl:1 has no `ques`"),
        ([VOYAGE | {"web": "file:///notes.txt"}], "give an http or https URL"),
        ([7], "must be an object"),
    ],
)
def test_a_wrong_task_file_is_refused(tmp_path, lines, words):
    (tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, lines)))
    with pytest.raises(InputError, match=words):
        ids(f"webvoyager:{tmp_path}/tasks.jsonl")


@pytest.mark.parametrize("name", sorted(set(ONLINE) - {"mobileworld", "androidworld"}))
def test_a_benchmark_without_its_files_says_what_to_give(name, tmp_path):
    with pytest.raises(InputError, match=f"give tasks={name}:F"):
        ids(f"{name}:train")
    with pytest.raises(InputError, match=str(tmp_path)):
        ids(f"{name}:{tmp_path}")
    with pytest.raises(InputError, match="~nonesuch"):
        ids(f"{name}:~nonesuch/copy")


def test_a_copy_that_lacks_a_part_is_refused(tmp_path):
    copy = copies.osworld_verified(tmp_path)
    (copy.folder / "evaluation_examples/examples/os/save.json").unlink()
    with pytest.raises(InputError, match=r"save\.json cannot be read"):
        ids(f"osworld-verified:{copy.folder}")
    copy.python.unlink()
    with pytest.raises(InputError, match=r"\.venv/bin/python does not exist"):
        ids(f"osworld-verified:{copy.folder}")


@pytest.mark.parametrize("source", ["mobileworld:test", "androidworld:test"])
def test_an_unknown_split_is_refused(source):
    with pytest.raises(InputError, match=":heldout"):
        ids(source)
