"""One user's assistant on one device. It runs each task in the background."""

import asyncio
import logging
from collections.abc import Awaitable

from clawtree.assistant.conversation import Conversation
from clawtree.assistant.device_lock import Busy
from clawtree.assistant.device_session import DeviceSession
from clawtree.assistant.local_model import LocalModel
from clawtree.assistant.memory import facts
from clawtree.assistant.memory.store import Memory
from clawtree.assistant.options import Options
from clawtree.assistant.progress import End, Progress
from clawtree.assistant.recording import Recorder
from clawtree.assistant.safety.allow_list import describe_shortcuts, read_shortcuts
from clawtree.assistant.safety.guard import Guard
from clawtree.assistant.safety.supervision import GuardedDevices
from clawtree.assistant.task_run import TaskRun
from clawtree.assistant.writer import NoteWriter, judge_as_writer
from clawtree.core.chat.client import KEY_VARIABLE, Endpoint
from clawtree.core.chat.keys import read_key
from clawtree.core.errors import ClawtreeError, InputError, require
from clawtree.core.reading.fields import encodable
from clawtree.core.storage.disk import user_path
from clawtree.gui_agent.agent import GuiAgent, load_profile
from clawtree.gui_agent.skills import advice_for, read_skills, snapshot_of
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.plan import ASSUMED_CONTEXT, resolve_endpoint
from clawtree.proxy.backends.endpoint import EndpointBackend
from clawtree.proxy.sessions.session import DEFAULT_TURNS

KEPT_TASKS = 20
MAX_GOAL_CHARS = 4000
LEARNING_TIMEOUT_S = 120

log = logging.getLogger(__name__)


class Assistant:
    """Runs one user's tasks on one device, one at a time.

    Making an assistant starts no model and no device, since a gateway may make one only to list the tools.
    """

    def __init__(self, settings: Settings, options: Options, memory: Memory) -> None:
        require(settings.model or settings.endpoint.url, "no model is given; add model=DIR or endpoint=URL")
        self._settings = settings
        self._options = options
        self._memory = memory
        self._profile = load_profile(settings.gui.profile)
        self._shortcuts = read_shortcuts(user_path(options.shortcuts)) if options.shortcuts else []
        self._shortcut_advice = describe_shortcuts(self._shortcuts, self._profile)
        if settings.gui.skills:
            read_skills(snapshot_of(settings.gui.skills))
        self._device = DeviceSession(options, settings.devices)
        self._local = LocalModel(settings)
        self._recorder = Recorder(options.record, settings) if options.record else None
        self._tasks: dict[str, Progress] = {}
        self._working: asyncio.Task[None] | None = None
        self._learning: set[asyncio.Task[None]] = set()
        self.error: ClawtreeError | None = None
        """The error that ended the latest task as a `fault`, if any."""

    def start(self, goal: str) -> Progress:
        """Start a task in the background, and return its progress. Raise `Busy` while another task runs."""
        require(goal.strip(), "the task is empty; say what to do")
        require(len(goal) <= MAX_GOAL_CHARS, f"the task has {len(goal)} characters; shorten it to {MAX_GOAL_CHARS}")
        running = next((each for each in self._tasks.values() if not each.end), None)
        if running:
            raise Busy(f"task {running.id} is running on this device; wait for it, or cancel it")
        progress = Progress(encodable(goal).strip(), self._options.answer_timeout_s)
        self._tasks = dict([*self._tasks.items(), (progress.id, progress)][-KEPT_TASKS:])
        log.debug("Task %s starts", progress.id)
        self._working = asyncio.create_task(self._work(progress))
        self.error = None
        self._working.add_done_callback(lambda _: progress.finish("cancelled", "It was cancelled."))
        return progress

    def find(self, id: str) -> Progress:
        """Return the task with this id, or the latest task for an empty id."""
        progress = self._tasks.get(id or next(reversed(self._tasks), ""))
        if progress is None:
            raise InputError("there is no such task; start one")
        return progress

    def cancel(self, progress: Progress) -> None:
        if self._working and not progress.end and not self._working.cancelling():
            progress.withdraw()
            self._working.cancel()

    async def close(self) -> None:
        """Cancel any task, give the device back, finish writing memories, and stop the local model."""
        if self._working:
            self.cancel(self.find(""))
            await asyncio.wait([self._working])
        try:
            await self._device.close()
            await asyncio.gather(*self._learning)
        finally:
            await self._local.close()

    async def _work(self, progress: Progress) -> None:
        try:
            progress.finish(*await self._carry_out(progress))
        except Exception as error:
            if not isinstance(error, ClawtreeError):
                log.exception("The task crashed: %r", error)
            self.error = error if isinstance(error, ClawtreeError) else ClawtreeError(repr(error))
            progress.finish("fault", str(self.error))

    async def _carry_out(self, progress: Progress) -> tuple[End, str]:
        """Run a task on the device, then start learning from what the user said. Return its end and result."""
        settings = self._settings
        gui = settings.gui
        await asyncio.to_thread(self._device.check)
        endpoint, model = await self._model()
        writer = await judge_as_writer(settings.verifier) or NoteWriter(endpoint, model)
        advice = await self._advice(progress.goal)
        agent = GuiAgent(self._profile, progress.goal, gui.history, gui.max_repeats, advice)
        backend = EndpointBackend(endpoint, model, settings.sampling, settings.context or ASSUMED_CONTEXT)
        conversation = Conversation(backend, settings.proxy.reply_timeout_s)
        async with self._device.use() as (pool, lease):
            devices = GuardedDevices(pool, progress, Guard(self._options.trust_unlabelled), self._shortcuts)
            max_steps = settings.harness.max_turns or DEFAULT_TURNS
            task_run = TaskRun(
                devices, lease, agent, conversation, max_steps=max_steps, verified=self._device.is_practice
            )
            try:
                ending = await task_run.run()
            finally:
                if self._recorder and task_run.rollout.calls:
                    await _best_effort(
                        "The episode is not recorded", asyncio.to_thread(self._recorder.add, task_run.rollout)
                    )
        if not self._device.is_practice:
            learning = asyncio.wait_for(
                facts.learn(self._memory, writer, [progress.goal, *devices.answers]), LEARNING_TIMEOUT_S
            )
            task = asyncio.create_task(_best_effort("Nothing is remembered of the task", learning))
            self._learning.add(task)
            task.add_done_callback(self._learning.discard)
        return ending

    async def _model(self) -> tuple[Endpoint, str]:
        """Return the endpoint and the name of the model that drives the device."""
        if url := self._settings.endpoint.url:
            endpoint = Endpoint(url, read_key(KEY_VARIABLE))
        else:
            endpoint = await self._local.endpoint()
        return endpoint, (await asyncio.to_thread(resolve_endpoint, endpoint, self._settings))[0]

    async def _advice(self, goal: str) -> str:
        """Return what the prompt gets beside the goal: shortcuts, skills, and recalled facts."""
        if self._learning:
            await asyncio.wait(self._learning)
        library = self._settings.gui.skills
        skills = await asyncio.to_thread(advice_for, library, goal) if library else ""
        return "\n\n".join(filter(None, [self._shortcut_advice, skills, await facts.recall(self._memory, goal)]))


async def _best_effort(loss: str, work: Awaitable[object]) -> None:
    """Await `work`, and only warn if it fails, so that its failure does not hide what the task has done."""
    try:
        await work
    except (ClawtreeError, OSError) as error:
        log.warning("%s: %s", loss, str(error) or "it took too long")
