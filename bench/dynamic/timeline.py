"""One attempt's events: which are due, and their firing. A turn is a count of the agent's replies."""

from collections.abc import Sequence

from clawtree.bench.dynamic.after_events import files_after
from clawtree.bench.scoring.changes import with_folders
from clawtree.bench.tasks.task import Event, Task, Trigger
from clawtree.core.sandboxing import Files, Sandboxes

MAX_LOOK_BYTES = 16 << 20
_MAX_NAMED = 20


class Timeline:
    def __init__(self, sandboxes: Sandboxes, box: str, task: Task) -> None:
        self.fired: dict[str, int] = {}
        """The turn of each, in their order."""
        self._sandboxes = sandboxes
        self._box = box
        self._events = task.events
        self._given = task.files

    async def due(self, turn: int, *, stopped: bool = False) -> list[Event]:
        """An agent that has stopped gets the next event that it must not escape, if none is due anyway."""
        ready = [each for each in self._events if each.id not in self.fired and self.fired.keys() >= set(each.after)]
        timely = [(each, each.when) for each in ready if each.when and turn - self._since(each) >= each.when.turn]
        paths = sorted({path for _, when in timely for path in (when.exists, when.missing, when.changed) if path})
        found = await self._sandboxes.peek(self._box, paths, MAX_LOOK_BYTES) if paths else {}
        due = [event for event, when in timely if self._holds(when, found)]
        return due or [event for event in ready if stopped and not event.optional][:1]

    async def fire(self, event: Event, turn: int) -> None:
        if event.files or event.remove:
            await self._sandboxes.edit(self._box, event.remove, event.files)
        self._given = files_after(self._given, event)
        self.fired[event.id] = turn

    async def settle(self, turn: int) -> None:
        """For an agent that is gone: fire all that it must not escape."""
        while events := await self.due(turn, stopped=True):
            for event in events:
                await self.fire(event, turn)

    def _since(self, event: Event) -> int:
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
    """What the user says of them. An agent that has stopped would never notice a silent one."""
    return "\n\n".join(event.message or _notice(event) for event in events if event.message or stopped)


def _notice(event: Event) -> str:
    names = [*event.remove, *([name for name, file in event.files.items() if file] or event.files)]
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return f"Something has changed in the workspace: {', '.join(names[:_MAX_NAMED])}{more}. Bring your work up to date."


def _content(files: Files, path: str) -> bytes | None:
    file = files.get(path)
    return file.data[:MAX_LOOK_BYTES] if file else None


def _state(files: Files, path: str) -> tuple[bool, bytes | None]:
    return path in files, _content(files, path)
