"""The rollout worker's part in a hint."""

from dataclasses import replace

from clawtree.bench.tasks.replaying import script_for
from clawtree.bench.tasks.task import Task
from clawtree.core.records.hint import Hint
from clawtree.core.sandboxing import Sandboxes


async def with_script(hint: Hint | None, sandboxes: Sandboxes, task: Task) -> Hint | None:
    """Return a hint as the proxy needs it. One without replies gets the script of the task's reference solution."""
    if hint is None or hint.replies:
        return hint
    return replace(hint, script=await script_for(sandboxes, task))
