"""One run of a checker, in the agent's sandbox or in a clean one. A failed download is told from a failed test."""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from clawtree.bench.scoring.checker import checker_command, split_report, survey_command, unguarded_command
from clawtree.bench.scoring.downloads import failed_download
from clawtree.bench.scoring.separate import MAX_ARTIFACT_BYTES, Collected, clean_sandbox
from clawtree.bench.scoring.verdict import Verdict, read_verdict
from clawtree.bench.scoring.workspace import workspace_of
from clawtree.bench.tasks.task import Checker, Task
from clawtree.core.errors import Fault
from clawtree.core.records.excerpts import excerpt
from clawtree.core.records.messages import Message
from clawtree.core.sandboxing import Exit, Sandboxes
from clawtree.core.strings import abbreviate

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checked:
    """What one run of a checker gave."""

    verdict: Verdict
    exit_code: int
    failed_download: str = ""
    """The line in which tests that did not pass say that they could not download their tools."""


class Checking:
    """Runs checkers in `sandboxes`. `timeout_s` is for those without a limit, and `published` as in `read_verdict`."""

    def __init__(self, sandboxes: Sandboxes, timeout_s: float | None = None, published: bool = False) -> None:
        self._sandboxes = sandboxes
        self._timeout_s = timeout_s
        self._published = published

    async def run(
        self, sandbox_id: str, task: Task, checker: Checker, transcript: Sequence[Message], last: bool = True
    ) -> Checked:
        """Check the work in a sandbox. `last` says that no agent will work in it again.

        Tests that cannot download their tools are a `Fault`, but only if they cannot in an untouched sandbox either.
        So an agent gains nothing by breaking its own network or by printing such an error. If the download works
        there, the outage may have passed, and the work is checked once more.
        """
        checked = await self._run_once(sandbox_id, task, checker, transcript, last)
        if not checked.failed_download:
            return checked
        log.debug("The tests of task %s could not download: %s", task.id, checked.failed_download)
        async with workspace_of(self._sandboxes, task) as untouched:
            control = await self._run_once(untouched, task, checker, [], last)
        if control.failed_download:
            raise Fault(
                "checker",
                f"the tests of task {task.id} cannot download their tools ({control.failed_download}); "
                "they need sandbox.network=true and a way to that server, or an image that has the tools",
            )
        return await self._run_once(sandbox_id, task, checker, transcript, last)

    async def _run_once(
        self, sandbox_id: str, task: Task, checker: Checker, transcript: Sequence[Message], last: bool
    ) -> Checked:
        collected = Collected(self._sandboxes, sandbox_id, checker)
        await collected.gather(ends_agent=last and bool(checker.separate))
        if not checker.separate:
            return await self._run_in(sandbox_id, task, checker, transcript)
        async with clean_sandbox(self._sandboxes, task, checker, collected) as (clean_id, there):
            # The guard has nothing to look at in a workspace that no artifact has entered.
            guarded = any(path.startswith(f"{there.workdir}/") for path in collected.files)
            checked = await self._run_in(clean_id, there, checker, transcript, guarded)
        if collected.left_out:
            note = f"The artifacts pass {MAX_ARTIFACT_BYTES >> 20} MB. Left out: {abbreviate(collected.left_out)}."
            checked = replace(checked, verdict=checked.verdict.with_note(note))
        return checked

    async def _run_in(
        self, sandbox_id: str, task: Task, checker: Checker, transcript: Sequence[Message], guarded: bool = True
    ) -> Checked:
        installed: Sequence[str] = ()
        if task.environment.whole_root and checker.files:
            checker, installed = await self._survey(sandbox_id, checker)
        if guarded:
            command = checker_command(task, checker, transcript, self._timeout_s, installed)
        else:
            command = unguarded_command(task, checker, self._timeout_s)
        guard_note, result = split_report(await self._sandboxes.run(sandbox_id, command))
        test_output = ""
        if task.environment.whole_root:
            test_output, _, reward = result.stdout.rpartition("\0")
            result = replace(result, stdout=reward)
        verdict = read_verdict(result, published=self._published).with_note(guard_note)
        printed = (part.strip() for part in (test_output, result.stdout, result.stderr))
        verdict = replace(verdict, output=excerpt("\n".join(filter(None, printed))))
        # Tests that their task keeps offline are meant to do without what they try to download.
        if verdict.score < 1 and task.environment.network_during(command, allowed=True):
            return Checked(verdict, result.code, failed_download(test_output))
        return Checked(verdict, result.code)

    async def _survey(self, sandbox_id: str, checker: Checker) -> tuple[Checker, Sequence[str]]:
        """Return the checker on top of what the image has in its folder, and the programs that were installed."""
        image_files, installed = _read_survey(await self._sandboxes.run(sandbox_id, survey_command(checker)))
        if image_files:
            found, _ = await self._sandboxes.copy_out(sandbox_id, image_files, MAX_ARTIFACT_BYTES)
            prefix = f"{checker.folder}/"
            own = {path.removeprefix(prefix): file for path, file in found.items() if path.startswith(prefix)}
            checker = replace(checker, files={**own, **checker.files})
        return checker, installed


def _read_survey(result: Exit) -> tuple[list[str], list[str]]:
    """Return the two lists of paths that the survey prints. On a root that the agent has wrecked, both are empty."""
    with suppress(ValueError, TypeError, RecursionError):
        image_files, installed = json.loads(result.stdout)
        return _paths(image_files), _paths(installed)
    return [], []


def _paths(listed: Sequence[object]) -> list[str]:
    return [path for path in listed if isinstance(path, str) and path.startswith("/") and path.isprintable()]
