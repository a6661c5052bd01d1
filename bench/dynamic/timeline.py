"""One attempt's events: which are due, and their firing. A turn is a count of the agent's replies."""

import logging
from collections.abc import Sequence

from clawtree.bench.dynamic.after_events import files_after
from clawtree.bench.scoring.changes import with_folders
from clawtree.bench.tasks.task import Event, Task, Trigger
from clawtree.core.sandboxing import Files, Sandboxes

log = logging.getLogger(__name__)

MAX_PEEK_BYTES = 16 << 20
_MAX_NAMED = 20


class Timeline:
    """The events of one attempt, which it fires into its sandbox."""

    def __init__(self, sandboxes: Sandboxes, sandbox_id: str, task: Task) -> None:
        self.fired: dict[str, int] = {}
        """The turn at which each event fired, in the order of firing."""
        self._sandboxes = sandboxes
        self._sandbox_id = sandbox_id
        self._events = task.events
        self._given = task.files

    async def due(self, turn: int, *, stopped: bool = False) -> list[Event]:
        """Return the events whose triggers hold now.

        If there are none and the agent has `stopped`, return the next event that is not optional. So stopping early
        escapes nothing.
        """
        waiting = [event for event in self._events if event.id not in self.fired]
        ready = [event for event in waiting if self.fired.keys() >= set(event.after)]
        timely = [(event, event.when) for event in ready if event.when and turn - self._since(event) >= event.when.turn]
        paths = sorted({path for _, when in timely for path in (when.exists, when.missing, when.changed) if path})
        found = await self._sandboxes.peek(self._sandbox_id, paths, MAX_PEEK_BYTES) if paths else {}
        due = [event for event, when in timely if self._holds(when, found)]
        if due or not stopped:
            return due
        return [event for event in ready if not event.optional][:1]

    async def fire(self, event: Event, turn: int) -> None:
        """Apply an event to the workspace, and record it."""
        if event.files or event.remove:
            await self._sandboxes.edit(self._sandbox_id, event.remove, event.files)
        self._given = files_after(self._given, event)
        self.fired[event.id] = turn
        log.debug("Event %s fired in sandbox %s at turn %d", event.id, self._sandbox_id, turn)

    async def settle(self, turn: int) -> None:
        """Fire every remaining event that is due or not optional, once the agent is gone."""
        while events := await self.due(turn, stopped=True):
            for event in events:
                await self.fire(event, turn)

    def _since(self, event: Event) -> int:
        """Return the turn from which an event's trigger counts."""
        return max((self.fired[name] for name in event.after), default=0)

    def _holds(self, when: Trigger, found: Files) -> bool:
        if when.exists and when.exists not in found:
            return False
        if when.exists and when.contains and when.contains.encode() not in (_content(found, when.exists) or b""):
            return False
        if when.missing and when.missing in found:
            return False
        return not when.changed or _state(found, when.changed) != _state(with_folders(self._given), when.changed)


def announcement(events: Sequence[Event], *, stopped: bool) -> str:
    """Return what the user says about these events.

    An agent that has stopped would never notice an event without a message, so it is told which files changed.
    """
    return "\n\n".join(event.message or _notice(event) for event in events if event.message or stopped)


def _notice(event: Event) -> str:
    written = [name for name, file in event.files.items() if file] or list(event.files)
    names = [*event.remove, *written]
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return f"Something has changed in the workspace: {', '.join(names[:_MAX_NAMED])}{more}. Bring your work up to date."


def _content(files: Files, path: str) -> bytes | None:
    file = files.get(path)
    return file.data[:MAX_PEEK_BYTES] if file else None


def _state(files: Files, path: str) -> tuple[bool, bytes | None]:
    return path in files, _content(files, path)
