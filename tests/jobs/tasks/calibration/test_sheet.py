import csv
import io
import random
from dataclasses import replace

import pytest

from clawtree.api import InputError
from clawtree.jobs.tasks.calibration.cells import guard, unguard
from clawtree.jobs.tasks.calibration.ledger import read_ledger
from clawtree.jobs.tasks.calibration.review import update_sheet
from clawtree.jobs.tasks.calibration.sheet import Row, short

HOSTILE = '=HYPERLINK("x")\n+1;@SUM(A1),=1,x;"=2\r-3\t=4\x00\ud800'
ROWS = [Row(id=name, digest=short(name), rule="keep", why="", prompt=HOSTILE) for name in ("007", "7", "1e5", "é表")]
NOTE = 'Café: “3,5; ok”, said "A"\nand a second line'
SAID = {"007": ("accept", NOTE), "7": ("reject", ""), "1e5": (None, "=later"), "é表": ("accept", "")}


def update(folder, rows=ROWS):
    return {row.id: (row.decision, row.notes) for row in update_sheet(folder, read_ledger(folder), rows)}


def table(folder, **dialect):
    return list(
        csv.reader(io.StringIO((folder / "review.csv").read_bytes().decode("utf-8-sig"), newline=""), **dialect)
    )


def save(folder, rows, encoding="utf-8", before="", **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    (folder / "review.csv").write_bytes((before + text.getvalue()).encode(encoding, "replace"))


@pytest.fixture
def filled(tmp_path):
    """The sheet's cells once a person has filled it in."""
    update(tmp_path)
    header, *rows = table(tmp_path)
    for row, word, (_, note) in zip(rows, ("accept", " No ", "", "YES"), SAID.values(), strict=True):
        row[1:3] = word, note
    return [header, *rows]


def as_numbers(rows):
    """As a spreadsheet leaves ids whose apostrophe was lost."""
    return [rows[0], *([name, *row[1:]] for name, row in zip(("7", "7", "1.00E+05", "é表"), rows[1:], strict=True))]


@pytest.mark.parametrize(
    ("change", "how"),
    [
        (list, {"encoding": "utf-8-sig"}),
        (list, {"lineterminator": "\r", "quoting": csv.QUOTE_ALL}),
        (list, {"encoding": "cp1252", "delimiter": ";"}),
        (list, {"encoding": "utf-16", "delimiter": "\t"}),
        (list, {"encoding": "utf-16-be", "before": "\ufeff"}),
        (list, {"before": "sep=;\nMy review, first pass\n\n", "delimiter": ";"}),
        (lambda rows: rows[:1] + rows[:0:-1], {}),
        (lambda rows: rows[::-1], {}),
        (lambda rows: [row[::-1] for row in rows], {"encoding": "utf-8-sig"}),
        (lambda rows: [[row[1], row[2], row[-1].upper()] for row in rows], {}),
        (lambda rows: [[f" {name.title().replace('_', ' ')}" for name in rows[0]], *rows[1:]], {}),
        (lambda rows: [each for row in rows for each in (row, [], [""] * 20)] + [["Total", "", "", "4"]], {}),
        (lambda rows: rows + rows, {}),
        (as_numbers, {}),
    ],
)
def test_a_sheet_reads_back_however_it_was_saved(tmp_path, filled, change, how):
    save(tmp_path, change(filled), **how)
    assert update(tmp_path) == SAID
    assert update(tmp_path) == SAID
    header, *rows = table(tmp_path, delimiter=how.get("delimiter", ","))
    assert header == filled[0] and [row[0] for row in rows] == ["'007", "'7", "'1e5", "é表"]


@pytest.mark.parametrize(("saved_with", "delimiter"), [",,", ",;", ",\t", ";,"])
def test_no_cell_is_a_formula_whichever_delimiter_the_spreadsheet_expects(tmp_path, filled, saved_with, delimiter):
    save(tmp_path, filled, delimiter=saved_with)
    texts = dict.fromkeys(("why", "category", "path"), HOSTILE)
    update(tmp_path, [*ROWS, replace(ROWS[0], id="=1+1", never_passed=[HOSTILE], **texts)])
    cells = [cell for row in table(tmp_path, delimiter=delimiter) for cell in row]
    assert any("HYPERLINK" in cell for cell in cells)
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]


def test_text_that_looks_like_a_value_is_guarded_and_comes_back():
    for text in ("007", "1e5", "3/4", "TRUE", "Mar-1", "SEPT2", " =1", "\uff1d1", "'quoted'", "#N/A"):
        assert guard(text) == f"'{text}"
    assert [guard(text) for text in ("", "task-1", "Market 2", "表")] == ["", "task-1", "Market 2", "表"]
    draws = random.Random(0)
    for text in ("".join(draws.choices("a1'\"=-;\n ", k=draws.randrange(8))) for _ in range(5000)):
        assert unguard(guard(text)) == text


