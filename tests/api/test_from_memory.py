"""What a program may hand the Python interface: a dict of settings, rows and a function."""

import pickle
import subprocess
import sys
import threading
from importlib import metadata
from pathlib import Path

import pytest

from clawtree.api import InputError, compare, load_settings
from clawtree.api.planning import planned
from clawtree.bench.scoring.replies import ReplyScorer
from clawtree.cli.commands.evaluation import show_comparisons
from clawtree.jobs.plan.functions import plugin_of
from clawtree.jobs.plan.plan import prepare
from tests.support.commands import CLAWTREE
from tests.support.evaluations import score_run
from tests.support.rollouts import write_task

REWARD = """
import re
WORDS = {"yes", "sure", "right"}
def clean(text):
    return re.sub("[.!]", "", text)
def score(attempt):
    return clean(attempt) in WORDS
"""


def defined(text):
    names = {"__name__": "__main__"}
    exec(text, names)
    return names["score"]


def test_a_dict_gives_the_same_settings_as_the_command_line():
    words = ["steps=3", "learner.lr=1e-05", "learner.recompute=false", "tasks=[a,b]", "tasks.weights=[3,1]"]
    words += ["tasks.heldout=", "harness=[shell,codex]", "run.dir=a b", "model=007"]
    given = {"steps": 3, "learner": {"lr": 1e-5, "recompute": False}, "tasks.weights": (3, 1), "tasks": ["a", "b"]}
    given |= {"tasks.heldout": None, "harness": ["shell", "codex"], "run.dir": Path("a b"), "model": "007"}
    assert load_settings("demo", given) == load_settings("demo", words)
    (source,) = load_settings(None, {"tasks": [{"source": "a", "weight": 2, "harness": "chat"}]}).tasks.sources
    assert (source.source, source.weight, source.harness) == ("a", 2, ["chat"])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"verifier": len}, "as the argument `verifier=`"),
        ({"tasks": [{"prompt": "Hi."}]}, "as the argument `tasks=`"),
        ({"tasks": [{"prompt": "Hi.", "source": "web", "answer": 1, "level": 2}]}, "as the argument `tasks=`"),
        ({"steps": [1]}, "takes one value"),
        ({"steps": 1.5}, "give a whole number"),
        ({"learner": {"rl": 1}}, "no setting `learner.rl`"),
    ],
)
def test_a_wrong_dict_is_refused_with_the_fix(given, message):
    with pytest.raises(InputError, match=message):
        load_settings(None, given)


async def test_rows_and_a_closure_make_a_run_that_stores_neither(tmp_path, tiny_model):
    bonus = 0.25
    rows = ({"prompt": f"Say {n}.", "answer": str(n)} for n in range(3))
    given = {"model": tiny_model, "run": {"dir": tmp_path, "eval_every": 1}}

    def reward(attempt):
        return bonus + (attempt.final_message == attempt.metadata["answer"]) / 2

    with planned("train", given, rows, [{"prompt": "Say 9.", "answer": "9"}], reward) as plan:
        scorer = ReplyScorer(pickle.loads(pickle.dumps(plan.scoring)))
        assert [(await scorer.grade_reply(plan.tasks[n], "2")).score for n in range(3)] == [0.25, 0.25, 0.75]
        assert plan.heldout[0].prompt == "Say 9."
    stored = load_settings(
        tmp_path / "config.yaml", ["tasks=shell:train", "tasks.heldout=shell:heldout", "harness=shell"]
    )
    with pytest.raises(InputError, match="passed from Python, and is not stored"), prepare("train", stored):
        pass


def test_a_rewards_name_changes_with_its_helpers_and_data_and_not_with_its_process():
    name = str(plugin_of(defined(REWARD)))
    program = f"\n\n{REWARD}\nfrom clawtree.jobs.plan.functions import plugin_of\nprint(plugin_of(score))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.strip() == name
    for old, new in [('"sure"', '"fine"'), ("[.!]", "[.]"), (" in ", " not in ")]:
        assert str(plugin_of(defined(REWARD.replace(old, new)))) != name


def test_a_reward_from_the_users_own_module_travels_whole(tmp_path, monkeypatch):
    (tmp_path / "my_rewards.py").write_text(REWARD)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        plugin = plugin_of(__import__("my_rewards").score)
    del sys.modules["my_rewards"]
    assert plugin.load()("sure!")
    lock = threading.Lock()
    with pytest.raises(InputError, match="make connections and locks inside it"):
        plugin_of(lambda attempt: lock.locked())


async def test_many_runs_are_each_compared_with_the_first(tmp_path, tiny_model, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for task in "xy":
        write_task(tmp_path / "tasks" / task)
    for name, score, seed in [("a", 0.25, 0), ("b", 0.5, 0), ("c", 1.0, 7)]:
        words = [f"model={tiny_model}", "tasks=tasks", f"run.dir={name}", f"seed={seed}"]
        await score_run("eval", words, lambda assignment, score=score: score)
    comparisons = compare("a", "b", "c")["comparisons"]
    assert comparisons == [compare("a", "b"), compare("a", "c")]
    show_comparisons(comparisons)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [row[:5] for row in rows[3:5]] == [
        ["b", "2", "0.250", "0.500", "+0.250"],
        ["c", "2", "0.250", "1.000", "+0.750"],
    ]
    assert rows[-4:] == [["Differing", "settings", "seed"], ["a", "0"], ["b", "0"], ["c", "7"]]


def test_the_version_is_printed():
    printed = subprocess.run([CLAWTREE, "--version"], capture_output=True, text=True, check=True).stdout
    assert printed == f"clawtree {metadata.version('clawtree')}\n"
