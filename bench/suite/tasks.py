"""The task set. A family is a module with `BRIEF`, `OPTIONS`, `build(draw)` and `solve(desk)`."""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from clawtree.bench.suite.brief import read_brief
from clawtree.bench.suite.checking import answer_key, grade
from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import FIRST, WORDS, Draw, Redraw, redraw_unless
from clawtree.bench.suite.outputs import Draft, Plan, Table
from clawtree.bench.tasks.task import About, Checker, Need, Solution, Task
from clawtree.core.sandboxing import PYTHON, File
from clawtree.core.seeds import derive_seed

Split = Literal["heldout", "train"]
VERSION = 1
"""Goes up whenever a held-out task or its scoring changes."""
SIZES = {"heldout": 200, "train": 100_000}
DIFFICULTIES = ("easy", "medium", "hard")
WORKDIR = "/workspace"
CATEGORIES = {
    "productivity": "Productivity & Collaboration",
    "systems": "Systems & Automation",
    "analysis": "Analysis & Reasoning",
    "content": "Content & Domain",
    "planning": "Planning & Knowledge",
    "software": "Software Development",
}
_ROUNDS = [  # One family of each category, in their order.
    "expense_claims log_triage payment_matching transcript_redaction project_schedule script_repair",
    "meeting_slots backup_pruning experiment_readout citation_numbering shift_roster affected_tests",
    "contact_merge config_layers stock_valuation subtitle_retiming budget_portfolio version_pinning",
    "action_items firewall_audit ranked_ballots mail_merge policy_lookup flaky_tests",
    "timesheet_pay cron_forecast cold_chain shopping_list trip_routing function_from_spec",
]
FAMILIES = {name: folder for names in _ROUNDS for name, folder in zip(names.split(), CATEGORIES)}

_PACKAGE = "clawtree.bench.suite"
_LIBRARY = [f"{_PACKAGE}.{name}" for name in ("calling", "desk", "draw", "formats", "outputs")]
_PYTHON = [PYTHON, "-I", "-S", "-B"]
_MAX_DRAWS = 500
# Every prompt names a firm, and no firm is in both splits.
_FIRMS = {"heldout": WORDS[::4], "train": [word for index, word in enumerate(WORDS) if index % 4]}
_TRADES = ["Labs", "Works", "Partners", "Collective", "Group", "Cooperative", "Studio", "Trading"]
_GREETINGS = ["Hi, {} here from {}.", "Hello, this is {} at {}.", "Morning! It's {} from {}.", "{} at {} here."]


