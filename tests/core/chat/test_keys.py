import pytest

from clawtree.api import InputError, evaluate, load_settings
from clawtree.core.chat.keys import read_key


def test_a_key_loses_the_line_end_of_its_file():
    assert (read_key("KEY", {"KEY": " secret\r\n"}), read_key("KEY", {})) == ("secret", "")


def test_an_evaluation_names_a_key_that_no_header_can_hold(monkeypatch, tmp_path):
    monkeypatch.setenv("CLAWTREE_ENDPOINT_KEY", "two\nlines")
    with pytest.raises(InputError, match="CLAWTREE_ENDPOINT_KEY holds a line break"):
        evaluate(load_settings(None, ["tasks=shell:heldout", "endpoint=http://127.0.0.1:9/v1", f"run.dir={tmp_path}"]))
