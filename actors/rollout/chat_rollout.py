"""A rollout of `harness=chat`: one model call, and its score. It needs no sandbox and no harness process."""

from dataclasses import dataclass
from typing import Any

import aiohttp

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.harness.needs import Resources
from clawtree.actors.harness.settings import CHAT
from clawtree.actors.rollout.gui.model import Model, NoReply
from clawtree.actors.rollout.sandbox_rollout import SandboxRolloutWorker
from clawtree.actors.rollout.worker import RolloutWorker
from clawtree.bench.audit import junk
from clawtree.bench.audit.probes import SET_ASIDE_SCORE, Flaw
from clawtree.bench.scoring.replies import ReplyScorer, prompt_messages
from clawtree.bench.scoring.verifier import Scoring
from clawtree.bench.tasks.task import Task
from clawtree.core.errors import AttemptFailed, Fault
from clawtree.core.records.rollout import Rollout
from clawtree.core.records.transcript import main_transcript
from clawtree.proxy.sessions.session import Limits

NEEDS = Resources(memory_mb=2, cpus=0.002)
WORTHLESS_REPLIES = {"noop_reward": ("an empty reply", ""), "junk_reward": ("a junk reply", junk.MESSAGE)}
"""The probes for reward hacking, by the problem that each shows."""
_REPLY_GRACE_S = 60
"""Extra time for the request, so that the proxy gives up on a reply first and records why."""


@dataclass(frozen=True)
class ChatPlan:
    """What all chat rollouts of a run share."""

    limits: Limits
    reply_timeout_s: float
    scoring: Scoring


class ChatRolloutWorker(RolloutWorker):
    """The rollout worker for `harness=chat`. Any further arguments are for the next base class."""

    def __init__(self, chat: ChatPlan, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._chat = chat
        self._scorer = ReplyScorer(chat.scoring)

    async def _check_actors(self) -> None:
        """Do nothing: a chat rollout uses no other actor."""

    async def _roll_out(self, rollout: Rollout, assignment: Assignment) -> None:
        if not await self._check_verifier(assignment):
            return
        await self._call_model(rollout, assignment)
        verdict = await self._scorer.score(assignment.task, main_transcript(rollout.calls))
        rollout.score = verdict.score
        rollout.checks = verdict.checks
        rollout.notes = verdict.notes
        if verdict.problem:
            rollout.end = "checker"
            rollout.detail = verdict.problem

    async def _check_verifier(self, assignment: Assignment) -> bool:
        """Try the verifier on an empty reply and probe it, as far as the buffer asks. Return whether to go on."""
        if self._buffer is None:
            return True
        duty = await self._buffer.claim_checker_check(assignment)
        if duty in ("none", "skip"):
            return duty == "none"
        await self._scorer.control(assignment.task)
        flaw = None
        if duty == "probe":
            flaw = await self._find_flaw(assignment.task)
            await self._buffer.report_probes(assignment.task.id, flaw)
        await self._buffer.pass_checker_check(assignment.ticket)
        return flaw is None

    async def _find_flaw(self, task: Task) -> Flaw | None:
        for problem, (description, reply) in WORTHLESS_REPLIES.items():
            verdict = await self._scorer.grade_reply(task, reply)
            if verdict.score >= SET_ASIDE_SCORE:
                return Flaw(problem, f"it pays {verdict.score:.3g} for {description}")
        return None

    async def _call_model(self, rollout: Rollout, assignment: Assignment) -> None:
        """Send the prompt through a proxy session of its own, and move the captured call into the rollout."""
        messages = [{"role": each.role, "content": each.content} for each in prompt_messages(assignment.task)]
        timeout = aiohttp.ClientTimeout(total=self._chat.reply_timeout_s + _REPLY_GRACE_S)
        no_reply = None
        lease = await self._open_session(rollout, assignment.seed, self._chat.limits, hint=assignment.hint)
        try:
            async with aiohttp.ClientSession(timeout=timeout) as client:
                await Model(client, lease).reply(messages)
        except NoReply as error:
            no_reply = error
        finally:
            capture = await self._proxy.close(lease)
        rollout.calls = capture.calls
        if capture.fault:
            raise Fault(*capture.fault)
        if capture.failure:
            raise AttemptFailed(*capture.failure)
        if capture.refused == "context":
            raise Fault("harness", "no token was sampled: the prompt does not fit; raise `context`")
        if no_reply:
            raise Fault("proxy", str(no_reply))
        rollout.end = "length" if capture.calls[-1].finish == "length" else "finished"


class MixedRolloutWorker(ChatRolloutWorker, SandboxRolloutWorker):
    """The rollout worker of a run that has `chat` beside harnesses in sandboxes."""

    async def _check_actors(self) -> None:
        await SandboxRolloutWorker._check_actors(self)

    async def _roll_out(self, rollout: Rollout, assignment: Assignment) -> None:
        kind = ChatRolloutWorker if assignment.harness == CHAT else SandboxRolloutWorker
        await kind._roll_out(self, rollout, assignment)