class Case:
    """One task. Its prompt is drawn at once, and its data on demand."""

    def __init__(self, split: Split, seed: int, index: int) -> None:
        turn, place = divmod(index, len(FAMILIES))
        self.family = list(FAMILIES)[place]
        self.category = CATEGORIES[FAMILIES[self.family]]
        level = (turn + sum(divmod(place, len(CATEGORIES)))) % 3 + 1
        self.difficulty = DIFFICULTIES[level - 1]
        self.id = f"{self.family}-{split}-{index}" if split == "heldout" else f"{self.family}-{split}{seed}-{index}"
        self.module = importlib.import_module(f"{_PACKAGE}.{FAMILIES[self.family]}.{self.family}")
        self._draw = draw = Draw(derive_seed("clawtree-bench", self.id), level)
        template, draw.rules = read_brief(self.module.BRIEF, level)
        draw.options = {name: draw.pick(choices) for name, choices in self.module.OPTIONS.items()}
        self.rules = [rule for rule, stated in draw.rules.items() if stated]
        firm = f"{draw.pick(_FIRMS[split]).title()} {draw.pick(_TRADES)}"
        greeting = draw.pick(_GREETINGS).format(draw.pick(FIRST), firm)
        self.prompt = f"{greeting} {template.substitute(draw.options)}\n\n{_closing(self.module.BRIEF, level)}"

    @functools.cached_property
    def drawn(self) -> tuple[Draft, dict[str, Any]]:
        """The first draft in which ignoring any one rule loses marks, and its key.

        Whether the whole solution agrees with the key is never asked here, so that it remains a test of both.
        """
        for _ in range(_MAX_DRAWS):
            with contextlib.suppress(Redraw):
                draft = self.module.build(self._draw)
                redraw_unless(not any(isinstance(output, Table) and output.is_trivial() for output in draft.outputs))
                key = answer_key(draft)
                redraw_unless(all(entry["floor"] < 1 for entry in key["outputs"]))
                redraw_unless(all(grade(key, self.solved(draft, rule))["reward"] < 1 for rule in self.rules))
                self.solved(draft)  # One that searches gives up on a draft that would take it too long.
                return draft, key
        raise RuntimeError(f"{self.id}: none of {_MAX_DRAWS} drafts has every trap")

    def solved(self, draft: Draft, ignoring: str = "") -> Desk:
        desk = Desk(draft.files, self._draw.options, [rule for rule in self.rules if rule != ignoring])
        self.module.solve(desk)
        return desk

    def solution(self, ignoring: str = "") -> Solution:
        rules = [rule for rule in self.rules if rule != ignoring]
        argv = [*_PYTHON, "/solution", self.module.__name__, json.dumps(self._draw.options), *rules]
        return Solution(argv, "/solution", _program("solving", self.module.__name__))

    def task(self) -> Task:
        draft, key = self.drawn
        judges = [output.module for output in draft.outputs if isinstance(output, Plan)]
        checker_files = _program("checking", *judges) | {"key.json": File(json.dumps(key).encode())}
        return Task(
            id=self.id,
            prompt=self.prompt,
            workdir=WORKDIR,
            files={path: File(self._encoded(path, text)) for path, text in draft.files.items()},
            checker=Checker([*_PYTHON, "/checker"], "/checker", checker_files),
            metadata={
                "category": self.category,
                "family": self.family,
                "difficulty": self.difficulty,
                "version": VERSION,
            },
            solution=self.solution(),
        )

    def _encoded(self, path: str, text: str) -> bytes:
        if self.difficulty == "hard" and path.endswith(".csv") and derive_seed(self.id, path) % 2:
            return text.replace("\n", "\r\n").encode("utf-8-sig")
        return text.encode()


@dataclass(frozen=True)
class BenchTasks:
    """Categories, families and difficulties take turns. The held-out tasks are the same for every seed."""

    split: Split
    seed: int = 0
    limit: int | None = None

    @property
    def needs(self) -> Mapping[Need, str]:
        return {}

    def case(self, index: int) -> Case:
        if not 0 <= index < len(self):
            raise IndexError(index)
        return Case(self.split, self.seed, index)

    def about(self, index: int) -> About:
        case = self.case(index)
        source = "clawtree-bench" if self.split == "heldout" else "clawtree-bench:train"
        return About(case.id, source, "shipped", case.category, case.prompt)

    def __len__(self) -> int:
        return min(SIZES[self.split], self.limit or SIZES[self.split])

    def __getitem__(self, index: int) -> Task:
        return self.case(index).task()


@functools.cache
def _closing(brief: str, level: int) -> str:
    notes = ["Paths are relative to the workspace. Leave the files that I did not ask you to change as they are."]
    if "with the columns" in " ".join(brief.split()):
        notes.append("CSV output needs a header row, with rows in any order and plain numbers without units.")
    if level == 3 and ".csv" in brief:
        notes.append("Any CSV file that you read may come from a spreadsheet, with a byte-order mark and CRLF.")
    return " ".join(notes)


def _program(main: str, *modules: str) -> dict[str, File]:
    """A folder that Python can run, with the package's modules at their own paths."""
    files = {f"{module.replace('.', '/')}.py": _source(module) for module in [*_LIBRARY, *modules]}
    return files | {"__main__.py": _source(f"{_PACKAGE}.{main}")}


@functools.cache
def _source(module: str) -> File:
    *folders, name = module.removeprefix(f"{_PACKAGE}.").split(".")
    return File(Path(__file__).parent.joinpath(*folders, f"{name}.py").read_bytes())
