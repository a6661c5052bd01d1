import csv
import io
from dataclasses import replace

import pytest
from openpyxl import load_workbook

from clawtree.api import InputError
from clawtree.jobs.tasks.calibration.review import update_sheet
from clawtree.jobs.tasks.calibration.sheet import SheetRow, short_digest
from clawtree.jobs.tasks.calibration.state import read_state
from tests.support.sheets import read_cells, write_cells

HOSTILE = '=HYPERLINK("x")\n+1;@SUM(A1),=1,x;"=2\r-3\t=4\x00\ud800'
ROWS = [
    SheetRow(id=name, digest=short_digest(name), rule="keep", why="", prompt=HOSTILE)
    for name in ("007", "7", "1e5", "é表")
]
NOTE = 'Café: “3,5; ok”, said "A"\nand a second line'
SAID = {"007": ("accept", NOTE), "7": ("reject", ""), "1e5": (None, "=later"), "é表": ("accept", "")}


def update(folder, rows=ROWS):
    return {row.id: (row.decision, row.notes) for row in update_sheet(folder, read_state(folder), rows)}


def table(folder):
    return read_cells(folder / "review.xlsx")


def save(folder, rows):
    write_cells(folder / "review.xlsx", rows)


def save_csv(folder, rows, encoding="utf-8", before="", **dialect):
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


@pytest.fixture
def version_1(tmp_path, filled):
    """The same cells as version 1 escaped them, in a folder that has no workbook yet."""
    (tmp_path / "review.xlsx").unlink()
    for row, name in zip(filled[1:], ("'007", "'7", "'1e5", "é表"), strict=True):
        row[0] = name
        row[-1] = row[-1].replace("v2-", "v1-")
    return edited(filled, 3, 2, "'=later")


def as_numbers(rows):
    """As a spreadsheet leaves ids whose apostrophe was lost."""
    return [rows[0], *([name, *row[1:]] for name, row in zip(("7", "7", "1.00E+05", "é表"), rows[1:], strict=True))]


@pytest.mark.parametrize(
    "change",
    [
        list,
        lambda rows: [["My review", "first pass"], [], *rows],
        lambda rows: rows[:1] + rows[:0:-1],
        lambda rows: rows[::-1],
        lambda rows: [row[::-1] for row in rows],
        lambda rows: [[row[1], row[2], row[-1].upper()] for row in rows],
        lambda rows: [[f" {name.title().replace('_', ' ')}" for name in rows[0]], *rows[1:]],
        lambda rows: [each for row in rows for each in (row, [], [""] * 20)] + [["Total", "", "", 4]],
        lambda rows: rows + rows,
        lambda rows: edited(edited(rows, 1, 1, True), 2, 1, 0),
    ],
)
def test_a_sheet_reads_back_however_it_was_arranged(tmp_path, filled, change):
    save(tmp_path, change(filled))
    assert update(tmp_path) == SAID
    written = (tmp_path / "review.xlsx").stat().st_ino
    assert update(tmp_path) == SAID
    assert (tmp_path / "review.xlsx").stat().st_ino == written
    header, *rows = table(tmp_path)
    assert header == filled[0] and [row[0] for row in rows] == list(SAID)


