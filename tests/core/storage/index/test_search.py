import json
import random
import shutil

import pytest

from clawtree.api import InputError, read_rollouts
from clawtree.core.records.messages import Message, ToolCall
from clawtree.core.storage.index import chunks, search
from clawtree.core.storage.index.rollouts import RolloutIndex
from clawtree.core.storage.index.search import SearchIndex, indexing
from clawtree.core.storage.index.texts import KINDS, match_pattern, match_query, texts_of
from tests.support.commands import wait_until
from tests.support.paths import FIXTURES
from tests.support.records import make_call, make_rollout
from tests.support.viewer import append


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "FULL_ROWS", 4)


def saying(name, reply, prompt="Do it.", result="ok"):
    messages = [Message("user", prompt), Message("tool", result), Message("assistant", reply)]
    return make_rollout([make_call([1], [2], messages=messages)], id=name)


def numbered(count, prefix="r"):
    return [saying(f"{prefix}{number}", f"{prefix} {['even', 'odd'][number % 2]}") for number in range(count)]


def caught_up(index):
    while not index.catch_up():
        pass
    return index


def indexed(run, *folders):
    return caught_up(SearchIndex(run, folders or [run / chunks.FOLDER]))


def found(run, index, words, kind=None):
    listed = RolloutIndex(run)
    listed.refresh()
    places = index.matches(match_query(words, kind))
    return [row.id for row in listed.rows if (row.segment, row.offset) in places]


@pytest.mark.parametrize(
    ("words", "kind", "is_found"),
    [
        ("rm -rf", "replies", True),
        ("RM RF build", None, True),
        ("-rf rm", None, False),
        ("ls", "replies", True),
        ("conf", None, False),
        ("conf*", None, True),
        ("conftest.py", "results", True),
        ("conftest.py", "replies", False),
        ("删除", "prompts", True),
        ("除删", None, False),
        ("résumé", None, True),
        ("resume", None, False),
        ("py second", None, False),
        ('" OR prompts: NEAR(', None, False),
        ("3 failed", "checker", True),
        ("late", "results", True),
    ],
)
def test_a_search_finds_words_in_their_order_within_one_message(tmp_path, words, kind, is_found):
    call = ToolCall("a", "Bash", json.dumps({"command": "rm -rf build\nls"}))
    results = [Message("tool", "tests/conftest.py"), Message("tool", "second")]
    messages = [Message("user", "请删除文件, RÉSUMÉ"), *results, Message("assistant", tool_calls=[call])]
    evidence = {"checker_output": "== 3 failed ==", "last_messages": [Message("user", "late")]}
    append(tmp_path, [make_rollout([make_call([1], [2], messages=messages)], **evidence)])
    assert found(tmp_path, indexed(tmp_path), words, kind) == ["r"] * is_found


def test_the_index_agrees_with_a_scan_of_the_log(tmp_path):
    draws = random.Random(0)

    def text(most=6):
        return "".join(draws.choices(["a ", "ab ", "B.", "É-", "長", "7_", "a\n"], k=draws.randint(1, most)))

    for launch in "xy":
        append(tmp_path, [saying(f"{launch}{number}", text(), text(2), text()) for number in range(14)])
    index = indexed(tmp_path)
    rollouts = list(read_rollouts(tmp_path))
    for _ in range(60):
        words = text(2) + draws.choice(["", "*"])
        kind = draws.choice([None, *KINDS])
        pattern = match_pattern(words)
        scanned = [r.id for r in rollouts if any(kind in (None, k) and pattern.search(t) for k, t in texts_of(r))]
        assert found(tmp_path, index, words, kind) == scanned, words


@pytest.mark.parametrize("words", ["&& >", "word " * 40])
def test_a_search_without_words_or_with_too_many_is_refused(words):
    with pytest.raises(InputError, match="word"):
        match_query(words, None)


