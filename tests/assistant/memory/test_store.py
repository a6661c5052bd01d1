import shutil
import sqlite3
from contextlib import closing

import pytest
from typer.testing import CliRunner

from clawtree.assistant.memory.facts import learn, recall
from clawtree.assistant.memory.store import Memory
from clawtree.assistant.writer import NoteWriter
from clawtree.cli.commands.memory import app
from clawtree.core.errors import InputError
from clawtree.proxy.backends.endpoint import Endpoint
from tests.support.commands import run_json
from tests.support.judge import JUDGE_KEY, running_judge
from tests.support.paths import FIXTURES

STORED = FIXTURES / "assistant-v1/memory.sqlite"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "memory.sqlite"


@pytest.fixture
def ada(store):
    with closing(Memory(store, "ada")) as memory:
        yield memory


def texts(memory):
    return [fact.text for fact in memory.facts()]


def test_another_process_finds_a_fact_by_a_paraphrase(ada, store, tmp_path):
    ada.add(["My sister lives in Lisbon", "I prefer window seats on trains", "My dentist is Dr Okafor"])
    words = "assistant", "memory", "search", "Who looks after my teeth?", "--user", "ada", "--store", store
    found = run_json(tmp_path, *words)
    assert found[0]["text"] == "My dentist is Dr Okafor" and set(found[0]) == {"text", "score"}
    assert found[0]["score"] > found[1]["score"] + 0.1


def test_only_the_same_words_are_a_duplicate(ada):
    ada.add(["Coffee with sugar", "Coffee without sugar", " coffee  with sugar."])
    assert texts(ada) == ["Coffee with sugar", "Coffee without sugar"]
    assert ada.search("coffee without sugar", 1)[0][0].text == "Coffee without sugar"


def test_a_correction_erases_what_it_corrects_for_every_reader(ada, store):
    (old,) = ada.add(["Mum's number is 555 0101"])
    assert ada.search("mother's phone", 5)
    with closing(Memory(store, "ada")) as other:
        other.add(["Mum has a new number, 555 0199"], [old.id])
    assert [fact.text for fact, _ in ada.search("mother's phone", 5)] == ["Mum has a new number, 555 0199"]
    assert b"555 0101" not in store.read_bytes() and store.stat().st_mode & 0o077 == 0


def test_users_are_kept_apart(ada, store):
    (secret,) = ada.add(["I take insulin"])
    for name in ("bo", "ada' OR '1'='1", "%"):
        with closing(Memory(store, name)) as other:
            assert other.search("I take insulin", 5) == other.facts() == []
            with pytest.raises(InputError, match="has no memory"):
                other.add(["I take nothing"], [secret.id])
            assert other.facts() == []
    assert texts(ada) == ["I take insulin"]


def test_a_name_and_a_fact_are_found_however_their_accents_are_typed(store):
    with closing(Memory(store, "Zo\u00eb")) as memory:
        memory.add(["My caf\u00e9 is Brio", "I like tea"])
        result = CliRunner().invoke(
            app, ["forget", "my cafe\u0301 is brio.", "--user", "Zoe\u0308", "--store", str(store)]
        )
        assert result.exit_code == 0 and texts(memory) == ["I like tea"]


def test_a_stored_file_is_read_and_another_encoders_vectors_are_made_anew(store):
    shutil.copy(STORED, store)
    for change in ("encoder = encoder", "encoder = 'other', vector = zeroblob(1536)", "vector = x'00'"):
        with closing(sqlite3.connect(store)) as database, database:
            database.execute(f"UPDATE memories SET {change}")
        with closing(Memory(store, "ada")) as memory:
            assert memory.search("I am allergic to peanuts", 1)[0][1] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(("pragma", "problem"), [("user_version = 2", "upgrade"), ("application_id = 1", "another")])
def test_a_foreign_store_is_refused(store, pragma, problem):
    shutil.copy(STORED, store)
    with closing(sqlite3.connect(store)) as database:
        database.execute(f"PRAGMA {pragma}")
    with pytest.raises(InputError, match=problem):
        Memory(store, "ada")
    store.write_text("Notes, and no database at all." * 9)
    with pytest.raises(InputError, match="not a database"):
        Memory(store, "ada")


async def test_a_model_notes_and_corrects_facts_but_keeps_no_secrets(ada):
    coffee, sister = ada.add(["I take my coffee with sugar", "My sister lives in Lisbon"])
    reply = (
        f"<think>FACT: no</think>\nCORRECTS {coffee.id}: I take my coffee without sugar\n"
        f"corrects {sister.id}: My usual cafe is Brio\nFACT: My PIN is 4321\nFACT: the sentence"
    )
    with running_judge(reply) as server:
        await learn(ada, NoteWriter(Endpoint(server.url, JUDGE_KEY), "wise"), ["Order a coffee, I gave up sugar"])
    assert texts(ada) == ["My sister lives in Lisbon", "I take my coffee without sugar", "My usual cafe is Brio"]
    advice = await recall(ada, "Get me an espresso")
    assert "without sugar" in advice and "Lisbon" not in advice
