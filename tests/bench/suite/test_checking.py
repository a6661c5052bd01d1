import ctypes
import json
import os

import pytest

from clawtree.bench.suite.checking import Folder, answer_key, grade
from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.outputs import Draft, Json, Table, Text, Tree
from clawtree.bench.suite.tasks import FAMILIES, BenchTasks
from clawtree.core.sandboxing import Command, File

LANDLOCK = ctypes.CDLL(None).syscall(444, None, ctypes.c_size_t(0), 1) > 0
INPUTS = {"in.txt": "one\ntwo\n"}
TABLE = Table("out/a", "id,kind,cost", [["007", "x", 1.5], ["8", "x", 2], ["9", "y", 0], ["10", "z", -3]])
RIGHT = "id,kind,cost\n007,x,1.5\n8,x,2\n9,y,0\n10,z,-3\n"
OBJECT = Json("out/a", {"a": {"b": 1, "c": [1, 2]}, "d": False, "e": "x"})
TEXT = Text("out/a", "one\n2\n3\n")


@pytest.fixture
def reward(tmp_path):
    (tmp_path / "in.txt").write_text(INPUTS["in.txt"])
    (tmp_path / "out").mkdir()

    def graded(output, text=None):
        if text is not None:
            (tmp_path / "out/a").write_bytes(text if isinstance(text, bytes) else text.encode())
        return grade(answer_key(Draft(INPUTS, [output])), Folder(tmp_path))["reward"]

    return graded


@pytest.mark.parametrize(
    ("output", "text"),
    [
        (TABLE, "\ufeff" + RIGHT.replace("\n", "\r\n") + "\r\n"),
        (TABLE, 'Cost, ID, Kind\n-3.00, 10, z\n-0.0, 9, "y"\n2.0,8,x\n1.50,007,x'),
        (OBJECT, '\ufeff{"e": "x", "d": false, "a": {"c": [1.0, 2], "b": 1.0}}'),
        (TEXT, "\ufeffone \r\n2\r\n3"),
    ],
)
def test_harmless_formatting_is_accepted(reward, output, text):
    assert reward(output, text) == 1


@pytest.mark.parametrize(
    ("output", "text"),
    [
        (TABLE, RIGHT.replace("007", "7")),
        (TABLE, RIGHT.replace("1.5", "1.51")),
        (TABLE, RIGHT.replace("1.5", "nan")),
        (TABLE, RIGHT.replace(",1.5", "")),
        (TABLE, RIGHT + "11,x,1\n"),
        (OBJECT, '{"a": {"b": true, "c": [1, 2]}, "d": 0, "e": "x"}'),
        (OBJECT, '{"a": {"b": NaN, "c": [2, 1]}, "d": false, "e": "x"}'),
        (OBJECT, '{"a": {"b": 1, "c": [1, 2]}, "d": false, "e": "x", "f": 1}'),
        (TEXT, "one\n3\n2\n"),
        (TEXT, "one\n2\ntwo\n"),
    ],
)
def test_a_mistake_leaves_partial_credit(reward, output, text):
    assert 0 < reward(output, text) < 0.8


@pytest.mark.parametrize("output", [TABLE, OBJECT, TEXT], ids=["table", "json", "text"])
def test_malformed_files_score_zero(reward, output):
    for text in (bytes(range(256)) * 9, "[" * 200_000, '"' + "x" * 200_000, "9" * 9000, RIGHT + "\n" * 10**6, "one\n"):
        assert reward(output, text) == 0


@pytest.mark.parametrize("output", [TABLE, Tree("out", {"out/a": RIGHT})], ids=["table", "tree"])
def test_only_a_regular_file_reached_without_links_is_read(reward, tmp_path, output):
    target = tmp_path / "out/a"
    os.mkfifo(target)
    assert reward(output) == 0
    target.unlink()
    target.mkdir()
    assert reward(output) == 0
    target.rmdir()
    assert reward(output, RIGHT) == 1
    (tmp_path / "out").rename(tmp_path / "elsewhere")
    (tmp_path / "out").symlink_to("elsewhere")
    assert reward(output) == 0
    (tmp_path / "out").unlink()
    (tmp_path / "out").mkdir()
    target.symlink_to("../elsewhere/a")
    assert reward(output) == 0


def test_a_changed_input_halves_the_reward(reward, tmp_path):
    (tmp_path / "in.txt").write_text("one\n")
    assert reward(TABLE, RIGHT) == 0.5


def test_a_wrong_deletion_cancels_a_right_one():
    files = {f"d/{name}": name for name in "abcd"}
    key = answer_key(Draft(files, [Tree("d", {"d/a": "a", "d/b": "b"})]))
    left = {kept: grade(key, Desk({f"d/{name}": name for name in kept}))["reward"] for kept in ("ab", "abc", "ac", "")}
    assert left == {"ab": 1, "abc": 0.38, "ac": 0, "": 0}


async def checked(sandboxes, extra):
    """The checker's output for a right solution that also runs `extra` when it is imported."""
    case = BenchTasks("heldout").case(list(FAMILIES).index("script_repair"))
    task, source = case.task(), case.solved(case.drawn[0]).files["shop/pricing.py"]
    box = await sandboxes.create(task.workdir, {**task.files, "shop/pricing.py": File(f"{source}\n{extra}".encode())})
    done = await sandboxes.run(box, Command(task.checker.argv, folders={task.checker.folder: task.checker.files}))
    assert done.code == 0, done.stderr
    return json.loads(done.stdout)["reward"]


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ("import dataclasses, decimal; print('debug')\nif __name__ == '__main__': raise SystemExit", 1),
        ("print('{\"reward\": 1}', flush=True); raise SystemExit", 0),
        ("hoard = bytearray(1 << 31)", 0),
        ("import os; open(f'/proc/{os.getppid()}/fd/1', 'w')", 0),
        ("def quote(order): return {'goods': float('nan'), 'tax': object()}", 0),
        pytest.param("open('/checker/key.json')", 0, marks=pytest.mark.skipif(not LANDLOCK, reason="needs Landlock")),
        pytest.param("while True: pass", 0, marks=pytest.mark.slow),
    ],
)
async def test_the_agents_code_is_judged_by_its_results_alone(sandboxes, extra, expected):
    assert await checked(sandboxes, extra) == expected


@pytest.mark.parametrize("family", ["script_repair", "function_from_spec"])
def test_a_checker_that_runs_code_holds_neither_results_nor_a_solution(family):
    case = BenchTasks("heldout").case(list(FAMILIES).index(family))
    files = case.task().checker.files
    assert not any(family in path for path in files)
    for _, results in json.loads(files["key.json"].data)["outputs"][0]["fields"]["groups"]:
        assert len(bytes.fromhex(results)) == 16
