"""Personas and skills: reading them, and the specs that they give."""

import json
from collections import Counter

import pytest

from clawtree.core.errors import InputError
from clawtree.synth.client import ModelReply
from clawtree.synth.generators.personas import SHIPPED, PersonaGenerator, read_personas
from clawtree.synth.generators.skills import SkillGenerator, read_skills
from clawtree.synth.journal import open_journal
from tests.synth.scripted import SOUND, Writer, chatty, running_endpoint

TWO = ["A café owner", "A pilot"]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("p.txt", "\ufeff# Mine\r\n\r\n A café  owner \r\nA pilot\r\nA pilot".encode()),
        ("P.TXT", "A café owner\nA pilot\n".encode()),
        ("p.jsonl", '\ufeff{"Persona": "A café owner", "id": 1}\r\n\r\n"A pilot"\r\n'.encode()),
        ("p.json", json.dumps(TWO, indent=2).encode()),
    ],
)
def test_personas_are_read_as_people_save_them(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert read_personas(tmp_path / name) == TWO


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("p.txt", "A pilot".encode("utf-16"), "the text is not UTF-8"),
        ("p.txt", "A pilot".encode("utf-16-le"), "the text is not UTF-8"),
        ("p.txt", b"\n# None yet\n", "holds no persona"),
        ("p.txt", b"A pilot\nA caf\xe9 owner", "line 2: the text is not UTF-8"),
        ("p.jsonl", b'"A pilot"\n"A caf\xe9 owner"', "line 2: the text is not UTF-8"),
        ("p.jsonl", b'"A pilot"\n{"role": "A cook"}', "line 2 has no `persona`"),
        ("p.csv", b"id,persona\n1,A pilot", "save the personas as .txt or .jsonl"),
    ],
)
def test_a_bad_persona_file_is_named(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_personas(tmp_path / name)


async def test_specs_are_even_and_depend_only_on_the_seed():
    async def specs(count, seed):
        return await PersonaGenerator(read_personas(SHIPPED), seed, True).specs(count, None, None, 1)

    sixty = await specs(60, 0)
    assert list(Counter(spec.category for spec in sixty).values()) == [10] * 6
    assert len({spec.origin["persona"] for spec in sixty}) == 60
    assert await specs(7, 0) == sixty[:7] != await specs(7, 1)


def write_skills(top, skills):
    for name, text in skills.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(text.encode())


def screening(text):
    if "muddle" in text:
        return "I could not say."
    summary = "case-good sums" if "sums" in text else "tables"
    return chatty(
        {"credentials": "login" in text, "text_only": "video" not in text, "category": "Analysis", "summary": summary}
    )


def test_only_text_skills_without_credentials_become_tasks(synth, tmp_path):
    skills = {
        "a/sums/Skill.MD": "\ufeff---\r\nname: sums\r\ndescription: Adds: anything\r\n---\r\nIt sums.\r\n",
        "copy/SKILL.md": "---\nname: sums\ndescription: Adds: anything\n---\nIt sums.",
        "declared/SKILL.md": '\ufeff\r\n---\r\nmetadata: {"requires": {"env": ["MAIL_API_KEY"]}}\r\n---\r\nMail.',
        "bank/SKILL.md": "It uses your login.",
        "film/SKILL.md": "It cuts video.",
        "odd/SKILL.md": "A muddle.",
    }
    write_skills(tmp_path / "skills", skills)
    writer = Writer()

    def reply(request):
        text = request["messages"][0]["content"]
        assert "MAIL_API_KEY" not in text
        if text.startswith("# Screen"):
            return screening(text.partition("Describe it")[0])
        return chatty(SOUND) if text.startswith("# Review") else writer(request)

    with running_endpoint(reply) as server:
        summary = synth(server, "--skills", "skills", "--drafts", "1")[1]
        asked = len(server.requests)
        assert synth(server, "--skills", "skills", "--drafts", "1")[1] == summary
    assert len(server.requests) == asked == 9
    assert summary["material"] == {
        "skills": 5,
        "usable": 1,
        "needs_credentials": 2,
        "not_text_only": 1,
        "no_verdict": 1,
    }
    metadata = json.loads((tmp_path / "out/skill-00000/data_entry.json").read_text())["metadata"]
    assert (metadata["category"], metadata["synthesis"]["skill"]) == ("Analysis & Reasoning", "a/sums")


async def test_only_as_many_skills_are_screened_as_are_needed(tmp_path):
    class Screener:
        async def ask(self, messages, greedy):
            return ModelReply(screening("plain"), False, 1, 1)

    write_skills(tmp_path / "skills", {f"{number}/SKILL.md": f"Skill {number}." for number in range(50)})
    with open_journal(tmp_path / "out") as journal:
        specs = await SkillGenerator(read_skills(tmp_path / "skills"), 0, True).specs(8, journal, Screener(), 4)
    assert journal.usage["requests"] == len({spec.origin["skill"] for spec in specs}) == 8
    assert 0 < max(len(spec.origin["supporting_skills"]) for spec in specs) <= 3


def test_a_skill_cannot_link_to_a_private_file(tmp_path):
    write_skills(tmp_path, {"diary.txt": "Private.", "skills/a/README.md": ""})
    (tmp_path / "skills/a/SKILL.md").symlink_to(tmp_path / "diary.txt")
    with pytest.raises(InputError, match="put a copy in its place"):
        read_skills(tmp_path / "skills")
