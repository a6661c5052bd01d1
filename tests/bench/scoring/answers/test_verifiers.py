import asyncio
import signal

import psutil
import pytest

from clawtree.bench.scoring.answers.math_pool import MathGraders
from clawtree.bench.scoring.answers.verifiers import AnswerVerifier
from clawtree.core.errors import Fault

WORKED = "She sells 16 - 7 = <<16-7=9>>9 eggs, for $1,018.\n#### 1,018"


async def score(name, answer, reply):
    return (await AnswerVerifier(name).grade("t", {"answer": answer}, reply)).score


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("New York", [" New  York.\n", "Well.\nAnswer: New York", "<answer>New York</answer>"], ["new york", ""]),
        ("B", [r"Not \boxed{A} but \boxed{B}", "**Final answer:** B"], ["A or B", r"\boxed{B} \boxed{A}", r"\boxed{B"]),
        ("Rome", ["**Answer: Rome**", "Answer: **Rome**.", r"\boxed{\text{Rome}}"], ["**Rome** or **Oslo**"]),
        (
            "Rome",
            ["Hm.\n### Final answer\n\nRome", "Hm.\nThe answer is **Rome**."],
            ["Answer:\nOslo\nRome", "Hm\nRome"],
        ),
        ("2**3**4", ["Answer: 2**3**4"], ["234", "3"]),
        (WORKED, ["1,018", "so #### 1,018"], ["1018", "9"]),
        (30.0, ["30"], ["3E+1", "3"]),
        (0, ["0"], [""]),
        (["UK", "Britain"], ["UK", "Britain"], ["UK, Britain"]),
    ],
)
async def test_exact(answer, right, wrong):
    assert [await score("exact", answer, reply) for reply in right + wrong] == [1] * len(right) + [0] * len(wrong)


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        (WORKED, ["She makes $1018 a day.", "It is 1018", "**1018**", "#### 1018.0"], ["9", "1018 or 9", "", "Hm."]),
        (r"\frac{1}{2}", ["0.5", r"So $\dfrac{2}{4}$."], ["1", "2"]),
        (r"2\sqrt{3}", [r"Thus \boxed{\sqrt{12}} it is"], ["2", "3"]),
        (2, ["1 + 1 = 2"], [r"2\sqrt{3}", "#### Step 2\nThat gives 5"]),
        (26, ["19 + 7 = 26", "26%"], ["19 + 7", "It is 19 + 7", r"\boxed{2 \cdot 13}"]),
        (-3, ["x = -3", r"\boxed{-3.0}"], ["3", "2 - 5"]),
        (70000, [r"\boxed{70\,000}", "70 000", "7e4"], ["70", "0"]),
        (-18, ["The result is \N{MINUS SIGN}18"], ["18"]),
        (18, ["Answer:\n18"], ["The result is \N{MINUS SIGN}18", "10 8"]),
        (2_500_000, ["That is 2.5 million."], ["2.5"]),
        ("no", ["No.", r"\boxed{\text{no}}"], ["on", "not"]),
        ("1 2 3", [r"\boxed{1 2 3}"], ["3 2 1", "6"]),
        (12, ["€12", "It costs £12.", "12°", "12 cm^2"], ["12 m^2 n", "€2"]),
        (2.5, ["2 1/2"], ["1.5"]),
        ("1e-07", ["0.0000001", r"\boxed{10^{-7}}"], ["0.0000002", "0"]),
        (r"1.6 \times 10^{-19}", ["1.6e-19"], [r"3.2 \times 10^{-19}", "0.0"]),
        ("2e-1", [r"\boxed{-1 + 2e}"], ["0.2"]),
        ("xyz + 1", [r"\boxed{1 + xyz}"], ["1"]),
    ],
)
async def test_math(answer, right, wrong):
    assert [await score("math", answer, reply) for reply in right + wrong] == [1] * len(right) + [0] * len(wrong)


async def test_the_answer_is_named_or_found():
    verl = {"reward_model": {"ground_truth": "4"}, "gold": "5", "empty": float("nan")}
    assert (await AnswerVerifier("exact").grade("t", verl, "4")).score == 1
    assert (await AnswerVerifier("exact", "Gold").grade("t", verl, "5")).score == 1
    for column, message in [("lost", "out of: reward_model, gold"), ("empty", "no answer"), ("reward_model", "nested")]:
        assert message in (await AnswerVerifier("exact", column).grade("t", verl, "")).problem


@pytest.mark.slow
async def test_an_endless_reply_is_wrong_and_a_killed_grader_is_a_fault():
    graders = MathGraders(cpu_s=1)
    others = set(psutil.Process().children())
    assert await graders.is_equivalent("0.5", r"\boxed{9^{9^{9^{9}}}}") is None
    assert await graders.is_equivalent("4", "4.0")
    for grader in set(psutil.Process().children()) - others:
        grader.send_signal(signal.SIGKILL)
    with pytest.raises(Fault, match="ended with -9"):
        await asyncio.gather(*(graders.is_equivalent("4", "4") for _ in range(2)))
