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


EGGS = "Janet has 16 eggs, uses 7, and sells the rest for $2 each. What does she make in 1 day?"


@pytest.mark.parametrize(
    ("reply", "answer", "other"),
    [
        ("She makes $18 a day from 9 eggs.", 18, 9),
        ("She makes 18 dollars, selling at $2 each.", 18, 2),
        ("So she makes **18** dollars with her 9 eggs.", 18, 9),
        ("She makes 18 dollars (9 eggs were left).", 18, 9),
        ("She makes 18 dollars, because 9 eggs are left.", 18, 9),
        ("Since 9 eggs are left, she makes 18 dollars.", 18, 9),
        ("She sells 9 eggs for 18 dollars.", 18, 9),
        ("So $x = 18$ after 3 rounds", 18, 3),
        ("She makes 18 dollars. I checked it 3 times.", 18, 3),
        ("She makes 18 dollars.\n\nLet me know if you need 3 more examples!", 18, 3),
        ("It is 18, not 20.", 18, 20),
        ("It is 18. It is not 20.", 18, 20),
        ("The answer is 18 dollars for 9 eggs. Ten eggs would give 20.", 18, 20),
        ("Answer: 18 dollars for 9 eggs", 18, 9),
        ("The answer is 17. Wait, that is wrong: it is 18.", 18, 17),
        ("To find the answer, take 16 - 7 = 9. Then 9 * 2 = 18 dollars.", 18, 9),
        ("We have 16 - 7 = 9 and 9 * 2 = 18.", 18, 9),
        ("1. Eggs left: 9\n2. Income: 9 x $2 = $18\n\nJanet makes $18 every day.", 18, 2),
        ("Her income is:\n\\[\n9 \\times 2 = 18\n\\]", 18, 9),
        ("Thus she has \\( 9 \\) eggs, and makes \\(\\$18\\).", 18, 9),
        ("The value is 18 for every $n$.", 18, 9),
        ("It might be 18.", 18, 9),
        ("The profit is 200,000-130,000=$70,000", 70000, 130000),
        ("Workers:4(100)=400 bees", 400, 4),
        ("Answer: 19 plus 7 is 26", 26, 19),
        ("The answer is 19 + 7, which is 26.", 26, 7),
        ("It is 26 (19 + 7).", 26, 7),
        ("Es sind 2,5 Liter.", 2.5, 5),
        ("<think>The answer is 4.</think>\nIt is 26.", 26, 4),
        ("The rest is 9. So she has 7 left.", 7, 9),
        ("The sum of 19 and 7 is 26.", 26, 7),
        ("It takes 120 minutes, or 2.5 hours with breaks.", 2.5, 120),
        ("The chance is 0.5, or 1/2.", 0.5, 2),
        ("The side is 2\\sqrt{3} long.", r"\sqrt{12}", 2),
        ("The point is (1, 2) in 3 cases.", "(1, 2)", 3),
        ("The roots are 1 and 2.", "1, 2", 2),
        ("The roots are $x = 1$ or $x = 2$.", "1, 2", 2),
        (r"So \boxed{x < 1 \text{ or } x > 2}", r"x < 1 \text{ or } x > 2", 2),
        ("A rise of 25% makes it 1,250.50 dollars.", 1250.5, 25),
    ],
)
async def test_math_finds_the_answer_among_other_numbers(reply, answer, other):
    verdicts = [await AnswerVerifier("math").grade("t", {"answer": each}, reply, EGGS) for each in (answer, other)]
    assert [verdict.score for verdict in verdicts] == [1, 0]


@pytest.mark.parametrize(
    "reply",
    [
        "It is 17 or 18",
        "It is either 17, 18",
        "It is 16, 17, or 18.",
        "It is 17 dollars or 18 dollars.",
        "It is 17 (or 18).",
        "It is **17** or **18**.",
        "The answer is 17 or 18.",
        "The answer is 17. Or maybe 18.",
        "The total could be 17, or maybe it is 18.",
        "It is 17, but it could also be 18.",
        "Could be 17. Could be 18.",
        "It lies between 17 and 18.",
        "It is not 17, and it isn't 18.",
        r"\boxed{17} or \boxed{18}",
        r"It is $\boxed{17}$ or maybe $\boxed{18}$.",
        "<answer>17</answer> or <answer>18</answer>",
    ],
)
async def test_a_reply_that_hedges_earns_nothing(reply):
    assert [await score(name, answer, reply) for name in ("math", "exact") for answer in (17, 18)] == [0] * 4


@pytest.mark.parametrize("filler", ["(", "1 maybe ", "maybe ", "\\(", "$a", " "])
async def test_a_long_ramble_does_not_hide_the_answer_after_it(filler):
    assert await score("math", 18, f"It is 1 {filler * 20_000} no.\nIt is 18.") == 1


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
