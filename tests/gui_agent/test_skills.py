import pytest

from clawtree.core.errors import InputError
from clawtree.gui_agent.skills import Skill, advice_for, read_skills
from tests.support.paths import FIXTURES

LIBRARY = FIXTURES / "assistant-v1/library"


def test_a_goal_gets_the_skills_that_are_near_it(tmp_path):
    advice = advice_for(str(LIBRARY), "Get Ada a seat on the 9:15 rail service from Lyon to Paris")
    assert "Review screen" in advice and "Alarms" not in advice
    assert advice_for(str(LIBRARY), "Make the wallpaper green") == advice_for(str(tmp_path), "Buy a ticket") == ""


def test_a_file_reads_back_however_it_is_saved(tmp_path):
    skill = Skill("pay-bills", "Use: when a bill is due", "1. Open 账单.\n---\n2. Done.", 3)
    (tmp_path / "a").mkdir()
    text = "\n" + skill.as_file().replace("name:", "Name:").replace("version: 3", "version: 3.1.0")
    (tmp_path / "a/skill.MD").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_skills(tmp_path) == [skill]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("Just steps", "no front matter"),
        ("---\nname: a\n---\nSteps", "no `description`"),
        ("---\nname: a\ndescription: b: c\n---\nSteps", "not YAML"),
        ("---\nname: a\ndescription: b\n---", "no procedure"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, problem):
    (tmp_path / "SKILL.md").write_text(text)
    with pytest.raises(InputError, match=f"SKILL.md.*{problem}"):
        advice_for(str(tmp_path), "anything")
