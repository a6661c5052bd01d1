import pytest

from clawtree.core.records.messages import Message, ToolCall
from clawtree.core.sandboxing import File
from tests.bench.formats.samples import PINCH, load, pinchbench, refusal, score, write


async def test_a_hybrid_task(sandboxes, tmp_path):
    write(pinchbench(tmp_path).parent, {"TASK_TEMPLATE.md": PINCH, "README.md": "---\ntitle: a\n---\n"})
    (task,) = load(tmp_path)
    assert (task.id, task.code_weight, task.timeout_s) == ("task_01_note", 0.25, 90)
    assert task.prompt == "Write a note like this:\n\n```\n## Heading\n```"
    assert task.files == {"in/näme.txt": File("世界\n".encode()), "data.bin": File(b"1,2")}
    assert [(line.name, line.weight, line.levels) for line in task.rubric] == [
        ("Clarity", 70, {0: "Muddled.", 1: "Clear."}),
        ("Length", 30, {}),
    ]
    assert "Short is good." in task.rubric[1].text and "It reads first." in task.rubric[1].text

    calls = [ToolCall("1", "read", '{"path": "a"}'), ToolCall("2", "read", "{broken")]
    transcript = [Message("system", "a"), Message("user", "b"), Message("assistant", tool_calls=calls), Message("tool")]
    assert (await score(sandboxes, task)).score == 0
    assert (await score(sandboxes, task, "touch done", transcript)).score == 0.75


def test_the_grading_type_chooses_the_halves(tmp_path):
    (coded,) = load(pinchbench(tmp_path, PINCH.replace("hybrid", "automated")))
    (judged,) = load(pinchbench(tmp_path, PINCH.replace("hybrid", "llm_judge").replace(" (Weight: 30%)", "")))
    assert (coded.rubric, coded.code_weight, judged.checker) == ((), None, None)
    (whole,) = judged.rubric
    assert "Muddled." in whole.text and "Short is good." in whole.text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("category: writing", "multi_session: true", "unsupported: {}: a task of several sessions"),
        ("category: writing", "category: a: b", "invalid: {}, line 3: not YAML"),
        ("hybrid", "manual", "grading_type manual is not one of"),
        ("## Prompt", "## Ask", "no `## Prompt`"),
        ("def grade", "def check", "has no grade()"),
        ("## LLM Judge Rubric", "## Notes", "no `## LLM Judge Rubric`"),
        ("in/näme.txt", "../a", "../a is outside"),
        ("table.bin", "../tasks/task_01.md", "is outside"),
        ("table.bin", "other.bin", "needs assets/other.bin"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, old, new, message):
    path = pinchbench(tmp_path, PINCH.replace(old, new))
    assert message.format(path) in refusal(path)


async def test_a_check_named_score_is_one_among_the_others(sandboxes, tmp_path):
    text = PINCH.replace("grading_type: hybrid", "grading_type: automated").replace('"never": 0', '"score": 1')
    (task,) = load(pinchbench(tmp_path, text))
    assert (await score(sandboxes, task)).score == 0.25
