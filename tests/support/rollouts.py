"""The whole rollout path without Ray, and task folders to give it."""

import json

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.harness.catalogue import load_harness
from clawtree.actors.harness.runner import HarnessRunner, ModelLimits
from clawtree.actors.harness.settings import HarnessSettings
from clawtree.actors.rollout.sandbox_rollout import SandboxRolloutWorker
from clawtree.actors.rollout.settings import RolloutSettings
from clawtree.bench.scoring.verifier import Scoring
from clawtree.proxy.server.admin import ProxyAdmin
from clawtree.proxy.sessions.session import Limits
from tests.support.proxy import running_proxy

# Random text earns 0 or 1 by chance, so that even a random model has a gradient.
COIN_CHECKER = """python3 -c '
import json, os
print(sum(json.load(open(os.environ["OPENCLAW_REWARD_PAYLOAD"]))["final_message"].encode()) % 2)'
"""


def fenced(command):
    return f"```bash\n{command}\n```"


def steps(task):
    """The commands of a shell task's solution."""
    return task.solution.argv[-1].splitlines()


def write_task(folder, checker="test -f done && echo 1 || echo 0\n", inputs=None, **entry):
    (folder / "reward").mkdir(parents=True)
    (folder / "reward" / "reward.sh").write_text(checker)
    (folder / "data_entry.json").write_text(json.dumps({"task_id": folder.name, "user_query": "Do it."} | entry))
    for name, text in (inputs or {}).items():
        (folder / "input_files" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "input_files" / name).write_text(text)
    return folder


def stop_clock_until(monkeypatch, sandboxes, path, then_s):
    """Hold the agent's clock at 0 until its workspace has `path`. From then on it reads `then_s`."""

    async def running_s(sandbox_id):
        return then_s if await sandboxes.peek(sandbox_id, [path], 0) else 0

    monkeypatch.setattr(sandboxes, "running_s", running_s)


def record_waits(monkeypatch):
    """Return a list that gets, for each rollout, the time that the proxy leaves out of the agent's."""
    waits = []
    close = ProxyAdmin.close

    async def recording_close(admin, lease):
        waits.append(await admin.waited_s(lease))
        return await close(admin, lease)

    monkeypatch.setattr(ProxyAdmin, "close", recording_close)
    return waits


async def run_rollout(
    sandboxes,
    backend,
    task,
    context=8192,
    through=None,
    max_reply=4000,
    scoring=None,
    rollouts=None,
    anchors=False,
    hint=None,
    **harness,
):
    """`through` wraps the proxy's application."""
    settings = HarnessSettings([harness.pop("name", "shell")], **harness)
    name, kind = load_harness(settings.name[0])
    async with running_proxy(backend, 3600, through=through) as proxy:
        runner = HarnessRunner({name: kind}, settings, ModelLimits(context, max_reply, 3600), sandboxes, proxy.admin)
        limits = Limits(settings.max_turns, settings.max_tokens)
        scoring = scoring or Scoring(timeout_s=60)
        parts = rollouts or RolloutSettings(), limits, sandboxes, runner, proxy.admin, scoring
        return await SandboxRolloutWorker(*parts, anchors=anchors).run(
            Assignment(task, name, "train" if anchors or hint else "eval", 0, 0, 0, 0, hint=hint)
        )
