"""How long a large run takes to open: `python -m perf.viewer [--rollouts N] [--json]`.

The clock runs from starting `clawtree view` until a waiting headless Chromium shows the table. The viewer's cache
is emptied each time, so every opening is a first one. `cold` has the run dropped from the system's file cache, and
`warm` follows it. `no_index` is the same run without its table, as a mirror or an older release leaves it, and
`no_index_again` opens that once more with the viewer's cache kept.
"""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
from playwright.sync_api import Page, sync_playwright

from clawtree.actors.device.browser.chromium import find_chromium
from clawtree.actors.device.settings import DeviceSettings
from clawtree.cli.arguments import report
from clawtree.core.records.messages import Message, ToolCall
from clawtree.core.records.rollout import Call, Rollout
from clawtree.core.records.tokens import floats, ints
from clawtree.core.storage.packing import record_of
from clawtree.core.storage.rollout_log import RolloutLog
from clawtree.core.storage.rollout_table import FILE, RolloutTable, summarize
from clawtree.core.storage.run_folder import RunFolder
from clawtree.core.storage.segments import Frame, frame_of, list_segments

HARNESSES = ["claude-code", "codex", "opencode"]
GROUP_SIZE = 8
GROUPS_PER_STEP = 32
WORDS = ["the", "file", "score", "report", "calls", "total", "python", "orders.csv", "résumé", "done", "\n"]
DEADLINE_MS = 600_000


def _conversation(draws: random.Random) -> list[Call]:
    """Return a prompt of 2,000 tokens, followed by 2 to 14 turns with a tool call and its output."""

    def text(tokens: int) -> str:
        return " ".join(draws.choices(WORDS, k=tokens * 2 // 3))

    calls: list[Call] = []
    for turn in range(draws.randint(2, 14)):
        added = draws.randint(30, 500) if turn else 2000
        sampled = draws.randint(30, 200)
        tool_call = ToolCall(f"call_{turn}", "Bash", json.dumps({"command": text(sampled // 2)}))
        reply = Message("assistant", text(sampled // 2), tool_calls=[tool_call])
        call = Call(
            parent=turn - 1 if turn else None,
            shared=calls[-1].length if turn else 0,
            added=ints(draws.choices(range(49152), k=added)),
            reply=ints(draws.choices(range(49152), k=sampled)),
            logprobs=floats(-draws.random() for _ in range(sampled)),
            versions=ints([0] * sampled),
            messages=[Message("tool" if turn else "user", text(added)), reply],
        )
        calls.append(call)
    return calls


def write_run(path: Path, count: int) -> None:
    draws = random.Random(0)
    conversations = [_conversation(draws) for _ in range(200)]
    steps = max(count // (GROUP_SIZE * GROUPS_PER_STEP), 1)
    with RunFolder(path, "train") as folder:
        folder.write_config({"steps": steps, "algorithm": {"name": "grpo", "group_size": GROUP_SIZE}})
        for step in range(1, steps + 1):
            names = ["reward", "turns", "reply_length"]
            keys = [*names, *(f"harness/{harness}/{name}" for harness in HARNESSES for name in names)]
            keys += ["loss", "entropy", "grad_norm", "logprob_gap", *(f"other{number}" for number in range(30))]
            folder.append_metrics({"step": step} | {key: step / steps + draws.random() / 5 for key in keys})
    RolloutLog(path).close()
    rows = []
    with list_segments(path / "rollouts")[0].open("ab") as file:  # The log itself would wait for the disk each time.
        for number in range(count):
            group, member = divmod(number, GROUP_SIZE)
            rollout = Rollout(
                id=f"{draws.getrandbits(64):016x}",
                task=f"task-{group % 2200:04}",
                harness=HARNESSES[group % len(HARNESSES)],
                group=group,
                member=member,
                version=group // GROUPS_PER_STEP,
                calls=draws.choice(conversations),
                score=draws.random(),
                end="finished",
                wall_s=draws.uniform(5, 300),
                checks={f"check {check}": draws.randint(0, 1) for check in range(5)},
                notes="The report is complete. " * 100 if group % 5 == 0 else "",
            )
            if draws.random() < 0.01:
                rollout = replace(rollout, score=None, fault="sandbox", end="fault", checks={})
            record = record_of(rollout)
            offset = file.tell()
            file.write(frame_of(record))
            rows.append(summarize(Frame(record, segment=1, offset=offset, next_offset=file.tell())))
    RolloutTable(path / FILE).add(rows)
    folder.write_summary({"steps": steps})


def _open(page: Page, run: Path, count: int) -> dict[str, float]:
    """Start the viewer on a run, and time each of its pages."""

    def timed(action: Callable[[], object], selector: str) -> float:
        started = time.perf_counter()
        action()
        page.wait_for_selector(selector)
        return round(time.perf_counter() - started, 2)

    command = [str(Path(sys.executable).with_name("clawtree")), "view", str(run), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr is not None
            announcement = process.stderr.readline
            viewer = psutil.Process(process.pid)
            figures = {"first_rows_s": timed(lambda: page.goto(f"{_address(announcement())}#/rollouts"), "tbody tr")}
            rest = timed(lambda: None, f'.count:text-is("{count:,} rollouts")')
            figures["all_rows_s"] = round(figures["first_rows_s"] + rest, 2)
            figures["cpu_s"] = round(sum(viewer.cpu_times()[:2]), 2)
            figures["disk_mb"] = viewer.io_counters().read_bytes >> 20
            figures["memory_mb"] = viewer.memory_info().rss >> 20
            figures["sort_s"] = timed(lambda: page.click("th >> text=Score"), "th[aria-sort=ascending]")
            figures["filter_s"] = timed(lambda: page.fill("[name=text]", "task-000"), '.count:has-text(" of ")')
            figures["curves_s"] = timed(lambda: page.click("#to-overview"), ".chart")
            page.go_back()
            figures["rollout_s"] = timed(lambda: page.click("tbody a.id"), ".call")
            figures["first_advantages_s"] = timed(lambda: None, ".advantage")
            page.goto("about:blank")
            return figures
        finally:
            process.terminate()


def _address(announcement: str) -> str:
    found = re.search(r"http://\S+", announcement)
    assert found, announcement
    return found[0]


def _drop_from_cache(run: Path) -> None:
    for path in filter(Path.is_file, run.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(count: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        run = Path(folder, "run")
        write_run(run, count)
        viewer_cache = Path(folder, "cache")
        os.environ["CLAWTREE_CACHE"] = str(viewer_cache)
        (log,) = list_segments(run / "rollouts")
        page = playwright.chromium.launch(executable_path=find_chromium(DeviceSettings())).new_page()
        page.set_default_timeout(DEADLINE_MS)
        result = {"rollouts": count, "log_gb": round(log.stat().st_size / 1e9, 2), "load": round(os.getloadavg()[0], 1)}
        for prefix in ("", "no_index_"):
            _drop_from_cache(run)
            for file_cache in ("cold", "warm"):
                shutil.rmtree(viewer_cache, ignore_errors=True)
                result[prefix + file_cache] = _open(page, run, count)
            shutil.rmtree(run / "index", ignore_errors=True)
        result["no_index_again"] = _open(page, run, count)
        return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=100_000)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    report(measure(arguments.rollouts), arguments.json)
