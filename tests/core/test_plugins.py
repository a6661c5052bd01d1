import asyncio
import pickle
import shutil
import sys

import pytest

from clawtree.bench.scoring.custom import Attempt, call_verifier
from clawtree.core.errors import InputError
from clawtree.core.plugins import read_plugin
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.provenance import verifier_digest


def plugin_of(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return read_plugin(f"{folder}/reward.py:score")


def test_what_a_file_imports_travels_with_it_and_nothing_else_does(tmp_path):
    imported = {
        "helpers.py": "import reward\nfrom lib.text import clean\nONE = reward.UNIT",
        "lib/__init__.py": "from . import sizes",
        "lib/sizes.py": "TEN = 10",
        "lib/text.py": "from .sizes import *\nfrom ..loose.late import HUNDRED\nclean = lambda: TEN + HUNDRED",
        "loose/late.py": "HUNDRED = 100",
    }
    others = {".env": "KEY=1", "keys.py": "KEY = 1", "lib/unused.py": "", "json.py": "1 / 0", "yaml/data.txt": ""}
    main = "UNIT = 1\nimport json, yaml, helpers\ndef score():\n    import lib.sizes\n"
    main += "    return json.dumps(helpers.ONE + helpers.clean() + lib.sizes.TEN), yaml.safe_load('a')"
    sent = pickle.dumps(plugin_of(tmp_path / "mine", {"reward.py": main} | imported | others))
    shutil.rmtree(tmp_path / "mine")
    plugin = pickle.loads(sent)
    assert dict(plugin.neighbours) == imported
    assert plugin.load()() == ("121", "a")
    assert "helpers" not in sys.modules


def test_two_plugins_each_have_their_own_neighbour_of_one_name(tmp_path):
    main = "from helpers import score"
    plugins = [plugin_of(tmp_path, {"reward.py": main, "helpers.py": f"score = {value}"}) for value in (1, 2)]
    assert [plugin.load() for plugin in plugins] == [1, 2]


@pytest.mark.parametrize(
    ("helpers", "message"),
    [
        ("\n1 / 0", r"helpers\.py, line 2: ZeroDivisionError.*correct it"),
        ("\n\ndef (", r"helpers\.py, line 3: SyntaxError"),
        ("import absent", r"helpers\.py, line 1: .*'absent'; install it on every node, or put it beside"),
    ],
)
def test_an_error_names_the_neighbours_line(tmp_path, helpers, message):
    with pytest.raises(InputError, match=message):
        plugin_of(tmp_path, {"reward.py": "import helpers", "helpers.py": helpers}).load()


def test_a_neighbour_counts_in_a_verifiers_digest_and_shows_in_its_traceback(tmp_path):
    files = {"reward.py": "from helpers import score", "helpers.py": "def score(attempt):\n    return 1 / 0"}
    plugin = plugin_of(tmp_path, files)
    settings = Settings()
    settings.verifier.name = str(plugin)
    before = verifier_digest(settings)
    (tmp_path / "notes.py").write_text("")
    assert verifier_digest(settings) == before
    (tmp_path / "helpers.py").write_text("score = None")
    assert verifier_digest(settings) != before
    verdict = asyncio.run(call_verifier(plugin, Attempt("t", "", {}, {}, [], "", 0, {}), 60))
    assert 'helpers.py", line 2, in score\n    return 1 / 0' in verdict.problem
