"""How long a large run takes to open and to search: `python -m perf.viewer [--rollouts N] [--json]`.

The clock runs from starting `clawtree view` until a waiting headless Chromium shows a page with all rollouts counted.
The viewer's cache is emptied each time, so every opening is a first one. The baseline is the table's opening in the
release `BASELINE`, on as many rollouts in its own format, with its own index. It reads no calls there, so those are
left empty. Each figure is the median of openings that take turns, with the files in the system's cache.
"""

import argparse
import io
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from statistics import median
from typing import Any

from playwright.sync_api import Page, sync_playwright

from clawtree.actors.device.browser.chromium import find_chromium
from clawtree.actors.device.settings import DeviceSettings
from clawtree.cli.arguments import report
from clawtree.core.records.messages import Message, ToolCall
from clawtree.core.records.outline import Place, outline_of
from clawtree.core.records.rollout import Call, Rollout
from clawtree.core.records.tokens import floats, ints
from clawtree.core.storage.index import chunks
from clawtree.core.storage.index.search import SearchIndex
from clawtree.core.storage.journal import Journal
from clawtree.core.storage.packing import record_of, record_of_outline
from clawtree.core.storage.rollout_log import CALLS_FOLDER, RolloutLog
from clawtree.core.storage.run_folder import TRAINED_FILE, TRAINED_VERSION, RunFolder
from clawtree.core.storage.segments import frame_of, segment_path

BASELINE = "869cc25"
HARNESSES = ["claude-code", "codex", "opencode"]
GROUP_SIZE = 8
GROUPS_PER_STEP = 32
VOCABULARY = 30_000
DEADLINE_MS = 120_000
_MAIN = "from clawtree.cli.main import main; main()"
_WRITE_BASELINE = """import sys, pathlib, perf.viewer as released
released._conversation = lambda draws: [released.Call()]
released.write_run(pathlib.Path(sys.argv[1]), int(sys.argv[2]))"""


