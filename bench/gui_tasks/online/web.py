"""The tasks of WebVoyager, Online-Mind2Web and WebArena."""

from collections.abc import Iterator
from pathlib import Path

from clawtree.bench.gui_tasks.online.benchmark import OnlineBenchmark
from clawtree.bench.gui_tasks.online.checkout import checkout_at
from clawtree.bench.gui_tasks.online.task_set import Entry, objects_in
from clawtree.core.devices import DeviceTask
from clawtree.core.errors import require
from clawtree.core.reading.fields import Fields, table, text, texts
from clawtree.core.storage.disk import user_path


def webvoyager(source: str, seed: int) -> Iterator[Entry]:
    for where, task in objects_in(_task_file("webvoyager", source, "data/WebVoyager_data.jsonl")):
        id = text(where, task, "id", "the task's name")
        goal = text(where, task, "ques", "the goal")
        device = _live_web_task(where, task, url_key="web", viewport=(1024, 768), steps=15)
        yield Entry(id, goal, str(task.get("web_name", "")), device, where)


def online_mind2web(source: str, seed: int) -> Iterator[Entry]:
    for where, task in objects_in(_task_file("online-mind2web", source, "Online_Mind2Web.json")):
        id = text(where, task, "task_id", "the task's name")
        goal = text(where, task, "confirmed_task", "the goal")
        device = _live_web_task(where, task, url_key="website", viewport=(1280, 720), steps=50)
        yield Entry(id, goal, str(task.get("level", "")), device, where)


def webarena(source: str, seed: int) -> Iterator[Entry]:
    listing = "config_files/test.json"
    checkout = checkout_at("webarena", source, listing)
    for where, task in objects_in(checkout / listing):
        require("task_id" in task and task.get("eval"), f"{where} lacks `task_id` or `eval`; generate the file again")
        start = text(where, task, "start_url", "the first page")
        require(start.startswith(("http://", "https://")), f"{where} starts at {start}; generate the file again")
        # Nothing restores the sites. Only a task that is scored by their pages is paid for an earlier episode's work.
        resets = "program_html" not in texts(where, table(where, "`eval`", task["eval"]), "eval_types")
        device = DeviceTask("webarena", {"checkout": str(checkout), "task": task}, max_steps=30, resets=resets)
        goal = text(where, task, "intent", "the goal")
        sites = "+".join(texts(where, task, "sites"))
        yield Entry(str(task["task_id"]), goal, sites, device, where, str(task.get("intent_template_id", "")))


def _task_file(name: str, source: str, usual_name: str) -> Path:
    """Return the task file that `source` names, directly or by its checkout."""
    require(source, f"tasks={name} needs your copy of the benchmark's {usual_name}; give tasks={name}:FILE")
    path = user_path(source)
    if path.is_dir():
        path = path / usual_name
    require(path.is_file(), f"{path} does not exist; give tasks={name}:FILE, then :train or :heldout if you want")
    return path


def _live_web_task(where: str, task: Fields, url_key: str, viewport: tuple[int, int], steps: int) -> DeviceTask:
    url = text(where, task, url_key, "the first page").strip()
    if "://" not in url:
        url = f"https://{url}"
    require(
        url.lower().startswith(("http://", "https://")), f"{where}: `{url_key}` is {url}; give an http or https URL"
    )
    return DeviceTask("live_web", {"url": url, "viewport": list(viewport)}, max_steps=steps, judged=True)


WEBVOYAGER = OnlineBenchmark(webvoyager)
ONLINE_MIND2WEB = OnlineBenchmark(online_mind2web)
WEBARENA = OnlineBenchmark(webarena)
