import pytest

from clawtree.bench.gui_tasks.apps import criteria
from clawtree.bench.gui_tasks.apps.app import answer_is, equals
from clawtree.bench.gui_tasks.apps.changes import side_effects, too_wide
from clawtree.bench.gui_tasks.apps.verifier import Snapshot, Verifier
from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.errors import Fault

STATE = {
    "title": " Shop ",
    "dark": False,
    "by name": {"Red onion": 2},
    "items": [{"id": "a", "price": 3, "tags": ["x"], "done": True}, {"id": "b", "price": 5, "tags": [], "done": False}],
}
CHEAP = {"path": "price", "op": "lt", "value": 4}


@pytest.mark.parametrize(
    ("path", "op", "right", "wrong", "more"),
    [
        ("title", "eq", "Shop", "shop", {}),
        ("title", "same_text", "shop.", "a shop", {}),
        ("by name.Red onion", "ne", 3, 2, {}),
        ("items[last].price", "gt", 4, 5, {}),
        ("items[-2].price", "lte", 3, 2, {}),
        ("items[0].price", "approx", 3.05, 3.2, {"tol": 0.1}),
        ("items[?done=true][0].id", "in", ["a"], ["b"], {}),
        ("items[?price=5][*].id", "eq", ["b"], ["a"], {}),
        ("items[*].id", "contains", "b", "c", {}),
        ("title", "not_contains", "x", "ho", {}),
        ("title", "regex", r"S\w+", r"^S", {}),
        ("items", "len_gte", 2, 3, {}),
        ("items[*].id", "set_eq", ["b", "a", "a"], ["a"], {}),
        ("items[*].id", "multiset_eq", ["b", "a"], ["b", "a", "a"], {}),
        ("items", "set_eq", [{"price": 5}, {"price": 3}], [{"price": 3}], {"project": ["price"]}),
        ("items", "count_where", 1, 2, {"where": CHEAP}),
    ],
)
def test_an_op(path, op, right, wrong, more):
    def holds(value):
        return criteria.holds({"path": path, "op": op, "value": value, **more}, {"state": STATE})

    assert holds(right) and not holds(wrong)


def test_only_negative_ops_hold_of_what_is_missing():
    true = {op for op in criteria.OPS if criteria.holds({"path": "items[7].id", "op": op}, {"state": STATE})}
    assert true == {"absent", "ne", "not_in", "not_contains", "none_where"}


@pytest.mark.parametrize(
    ("answer", "score"), [("€42.50", 1), ("42.5", 1), ("-42.5", 0), ("142.5", 0), ("42.5 or 43", 0), ("", 0), (None, 0)]
)
def test_a_number_is_judged_strictly(answer, score):
    assert Verifier([answer_is(42.5)], [], Snapshot(STATE)).score(Snapshot(STATE), answer).score == score


def test_progress_counts_from_the_start_and_harm_scores_0():
    goal = [
        equals("dark", "dark", True) | {"weight": 3},
        equals("title", "title", "Mine"),
        equals("kept", "items[0].id", "a"),
    ]
    verifier = Verifier(goal, ["dark", "title", "items"], Snapshot(STATE))

    def score(**changed):
        return verifier.score(Snapshot(STATE | changed), None)

    assert [score().score, score(dark=True).score, score(dark=True, title="Mine").score] == [0, 0.75, 1]
    for harm, detail in [({"items": []}, "broke `kept`"), ({"by name": {}}, "changed by name.Red onion")]:
        outcome = score(dark=True, title="Mine", **harm)
        assert (outcome.score, outcome.detail) == (0, detail)


def test_the_diff_follows_ids_and_counts_new_items():
    a, b = STATE["items"]
    after = STATE | {"ui": "elsewhere", "items": [b | {"price": 6}, a, {"id": "c"}, {"id": "d"}]}
    assert side_effects(STATE, after, ["items.+", "items.a"]) == ["items.b.price", "items.+", "items.order"]
    assert side_effects(STATE, after, ["items"]) == []


def test_a_path_is_too_wide_where_it_gives_up_an_item_that_the_solution_leaves_alone():
    a, b = STATE["items"]
    edited = STATE | {"items": [a | {"price": 4}, b, {"id": "c"}]}
    assert too_wide(STATE, edited, ["items", "items.a", "items.b", "items.+"]) == ["items", "items.b"]
    assert too_wide(STATE, STATE | {"items": []}, ["items"]) == []


def test_a_rename_earns_nothing_for_losing_the_text_and_not_all_for_leaving_the_old_name():
    task = load_tasks("desktop:rename")[0].device
    files = {name: file.data.decode().strip() for name, file in task.files.items()}
    old, new = task.setup["solution"][0]["id"], task.setup["solution"][2]["text"]

    def state(**changed):
        return Snapshot(
            {"files": [{"id": key, "text": text} for key, text in sorted((files | changed).items()) if text]}
        )

    verifier = Verifier(task.setup["goal"], task.setup["changes"], state())
    ends = [{old: None, new: files[old]}, {old: "junk", new: files[old]}, {old: None, new: "junk"}]
    assert [verifier.score(state(**end), None).score for end in ends] == [1, 0.5, 0]


def test_a_verifier_that_cannot_judge_is_a_fault(monkeypatch):
    with pytest.raises(Fault, match="met at the start"):
        Verifier([equals("light", "dark", False)], [], Snapshot(STATE))
    monkeypatch.setattr(criteria, "_REGEX_S", 0.05)
    verifier = Verifier([{"source": "answer", "op": "regex", "value": r"^(a|aa)+$"}], [], Snapshot(STATE))
    with pytest.raises(Fault, match="verifier failed: TimeoutError"):
        verifier.score(Snapshot(STATE), "a" * 80 + "b")