@pytest.mark.parametrize(
    ("change", "how"),
    [
        (list, {"encoding": "utf-8-sig"}),
        (list, {"lineterminator": "\r", "quoting": csv.QUOTE_ALL}),
        (list, {"delimiter": "\t"}),
        (list, {"before": "sep=;\nMy review, first pass\n\n", "delimiter": ";"}),
        (as_numbers, {}),
    ],
)
def test_a_csv_sheet_becomes_a_workbook_with_all_that_it_held(tmp_path, version_1, change, how):
    header, first, *others = change(version_1)
    save_csv(tmp_path, [[*header, "'2nd"], [*first, "a,'=b"], *others], **how)
    saved = (tmp_path / "review.csv").read_bytes()
    assert update(tmp_path) == SAID
    assert not (tmp_path / "review.csv").exists() and (tmp_path / "earlier/001.csv").read_bytes() == saved
    (tmp_path / "calibration.json").unlink()
    assert update(tmp_path) == SAID
    assert [row[-1] for row in table(tmp_path)[:2]] == ["2nd", "a,=b"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_csv_sheet_in_another_encoding_is_refused_and_left_alone(tmp_path, version_1, encoding):
    save_csv(tmp_path, version_1, encoding)
    with pytest.raises(InputError, match=r"review.csv: the text is not UTF-8; save it as UTF-8"):
        update(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["calibration.json", "review.csv"]


def test_a_csv_sheet_and_a_workbook_add_up_unless_they_disagree(tmp_path, version_1):
    save_csv(tmp_path, version_1[:3])
    save(tmp_path, [version_1[0], *version_1[3:], edited([version_1[1][:]], 0, 1, "no")[0]])
    with pytest.raises(InputError, match=r"review.xlsx, row 4: .*review.csv, row 2 decides 007 the other way"):
        update(tmp_path)
    save(tmp_path, [version_1[0], *version_1[3:]])
    assert update(tmp_path) == SAID


def test_every_cell_but_the_means_is_text(tmp_path):
    texts = dict.fromkeys(("why", "category", "path"), HOSTILE)
    rows = [*ROWS, replace(ROWS[0], id="=1+1", never_passed=["#N/A"], strong=1 / 3, small=0.0, **texts)]
    for _ in range(2):
        update(tmp_path, rows)
    cells = [cell for row in load_workbook(tmp_path / "review.xlsx").active for cell in row if cell.value is not None]
    assert [cell.value for cell in cells if cell.data_type != "s"] == [0.333333, 0]
    assert {"=1+1", "#N/A", "007"} <= {cell.value for cell in cells}
    assert not (tmp_path / "earlier").exists()


def test_long_text_is_cut_to_fit_a_cell_and_a_long_note_is_still_kept_whole(tmp_path, version_1):
    note = "é\x07" * 20_000
    save_csv(tmp_path, edited(version_1, 1, 2, note)[:2])
    for _ in range(2):
        assert update(tmp_path, [replace(ROWS[0], prompt="a" + "😀" * 200_000)])["007"] == ("accept", note)
    header, row = table(tmp_path)
    prompt = row[header.index("prompt")]
    assert prompt.endswith("😀 [cut short]") and len(prompt.encode("utf-16-le")) < 2 * 32_767


def test_a_file_that_is_no_workbook_is_refused(tmp_path):
    (tmp_path / "review.xlsx").write_text("id,decision,key")
    with pytest.raises(InputError, match=r"is not a workbook .* save it as \.xlsx"):
        update(tmp_path)


def edited(rows, row, column, text):
    rows[row][column] = text
    return rows


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: edited(rows, 2, 1, "maybe"), "row 3: `maybe` is no decision on 7; write accept or reject"),
        (lambda rows: edited(rows, 1, -1, ""), "row 2: `` is not the key of a task"),
        (lambda rows: edited(rows, 3, -1, f"v1-{'0' * 12}-{'0' * 12}"), "row 4: `v1-0+-0+` is not the key"),
        (lambda rows: edited(rows, 1, -1, "v3" + rows[1][-1][2:]), "format version 3; upgrade"),
        (lambda rows: edited(rows, 1, -1, rows[2][-1]), "row 2: the id is 007, but the key is that of 7; undo"),
        (lambda rows: edited([*rows, rows[1][:]], 5, 1, "no"), "row 6: .* row 2 decides 007 the other way"),
        (lambda rows: edited(rows, 0, 3, "Decision"), "2 columns are named `decision`"),
        (lambda rows: [row[:-1] for row in rows], "no row names the columns `decision` and `key`"),
        (lambda rows: [], "no row names the columns"),
    ],
)
def test_a_sheet_that_cannot_be_trusted_is_refused_and_left_alone(tmp_path, filled, change, message):
    save(tmp_path, change(filled))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=f"review.xlsx.*{message}"):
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
    saved = (tmp_path / "review.xlsx").read_bytes()
    assert update(tmp_path) == said
    assert [path.read_bytes() for path in (tmp_path / "earlier").iterdir()] == [saved]
    header, first, *others = table(tmp_path)
    assert (header[-3:], first[-3:]) == (["Who", "Empty", "column 18"], ["Ann", "", "off to the side"])

    for rows in ([header, others[0]], [row[:2] + row[3:] for row in (header, first, *others)]):
        save(tmp_path, rows)
        assert update(tmp_path) == said
    for name in ("review.xlsx", "calibration.json"):
        (tmp_path / name).unlink()
        assert update(tmp_path) == said
    assert update(tmp_path, ROWS[1:]) == said
    assert [table(tmp_path)[-1][column] for column in (0, 3, -1)] == ["007", "gone", "off to the side"]


def test_an_emptied_cell_takes_back_what_it_held(tmp_path, filled):
    save(tmp_path, filled)
    update(tmp_path)
    save(tmp_path, edited(edited(filled, 1, 1, ""), 1, 2, ""))
    assert update(tmp_path) == SAID | {"007": (None, "")}


def test_a_decision_holds_only_for_the_content_that_it_was_made_on(tmp_path, filled):
    changed = [replace(ROWS[0], digest=short_digest("other")), *ROWS[1:]]
    for _ in range(2):  # The second time, from a window that still showed the old sheet.
        save(tmp_path, filled)
        assert update(tmp_path, changed) == SAID | {"007": (None, NOTE)}
        assert "accepted before the task changed" in table(tmp_path)[1]
    save(tmp_path, edited(table(tmp_path), 1, 1, "reject"))
    assert update(tmp_path, changed)["007"] == ("reject", NOTE)
    assert update(tmp_path) == SAID
