"""Real runs to look at: a training through two harnesses, and an evaluation in a browser."""

from pathlib import Path

from clawtree.core.devices import Action, Screen
from clawtree.gui_agent.agent import load_profile, write_action
from tests.support.commands import run_json
from tests.support.gui import images_in
from tests.support.judge import JUDGE_KEY, running_judge
from tests.support.models import WITH_TOOLS, make_tokenizer, save_model

HERE = Path(__file__).parent
STEPS = 4


def train_with_two_harnesses(folder, ray=None):
    model = save_model(folder / "model")
    make_tokenizer(WITH_TOOLS).save_pretrained(model)
    words = [f"model={model}", f"engine={HERE}/engine.py:KIND", f"harness=[shell,{HERE}/tools.yaml]", f"steps={STEPS}"]
    words += ["tasks=shell:train", "tasks.heldout=shell:heldout", "tasks.limit=2", "rollouts.probe_tasks=false"]
    words += ["algorithm.group_size=4", "algorithm.groups_per_step=2", "algorithm.max_staleness=0"]
    words += ["harness.profile=brief", "harness.max_turns=2", "sampling.max_tokens=160", "rollouts.concurrency=8"]
    run_json(folder, "train", *words, "run.dir=run", "ray.dashboard=false", ray=ray)
    return folder / "run"


def evaluate_in_a_browser(folder, ray=None):
    """Its agent clicks at the bottom edge, swipes and gives up."""

    def reply(request):
        width, height = images_in(request)[-1].size
        turn = sum(message["role"] == "assistant" for message in request["messages"])
        actions = [Action("click", (30, height - 3)), Action("swipe", text="up"), Action("finish", text="failure")]
        return write_action(load_profile("qwen-vl"), actions[turn], Screen(b"", width, height))

    with running_judge(reply) as model:
        words = ["tasks=apps:contacts", "tasks.limit=1", "tasks.attempts=2", f"endpoint={model.url}"]
        words += ["devices.count=1", "run.dir=run", "ray.dashboard=false"]
        run_json(folder, "eval", *words, env={"CLAWTREE_ENDPOINT_KEY": JUDGE_KEY}, ray=ray)
    return folder / "run"
