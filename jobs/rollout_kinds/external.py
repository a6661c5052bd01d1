"""The `external` rollout kind: agents that run elsewhere connect to the run's port, and make its rollouts."""

import ipaddress
import logging
import os
from typing import ClassVar

from clawtree.actors.harness.settings import EXTERNAL
from clawtree.actors.runtime.listening import bind
from clawtree.bench.tasks.choosing import is_table
from clawtree.bench.tasks.mixture import sources_of
from clawtree.bench.tasks.one_task import OneTask
from clawtree.bench.tasks.settings import TaskSettings
from clawtree.bench.tasks.task import About, Need, Task, TaskSet
from clawtree.core.errors import require
from clawtree.jobs.config.job_table import Job
from clawtree.jobs.config.settings import Settings, show_setting
from clawtree.jobs.launch.clients import Clients
from clawtree.jobs.plan.plan import Plan
from clawtree.proxy.outside.client import KEY_VARIABLE

MIN_PUBLIC_KEY = 16
"""The fewest characters in the admin key of a port that other machines can reach."""
_PLACEHOLDER = "unnamed"
_OUT_OF_REACH: dict[Need, str] = {
    "device": "a device",
    "mcp": "MCP servers",
    "image": "an image",
    "live": "a live container",
    "user": "a simulated user",
}

log = logging.getLogger(__name__)


class ExternalRollouts:
    """The rollout kind of `harness=external`. It has `clients` in place of workers, so it reserves nothing."""

    records_screens: ClassVar[bool] = False
    task_tools: ClassVar[str] = "clawtree.jobs.tasks.sandbox_checks"

    @staticmethod
    def can_run(tasks: TaskSet) -> bool:
        return "device" not in tasks.needs

    def __init__(self, job: Job, settings: Settings, tasks: TaskSet | None, heldout: TaskSet | None) -> None:
        """Check the settings, the port and the key. Without `tasks`, the clients name their own."""
        names = settings.harness.name
        require(names == [EXTERNAL], f"harness={show_setting(names)} mixes `external` with others; give it alone")
        require(
            settings.proxy.replicas in (None, 1),
            "harness=external has one port, and so one replica; leave proxy.replicas out",
        )
        require(
            not (job.collects and settings.collect.replay),
            "collect.replay=true runs solutions in a sandbox, and harness=external has none; leave one of them out",
        )
        require(not settings.gui.step_rewards, "gui.step_rewards=true needs tasks on a device; leave it out")
        if tasks is None:
            _check_without_tasks(job, settings)
        for task_set in filter(None, [tasks, heldout]):
            _check_tasks(task_set)
        self.clients = Clients(_admin_key(settings), name_tasks=tasks is None)
        self.tasks = tasks or _placeholder()
        self.harnesses = [EXTERNAL]
        self.no_reset: list[str] = []

    def prepare(self, plan: Plan) -> None:
        """Do nothing: the agents are the user's to install."""

    def harness_versions(self) -> dict[str, str]:
        return {EXTERNAL: "unknown"}


def _admin_key(settings: Settings) -> str:
    """Return the admin key, once the port is known to be free and the key to suit its address."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    require(key, f"{KEY_VARIABLE} is not set; export a secret of your choice, here and where your agent runs")
    require(key.isascii() and key.isprintable(), f"{KEY_VARIABLE} cannot be sent in a header; use plain ASCII")
    if not _is_loopback(settings.host):
        require(
            len(key) >= MIN_PUBLIC_KEY,
            f"host={settings.host} is open to other machines, and whoever guesses {KEY_VARIABLE} sets the rewards; "
            f"give it {MIN_PUBLIC_KEY} characters or more",
        )
        log.warning("host=%s speaks plain HTTP; beyond a network that you trust, use a tunnel or TLS", settings.host)
    bind(settings.host, settings.port).close()
    return key


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _check_without_tasks(job: Job, settings: Settings) -> None:
    require(
        job.is_rl,
        f"`{job.name}` ends when its tasks are done, and none are given; add tasks=FILE, or record with `serve`",
    )
    defaults = vars(TaskSettings())
    for key, value in vars(settings.tasks).items():
        require(value == defaults[key], f"tasks.{key} needs the run's own tasks; add tasks=FILE, or leave it out")


def _check_tasks(tasks: TaskSet) -> None:
    """Refuse tasks that are more than an agent outside can be given, and warn of parts that go unused."""
    for need, what in _OUT_OF_REACH.items():
        require(
            need not in tasks.needs,
            f"{tasks.needs.get(need)} needs {what}, which harness=external cannot give; use another harness",
        )
    firsts = (source.tasks[0] for source in sources_of(tasks) if len(source.tasks) and not is_table(source.tasks))
    if first := next((task for task in firsts if task.files or task.checker or task.events), None):
        log.warning(
            "An agent outside gets only a task's prompt and metadata, so the files, checker and events of tasks such "
            "as %s are not used",
            first.id,
        )


def _placeholder() -> TaskSet:
    task = Task(_PLACEHOLDER, prompt="", workdir="", files={}, checker=None)
    return OneTask(task, About(_PLACEHOLDER, path=_PLACEHOLDER, format=EXTERNAL, category="", prompt=""))