class Conversations:
    """Draws conversations whose words follow Zipf's law. Only a harness's system prompt is ever the same in two."""

    def __init__(self, draws: random.Random) -> None:
        self.words = ["".join(draws.choices("etaoinshrdlucmfw", k=draws.randint(2, 9))) for _ in range(VOCABULARY)]
        weights = list(accumulate(1 / rank for rank in range(1, VOCABULARY + 1)))
        self._draws = draws
        self._corpus = " ".join(draws.choices(self.words, cum_weights=weights, k=2_000_000))
        self._tokens = ints(draws.choices(range(49152), k=2000))
        self._logprobs = floats(-draws.random() for _ in range(2000))
        self._system = {harness: self._text(1000) for harness in HARNESSES}

    def draw(self, harness: str, version: int) -> list[Call]:
        """Return a prompt of 1,200 tokens, and 2 to 8 turns with a tool call and its output."""
        calls: list[Call] = []
        for turn in range(self._draws.randint(2, 8)):
            added = self._draws.randint(30, 400) if turn else 1200
            sampled = self._draws.randint(30, 150)
            tool_call = ToolCall(f"call_{turn}", "Bash", json.dumps({"command": self._text(sampled // 2)}))
            reply = Message("assistant", self._text(sampled // 2), tool_calls=[tool_call])
            opening = [Message("system", self._system[harness]), Message("user", self._text(200))]
            call = Call(
                parent=turn - 1 if turn else None,
                shared=calls[-1].length if turn else 0,
                added=self._tokens[:added],
                reply=self._tokens[:sampled],
                logprobs=self._logprobs[:sampled],
                versions=ints([version]) * sampled,
                messages=[Message("tool", self._text(added)), reply] if turn else [*opening, reply],
            )
            calls.append(call)
        return calls

    def _text(self, tokens: int) -> str:
        start = self._draws.randrange(len(self._corpus) - 4 * tokens)
        return self._corpus[start : start + 4 * tokens]


def write_run(path: Path, count: int, conversations: Conversations) -> None:
    draws = random.Random(0)
    steps = -(-count // (GROUP_SIZE * GROUPS_PER_STEP))
    with RunFolder(path, "train") as folder:
        folder.write_config({"steps": steps, "algorithm": {"name": "grpo", "group_size": GROUP_SIZE}})
        names = ["reward", "turns", "reply_length"]
        keys = [*names, *(f"harness/{harness}/{name}" for harness in HARNESSES for name in names)]
        keys += ["loss", "entropy", "grad_norm", "logprob_gap", *(f"other{number}" for number in range(30))]
        for step in range(1, steps + 1):
            folder.append_metrics({"step": step} | {key: step / steps + draws.random() / 5 for key in keys})
        folder.write_summary({"steps": steps})
    RolloutLog(path).close()
    trained = defaultdict[int, defaultdict[int, list[str]]](lambda: defaultdict(list))
    # The log itself would wait for the disk each time.
    with segment_path(path / "rollouts", 1).open("ab") as log, segment_path(path / CALLS_FOLDER, 1).open("ab") as calls:
        for number in range(count):
            group, member = divmod(number, GROUP_SIZE)
            harness = HARNESSES[group % len(HARNESSES)]
            version = group // GROUPS_PER_STEP
            rollout = Rollout(
                id=f"{draws.getrandbits(64):016x}",
                task=f"task-{group % 2200:04}",
                harness=harness,
                group=group,
                member=member,
                version=version,
                calls=conversations.draw(harness, version),
                score=draws.random(),
                end="finished",
                wall_s=draws.uniform(5, 300),
                checks={f"check {check}": draws.randint(0, 1) for check in range(5)},
            )
            if draws.random() < 0.01:
                rollout = replace(rollout, score=None, fault="sandbox", end="fault", checks={})
            else:
                trained[version + 1][group].append(rollout.id)
            log.write(frame_of(record_of_outline(outline_of(rollout, Place(1, calls.tell())))))
            calls.write(frame_of(record_of(rollout)))
    journal = Journal(path / TRAINED_FILE, durable=False)
    for step, groups in trained.items():
        journal.append_record(TRAINED_VERSION, {"step": step, "groups": list(groups.values())})


def _index(run: Path) -> dict[str, float]:
    """Index a run as its driver does, and return the cost."""
    started = time.process_time()
    index = SearchIndex(run, [run / chunks.FOLDER])
    while not index.catch_up():
        pass
    index.finish()
    return {"index_cpu_s": round(time.process_time() - started, 1), "index_gb": _gigabytes(run / "index")}


def _gigabytes(folder: Path) -> float:
    return round(sum(path.stat().st_size for path in folder.rglob("*")) / 1e9, 2)


def _prepare_baseline(folder: Path, count: int) -> dict[str, str]:
    """Unpack the release, have it write its run, and return the environment in which it is imported."""
    archive = subprocess.check_output(["git", "archive", BASELINE], cwd=Path(__file__).parents[1])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder / "clawtree", filter="data")
    (folder / "clawtree/__init__.py").touch()
    environment = os.environ | {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", _WRITE_BASELINE, str(folder / "run"), str(count)]
    subprocess.run(command, cwd=folder / "clawtree", env=environment, check=True)
    assert (folder / "run/index").is_dir()
    return environment


@contextmanager
def _viewer(page: Page, run: Path, environment: dict[str, str]) -> Iterator[Callable[[str], object]]:
    """Start a viewer, and yield a function that opens one of its pages."""
    command = [sys.executable, "-c", _MAIN, "view", str(run), "--port", "0"]
    with subprocess.Popen(command, cwd=run, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr is not None
            announcement = process.stderr.readline()
            address = re.search(r"http://\S+", announcement)
            assert address, announcement
            yield lambda place: page.goto(f"{address[0].rstrip('/')}/#/{place}")
            page.goto("about:blank")
        finally:
            process.terminate()


def _round(page: Page, folder: Path, count: int, words: list[str], released: dict[str, str]) -> dict[str, float]:
    """Open the baseline's table, the overview and a search, each in a new viewer, and then search the open page."""
    figures = {}
    started = time.perf_counter()

    def lap(name: str, condition: str) -> None:
        nonlocal started
        page.wait_for_function(f"() => {condition}", polling=20)
        figures[name] = time.perf_counter() - started
        started = time.perf_counter()

    def text(selector: str) -> str:
        return f"(document.querySelector('{selector}')?.textContent ?? '')"

    def searched(search: str) -> str:
        return f"{text('tr.below mark')} == '{search}' && !document.querySelector('.alert')"

    with _viewer(page, folder / "released/run", released) as open_page:
        open_page("rollouts")
        lap("baseline_table_s", f"{text('.count')} == '{count:,} rollouts'")
    environment = os.environ | {"CLAWTREE_CACHE": str(folder / "cache")}
    shutil.rmtree(folder / "cache", ignore_errors=True)
    started = time.perf_counter()
    with _viewer(page, folder / "run", environment) as open_page:
        open_page("")
        cells = "[...document.querySelectorAll('.totals td:nth-child(3)')]"
        lap("first_page_s", f"{cells}.reduce((sum, cell) => sum + +cell.textContent.replace(',', ''), 0) == {count}")
        page.click("#to-tasks")
        lap("tasks_s", "document.querySelector('table.tasks td')")
    shutil.rmtree(folder / "cache", ignore_errors=True)
    started = time.perf_counter()
    with _viewer(page, folder / "run", environment) as open_page:
        open_page(f"rollouts?search={words[1000]}")
        lap("start_and_search_s", searched(words[1000]))
        for name, search in [("rare", words[-1]), ("common", words[0]), ("phrase", f"{words[0]} {words[1]}")]:
            page.fill("[name=search]", search)
            lap(f"search_{name}_s", searched(search))
    return figures


def measure(count: int, rounds: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        released = _prepare_baseline(folder / "released", count)
        conversations = Conversations(random.Random(0))
        write_run(folder / "run", count, conversations)
        result = {"rollouts": count, "log_gb": _gigabytes(folder / "run/rollouts"), **_index(folder / "run")}
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=find_chromium(DeviceSettings())).new_page()
            page.set_default_timeout(DEADLINE_MS)
            with _viewer(page, folder / "released/run", released):  # Python compiles the release's modules.
                pass
            found = [_round(page, folder, count, conversations.words, released) for _ in range(rounds)]
    seconds = {name: median(each[name] for each in found) for name in found[0]}
    baseline = seconds["baseline_table_s"]
    ratios = {f"{name.removesuffix('_s')}_ratio": value / baseline for name, value in list(seconds.items())[1:]}
    figures = seconds | ratios | {"load": os.getloadavg()[0]}
    return result | {name: round(value, 2) for name, value in figures.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    report(measure(arguments.rollouts, arguments.rounds), arguments.json)
