"""A model that writes tasks from a script, behind an OpenAI-compatible server on a loopback port."""

import json
from dataclasses import dataclass, field

from tests.support.chat_server import running_chat_server
from tests.support.rollouts import write_task

KEY = "writer-secret-key"
CHECKER = """\
import json, pathlib
numbers = list(map(int, pathlib.Path("reward/inputs/data.txt").read_text().split()))
def holds(name, value):
    return pathlib.Path(name).is_file() and pathlib.Path(name).read_bytes().strip() == b"%d" % value
print(json.dumps({"total": holds("total.txt", sum(numbers)), "first": holds("first.txt", numbers[0])}))
"""
LAX_CHECKER = 'import json, os\nprint(json.dumps({"there": os.path.exists("total.txt")}))'
SOLUTION = "awk '{n += $1} END {print n}' data.txt > total.txt\nhead -1 data.txt > first.txt\necho Done."
RULE = {"name": "Plain", "file_path": "total.txt", "scores": {"0": "It is cluttered.", "1": "It is plain."}}
SOUND = {"reason": "It is fine.", "leak": False, "flawed": False}


@dataclass
class Case:
    """The replies that the scripted model gives for one draft."""

    story: str
    files: dict = field(default_factory=lambda: {"data.txt": "7\n4100\n230\n"})
    scoring: dict = field(default_factory=dict)
    repairs: list = field(default_factory=list)
    reviews: list = field(default_factory=lambda: [SOUND])
    false_start: object = None

    @property
    def prompt(self):
        return f"{self.story} Write the sum of data.txt to total.txt, and its first line to first.txt."


CASES = {
    "good": Case("I run a bakery, and have counted the loaves that each oven baked today.", scoring={"rubric": [RULE]}),
    "broken": Case(
        "Our web servers logged failed logins during last night's attack.",
        scoring={"checker": LAX_CHECKER},
        repairs=[{"checker": "def ("}, {"checker": CHECKER}],
    ),
    "escaping": Case(
        "The choir sold concert tickets at three churches.",
        false_start={"prompt": "Look.", "files": {"../../escaped.txt": "x"}},
    ),
    "flawed": Case(
        "Volunteers walked the marsh at dawn to survey migrating geese.",
        reviews=[SOUND | {"flawed": True, "reason": "It never says what a line is."}, SOUND],
        repairs=[{"files": {"data.txt": "8\n4100\n230\n"}}],
    ),
    "leaking": Case(
        "My lorries burn diesel on every motorway trip.",
        files={"data.txt": "7\n4100\n230\n", "notes.md": "Last time it came to 4337."},
    ),
    "hinting": Case("A telescope captured photons from a distant quasar.", reviews=[SOUND | {"leak": True}]),
    "unsolvable": Case(
        "The hospital pharmacy dispensed antibiotics to several wards.",
        scoring={"solution": "echo 1 > total.txt"},
        repairs=[{"solution": f"echo {number} > total.txt"} for number in (2, 2, 2)],
    ),
    "duplicate": Case("I run a bakery, and I have counted the loaves which each oven baked today."),
    "known": Case("Tenants owe me rent for flats in the old town."),
}
EXPECTED = {
    "good": None,
    "broken": None,
    "escaping": None,
    "flawed": None,
    "leaking": "leaks",
    "hinting": "review",
    "unsolvable": "audit",
    "duplicate": "duplicates",
    "known": "overlap",
}


def write_inputs(folder, names):
    """Return the command's words for them. A persona is the name of its case."""
    (folder / "personas.txt").write_text("".join(f"case-{name}\n" for name in names))
    write_task(folder / "heldout" / "rent", user_query=CASES["known"].prompt.replace("owe me", "still owe me"))
    return ["--personas", "personas.txt", "--avoid", "heldout", "--drafts", str(len(names))]


def fates(folder, summary):
    """Return the stage that rejected each case, or `None`."""
    lines = map(json.loads, (folder / ".synthesis/ledger.jsonl").read_text().splitlines())
    names = {line["draft"]: line["value"]["origin"]["persona"] for line in lines if line.get("step") == "brief"}
    rejected = {each["id"]: each["stage"] for each in summary["rejected"]}
    kept = {path.name: None for path in folder.glob("persona-*")}
    assert rejected.keys().isdisjoint(kept)
    return {names[draft].removeprefix("case-"): stage for draft, stage in (rejected | kept).items()}


def chatty(value):
    return (
        f'Certainly! An object looks like {{"a": 1}}. Here is mine:\n```json\n{json.dumps(value)}\n```\nEnjoy {{it}}.'
    )


class Writer:
    """`before(case, step)` may wait, or return a refusal. It answers a request in the same way every time."""

    def __init__(self, before=lambda case, step: None):
        self._before = before
        self._answers = {}
        self._turns = {}

    def __call__(self, request):
        text = request["messages"][0]["content"]
        name = next(name for name, case in CASES.items() if f"case-{name}" in text or case.story in text)
        step = text.split()[1].lower()
        case = CASES[name]
        if refusal := self._before(name, step):
            return refusal
        if step == "write":
            first = len(request["messages"]) == 1
            return chatty((first and case.false_start) or {"prompt": case.prompt, "files": case.files})
        if step == "score":
            return chatty({"checker": CHECKER, "solution": SOLUTION, "rubric": []} | case.scoring)
        key = json.dumps(request["messages"])
        if key not in self._answers:
            script = case.repairs if step == "repair" else case.reviews
            self._answers[key] = next(self._turns.setdefault((name, step), iter(script)))
        return chatty(self._answers[key])


def running_endpoint(reply):
    """`reply(request)` gives text, a whole body, or (status, error) with any headers. Each text costs 100 tokens."""

    def answer(request):
        if isinstance(given := reply(request), tuple | dict):
            return given
        return {"choices": [{"message": {"content": given}}], "usage": {"prompt_tokens": 70, "completion_tokens": 30}}

    return running_chat_server(KEY, "writer", answer)
