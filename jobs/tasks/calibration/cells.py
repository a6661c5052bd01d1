"""Text that a spreadsheet must not take for a formula, a number or a date. An apostrophe in front keeps it text."""

import re

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|ember|ober)?"
_WORDY_VALUE = re.compile(rf"true|false|{_MONTH}[\s./-]*\d[\d\s,./-]*", re.IGNORECASE)
# A spreadsheet that expects another delimiter starts a new cell after one, and after a line break, quoted or not.
_INNER_FORMULA = re.compile(r"""([,;\t\n][ "]*)('*[=+@-])""")
_GUARDED_INNER_FORMULA = re.compile(r"""([,;\t\n][ "]*)'('*[=+@-])""")


def at_risk(text: str) -> bool:
    return bool(text) and (not text[0].isalpha() or bool(_WORDY_VALUE.fullmatch(text.strip())))


def guard(text: str) -> str:
    return "'" * at_risk(text) + _INNER_FORMULA.sub(r"\1'\2", text)


def unguard(cell: str) -> str:
    """Some spreadsheets drop the first apostrophe themselves."""
    text = cell[1:] if cell.startswith("'") and at_risk(cell[1:]) else cell
    return _GUARDED_INNER_FORMULA.sub(r"\1\2", text)
