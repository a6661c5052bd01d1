import pytest

from clawtree.core.errors import InputError
from clawtree.synth.journal import JOURNAL_FILE, DraftOutcome, open_journal

DONE = b'{"draft": "a", "outcome": {"rejected": null, "detail": "", "repairs": 1}}'


def write(folder, data):
    (folder / JOURNAL_FILE).parent.mkdir()
    (folder / JOURNAL_FILE).write_bytes(data)


@pytest.mark.parametrize("ending", [b"", b"\r\n\r\n", b'\n{"draft": "b", "outc'])
def test_it_goes_on_after_any_ending(tmp_path, ending):
    write(tmp_path, b'\xef\xbb\xbf{"version": 1}\r\n' + DONE + ending)
    with open_journal(tmp_path) as journal:
        journal.finish("c", DraftOutcome("audit"))
    with open_journal(tmp_path) as journal:
        assert journal.outcomes == {"a": DraftOutcome(repairs=1), "c": DraftOutcome("audit")}


@pytest.mark.parametrize(
    ("data", "message"),
    [(b'{"version": 2}\n', "format version 2; upgrade"), (b'{"version": 1}\n{"dra\n' + DONE, "line 2 is damaged")],
)
def test_one_that_cannot_be_read_is_left_alone(tmp_path, data, message):
    write(tmp_path, data)
    with pytest.raises(InputError, match=message), open_journal(tmp_path):
        pass
    assert (tmp_path / JOURNAL_FILE).read_bytes() == data


def test_a_folder_that_is_in_use_or_holds_other_files_is_refused(tmp_path):
    with open_journal(tmp_path / "out"), pytest.raises(InputError, match="is running"), open_journal(tmp_path / "out"):
        pass
    with pytest.raises(InputError, match="holds other files"), open_journal(tmp_path):
        pass