def test_a_fenced_commands_output_is_a_result_and_a_users_answer_is_not():
    def kinds(system, reply):
        first = make_call([1], [2], messages=[Message("system", system), Message("assistant", reply)])
        second = make_call([3], [4], parent=0, shared=2, messages=[Message("user", "out"), Message("assistant", "")])
        return [kind for kind, text in texts_of(make_rollout([first, second])) if text == "out"]

    fenced = "```bash\nls\n```"
    assert (kinds(fenced, fenced), kinds(fenced, "Which?"), kinds("Help.", fenced)) == (["results"], *[["prompts"]] * 2)


def test_a_run_stores_full_chunks_and_at_its_end_the_last_and_a_reader_adds_the_rest_elsewhere(tmp_path, monkeypatch):
    run = tmp_path / "run"
    monkeypatch.setattr(search, "EVERY_S", 0.01)
    monkeypatch.setattr(search, "LEAST_BYTES", 1)
    append(run, numbered(9))
    with indexing(run):
        wait_until(lambda: len(list(run.glob("index/*/*.sqlite"))) == 2)
    append(run, numbered(5, "s"))
    folders = [run / chunks.FOLDER, tmp_path / "cache"]
    assert len(found(run, indexed(run, *folders), "odd")) == 6
    assert [len(list(folder.iterdir())) for folder in folders] == [3, 1]

    plain = RolloutIndex(run)
    plain.refresh()
    log = run / "rollouts/000001.msgpack"
    log.write_bytes(log.read_bytes().replace(b"r1", b"r?", 1))  # A record in a chunk is not read again.
    from_chunks = RolloutIndex(run, folders)
    from_chunks.refresh()
    assert from_chunks.rows == plain.rows and len(indexed(run, *folders).matches(match_query("odd", None))) == 6


def test_the_chunks_of_another_run_in_the_same_folder_are_not_used(tmp_path):
    append(tmp_path, numbered(5))
    index = indexed(tmp_path)
    shutil.rmtree(tmp_path / "rollouts")
    append(tmp_path, numbered(5, "s"))
    for each in (caught_up(index), indexed(tmp_path)):
        assert (found(tmp_path, each, "r odd"), found(tmp_path, each, "s odd")) == ([], ["s1", "s3"])


def test_a_chunk_that_is_damaged_under_a_reader_is_made_again(tmp_path):
    append(tmp_path, numbered(9))
    index = indexed(tmp_path)
    sorted(tmp_path.glob("index/*/*"))[1].write_bytes(b"junk" * 999)
    whole = index.covered()
    assert found(tmp_path, index, "odd") == ["r1", "r3"] and index.covered()[1] < whole[1]
    assert found(tmp_path, caught_up(index), "odd") == ["r1", "r3", "r5", "r7"] and index.covered() == whole


def test_a_chunk_is_kept_in_memory_if_it_cannot_be_stored_or_lacks_a_rollout(tmp_path):
    append(tmp_path, numbered(5))
    (tmp_path / "file").touch()
    assert found(tmp_path, indexed(tmp_path, tmp_path / "file/cache"), "even") == ["r0", "r2", "r4"]
    calls = tmp_path / "rollouts/calls/000001.msgpack"
    calls.write_bytes(calls.read_bytes().replace(b"r even", b"r evil", 1))
    index = indexed(tmp_path)
    assert (found(tmp_path, index, "even"), index.unreadable) == (["r2", "r4"], {"r0"})
    assert not (tmp_path / "index").exists()


@pytest.mark.parametrize("name", ["run-v1", "rollouts-v2", "rollouts-v4", "index-v2"])
def test_a_released_run_is_searched(tmp_path, name):
    run = FIXTURES / name
    index = indexed(run, tmp_path)
    for rollout in read_rollouts(run):
        for kind, text in texts_of(rollout):
            if words := [word for word in text.split() if word.isalpha()]:
                assert rollout.id in found(run, index, words[0], kind)
    assert index.covered() and not index.unreadable
