import pytest

from clawtree.core.errors import InputError
from clawtree.core.reading.front_matter import parse_front_matter, split_front_matter


def test_values_are_typed_or_kept_as_written():
    text = "\n---\nVersion: 1.10\nok: no\n---\nAbove\n---\nBelow\n"
    assert parse_front_matter("a.md", text, "a name")[0] == {"version": 1.1, "ok": False}
    fields, body = parse_front_matter("a.md", text, "a name", as_text=True)
    assert fields == {"version": "1.10", "ok": "no"}
    assert body.strip() == "Above\n---\nBelow"


@pytest.mark.parametrize("text", ["", "Title\n---\na: 1\n---\n", "---\na: 1\n"])
def test_missing_front_matter(text):
    assert split_front_matter(text) is None
    with pytest.raises(InputError, match="has no front matter; start it with a name"):
        parse_front_matter("a.md", text, "a name")


def test_an_error_names_the_line_of_the_file():
    with pytest.raises(InputError, match="line 5: not YAML"):
        parse_front_matter("a.md", "\n---\n\na: 1\nb: c: d\n---\n", "a name")
