import pytest

from clawtree.api import InputError
from clawtree.core.storage.disk import exclusive, locked, read_text


def test_a_byte_order_mark_and_any_line_end_are_understood(tmp_path):
    (tmp_path / "a").write_bytes("é\r\nb\rc\n".encode("utf-8-sig"))
    assert read_text(tmp_path / "a") == "é\nb\nc\n"


@pytest.mark.parametrize(("encoding", "line"), [("utf-16", 1), ("cp1252", 2)])
def test_another_encoding_gets_one_message(tmp_path, encoding, line):
    (tmp_path / "a").write_bytes("a\ncafé\n".encode(encoding))
    with pytest.raises(InputError, match=f"line {line}: the text is not UTF-8; save it as UTF-8"):
        read_text(tmp_path / "a")


def test_a_lock_has_one_holder_until_it_is_released(tmp_path):
    lock_file = tmp_path / ".a.lock"
    with locked(tmp_path / "a"), pytest.raises(InputError, match="taken"), exclusive(lock_file, "taken"):
        pass
    with exclusive(lock_file, "taken"):
        pass
