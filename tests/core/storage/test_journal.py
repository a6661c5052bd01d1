import pytest

from clawtree.api import InputError
from clawtree.core.storage.journal import Journal


@pytest.fixture
def torn(tmp_path):
    path = tmp_path / "lines.jsonl"
    path.write_bytes(b'{"a": 1}\n\n{"b"')
    return Journal(path)


def test_a_torn_line_is_skipped_and_the_file_only_grows(torn):
    before = torn.path.read_bytes()
    assert list(torn.read(strict=True)) == [(1, {"a": 1})]
    torn.append({"c": 3})
    assert list(torn.read()) == [(1, {"a": 1}), (4, {"c": 3})]
    assert torn.path.read_bytes().startswith(before)
    with pytest.raises(InputError, match="line 3 is damaged"):
        list(torn.read(strict=True))


def test_only_an_unfinished_line_is_dropped(torn):
    torn.drop_torn_line()
    assert torn.path.read_bytes() == b'{"a": 1}\n\n'
    torn.path.write_bytes(b'{"a": 1}')
    torn.drop_torn_line()
    torn.append({"b": 2})
    assert torn.path.read_bytes() == b'{"a": 1}\n{"b": 2}\n'


def test_a_newer_record_is_refused(tmp_path):
    journal = Journal(tmp_path / "new/lines.jsonl")
    journal.append_record(2, {"a": 1})
    assert journal.read_records(2, dict) == [{"a": 1}]
    with pytest.raises(InputError, match="upgrade Clawtree"):
        journal.read_records(1, dict)
