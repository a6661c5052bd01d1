import pytest

from clawtree.bench.formats.benchmarks.officeqa_grader import is_correct
from clawtree.bench.tasks.sources import scan_tasks
from tests.bench.formats.samples import QUESTIONS, load, officeqa, refusal, score


async def test_a_question_gets_its_documents_and_not_its_answer(sandboxes, tmp_path):
    first, second = load(officeqa(tmp_path))
    assert (first.id, first.metadata, list(second.files)) == ("U1", {"category": "hard"}, ["a.txt", "文.txt"])
    assert first.prompt.startswith("How much,\nin 1941?") and "1,250" not in first.prompt
    for task in (first, second):
        assert [(await score(sandboxes, task, solve=solve)).score for solve in (False, True)] == [0, 1]


@pytest.mark.parametrize("answer", ["1,250,000.5", "[1,2,30]", "March 3,1977", "3, 4", "1941 1942", "0.125"])
def test_usual_numbers_are_not_taken_for_decimal_commas(tmp_path, answer):
    (task,) = load(officeqa(tmp_path, f"uid;question;answer\nU;Why?;{answer}"))
    assert task.checker.files["answer.txt"].data.decode() == answer


def test_a_table_from_a_spreadsheet(tmp_path):
    table = (
        'My questions\n\nUID;Question;Answer;Source Files;Difficulty\n;;;;\nU1;"How much,\nin 1941?";1,250;a.txt;Hard'
    )
    assert load(officeqa(tmp_path, table)) == load(officeqa(tmp_path))[:1]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("U3,Why?,,a.txt,easy", " has no `answer`"),
        ("U3,Why?,1,250,a.txt,easy", " has more cells than the header"),
        *(
            (f'U3,Why?,"{answer}",a.txt,easy', f": the answer {answer} would be read as several numbers")
            for answer in ("2602,5", "2.602,5", "0,125", "1,250,5", "1.234.567", "1 250", "1'250.5", "1.2E+11")
        ),
        ("U3,Why?,1,b.txt,easy", " needs b.txt"),
        ("U3,Why?,1,qa.csv,easy", " needs qa.csv"),
        ("U3,Why?,1,../a.txt,easy", ": the source file ../a.txt is outside"),
        ('U3,Why?,"1,a.txt,easy\nU4,How?,2,a.txt,easy', ": a quote is never closed"),
    ],
)
def test_a_bad_row_is_named_and_stops_no_other(tmp_path, row, message):
    path = officeqa(tmp_path, QUESTIONS + row)
    assert f"qa.csv, line 6{message}" in refusal(path)
    assert len(scan_tasks(str(path))[0]) == 2


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        (
            "1,250",
            ["1250", "$1,250.00", "1250 million", "1250 in 1941"],
            ["1251", "-1250", "1250 or 3", "1250\nyes", ""],
        ),
        ("543 million", ["543", "543 M"], ["543 billion", "543000000"]),
        ("-12.5%", ["(12.5)", "\u221212.5 percent"], ["12.5", "<b>-12.5</b>"]),
        (
            "March 1977",
            ["march, 1977", "Mar. 1977", "The answer is March of 1977"],
            ["April 1977", "1977", "March 1978", "ar 1977", "February March April 1977", "not March 1977"],
        ),
        ("an increase of 5 dollars", ["an increase of 5"], ["an increase or decrease of 5", "an increase of 5 euros"]),
        ("\uff12\uff0e\uff15", ["2.5"], ["2 and 5"]),
        ("5", ["5.0"], [".5"]),
        ("0.5", [".5"], ["5"]),
        ("(a)", ["a"], ["(b)", ""]),
        ("[8, 152260]", ["[8,152,260]", "8, 152,260"], ["[152260, 8]", "[8]"]),
        ("3 and 4", ["4 and 3"], ["3 and 3"]),
        ("Treasury (US)", ['"treasury"'], ["the Treasury", "Treasury 2"]),
        ("0", ["0.0"], ["Unable to determine, 0", "0" + " x" * 200]),
    ],
)
def test_answers_are_matched(expected, right, wrong):
    for given in (*right, *wrong):
        message = f"<FINAL_ANSWER>{expected}</FINAL_ANSWER> No:\n<final_answer>\n{given}\n</final_answer>"
        assert is_correct(expected, message) == is_correct(expected, given) == (given in right), given
