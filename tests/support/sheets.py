"""A calibration's review sheet, as a person sees and saves it."""

from openpyxl import Workbook, load_workbook


def read_cells(path):
    rows = load_workbook(path).active.iter_rows(values_only=True)
    return [["" if value is None else value for value in row] for row in rows]


def write_cells(path, rows):
    """Text stays text, as it does when it is typed into the sheet's cells."""
    workbook = Workbook()
    for number, row in enumerate(rows, 1):
        for column, value in enumerate(row, 1):
            cell = workbook.active.cell(number, column, value)
            if isinstance(value, str):
                cell.data_type = "s"
    workbook.save(path)


def decide(path, decisions):
    """Fill in the `decision` of the tasks with these ids."""
    workbook = load_workbook(path)
    for task, decision, *_ in workbook.active:
        decision.value = decisions.get(task.value, decision.value)
    workbook.save(path)