@pytest.mark.parametrize(("note", "encoding"), [("плохо", "cp1251"), ("źle", "cp1250"), ("太难", "gbk")])
def test_a_note_outlives_a_save_in_another_code_page(tmp_path, filled, caplog, note, encoding):
    filled[1][2] = note
    save(tmp_path, filled)
    update(tmp_path)
    save(tmp_path, filled, encoding)
    assert update(tmp_path)["007"] == ("accept", note)
    assert "is not UTF-8" in caplog.text


def test_a_long_prompt_is_cut_to_fit_a_cell(tmp_path):
    update(tmp_path, [replace(ROWS[0], prompt="a" + "😀" * 200_000)])
    header, row = table(tmp_path)
    prompt = row[header.index("prompt")]
    assert prompt.endswith("😀 [cut short]") and len(prompt.encode("utf-16-le")) < 2 * 32_767


def edited(rows, row, column, text):
    rows[row][column] = text
    return rows


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: edited(rows, 2, 1, "maybe"), "row 3: `maybe` is no decision on 7; write accept or reject"),
        (lambda rows: edited(rows, 1, -1, ""), "row 2: `` is not the key of a task"),
        (lambda rows: edited(rows, 3, -1, f"v1-{'0' * 12}-{'0' * 12}"), "row 4: `v1-0+-0+` is not the key"),
        (lambda rows: edited(rows, 1, -1, "v2" + rows[1][-1][2:]), "format version 2; upgrade"),
        (lambda rows: edited(rows, 1, -1, rows[2][-1]), "row 2: the id is 007, but the key is that of 7; undo"),
        (lambda rows: edited([*rows, rows[1][:]], 5, 1, "no"), "row 6: row 2 decides 007 the other way"),
        (lambda rows: edited(rows, 0, 3, "Decision"), "2 columns are named `decision`"),
        (lambda rows: [row[:-1] for row in rows], "no row names the columns `decision` and `key`"),
        (lambda rows: [], "no row names the columns"),
    ],
)
def test_a_sheet_that_cannot_be_trusted_is_refused_and_left_alone(tmp_path, filled, change, message):
    save(tmp_path, change(filled))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=f"review.csv.*{message}"):
        update(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_open_quote_does_not_swallow_the_rows_below(tmp_path, filled):
    lines = ["key,decision,notes", f'{filled[1][-1]},yes,"fine', f"{filled[2][-1]},no,"]
    (tmp_path / "review.csv").write_text("\n".join(lines))
    with pytest.raises(InputError, match="row 2: not CSV"):
        update(tmp_path)


def test_nothing_that_a_person_wrote_is_lost(tmp_path, filled):
    filled[4][2] = "表 is unclear"
    said = SAID | {"é表": ("accept", "表 is unclear")}
    save(tmp_path, [[*filled[0], "Who", "Empty"], [*filled[1], "Ann", "", "off to the side"], *filled[2:]])
    saved = (tmp_path / "review.csv").read_bytes()
    assert update(tmp_path) == said
    assert [path.read_bytes() for path in (tmp_path / "earlier").iterdir()] == [saved]
    header, first, *others = table(tmp_path)
    assert (header[-3:], first[-3:]) == (["Who", "Empty", "column 18"], ["Ann", "", "off to the side"])

    for rows, how in (
        ([header, first, *others], {"encoding": "cp1252"}),
        ([header, others[0]], {}),
        ([row[:2] + row[3:] for row in (header, first, *others)], {}),
    ):
        save(tmp_path, rows, **how)
        assert update(tmp_path) == said
    for name in ("review.csv", "calibration.json"):
        (tmp_path / name).unlink()
        assert update(tmp_path) == said
    assert update(tmp_path, ROWS[1:]) == said
    assert [table(tmp_path)[-1][column] for column in (0, 3, -1)] == ["'007", "gone", "off to the side"]


def test_an_emptied_cell_takes_back_what_it_held(tmp_path, filled):
    save(tmp_path, filled)
    update(tmp_path)
    save(tmp_path, edited(edited(filled, 1, 1, ""), 1, 2, ""))
    assert update(tmp_path) == SAID | {"007": (None, "")}


def test_a_decision_holds_only_for_the_content_that_it_was_made_on(tmp_path, filled):
    changed = [replace(ROWS[0], digest=short("other")), *ROWS[1:]]
    for _ in range(2):  # The second time, from a window that still showed the old sheet.
        save(tmp_path, filled)
        assert update(tmp_path, changed) == SAID | {"007": (None, NOTE)}
        assert "accepted before the task changed" in table(tmp_path)[1]
    save(tmp_path, edited(table(tmp_path), 1, 1, "reject"))
    assert update(tmp_path, changed)["007"] == ("reject", NOTE)
    assert update(tmp_path) == SAID
