"""All settings of a run. Each section is defined beside the code that it sets.

`make docs` writes each field's docstring into docs/settings.md, so links in them are relative to docs/.
"""

import re
from dataclasses import dataclass, field

from clawtree.actors.device.settings import DeviceSettings
from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.harness.settings import HarnessSettings
from clawtree.actors.rollout.gui.settings import GuiSettings
from clawtree.actors.rollout.settings import RolloutSettings
from clawtree.actors.runtime.settings import RaySettings
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.bench.scoring.settings import VerifierSettings
from clawtree.bench.tasks.settings import TaskSettings
from clawtree.core.errors import chosen, require, require_positive
from clawtree.core.settings import OnResume, resume_rules, setting
from clawtree.jobs.config.sft_settings import CollectSettings, SftSettings
from clawtree.proxy.settings import EndpointSettings, ProxySettings, SamplingSettings
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass
class RunSettings:
    name: str | None = setting(None, OnResume.FREE)
    """The name of the default run folder. The default is the recipe's name."""
    dir: str | None = setting(None, OnResume.FREE)
    """The [run folder](runs.md). The default is `runs/NAME` for `train` (`runs/NAME-seedN` with a seed),
    `runs/NAME-sft` for `sft`, and a new dated folder otherwise."""
    from_: str | None = setting(None, OnResume.FIXED)
    """`RUN@STEP`, from which `train` [branches](how-to/branching.md) with the optimiser. Without a recipe, that run
    also gives the settings."""
    mirror: str | None = setting(None, OnResume.FREE)
    """A folder or URL, such as `s3://bucket/run`, that keeps a [copy of the run](runs.md#mirroring)."""
    checkpoint_every: int = 10
    """The number of steps between checkpoints. The last step and Ctrl-C also write one."""
    keep_checkpoints: int = 2
    """How many of the latest checkpoints are kept. Older ones are removed."""
    keep_best: int = 1
    """How many further checkpoints are kept for their [held-out score](evaluation.md#the-best-checkpoints)."""
    eval_every: int | None = None
    """The number of steps between evaluations on the held-out tasks, each of which also writes a checkpoint.
    Without it, they are scored only before and after training."""
    hang_timeout_s: float = 75
    """How long a part of the run may give no answer before it is [replaced](scaling.md#hangs).
    Time in which it computes, or waits for a core or the disk, does not count."""
    stop_timeout_s: float = 1500
    """How long a run has to [finish its step and save](runs.md#stopping-and-resuming) after Ctrl-C or SIGTERM."""
    wandb: str | None = setting(None, OnResume.FREE)
    """A [Weights & Biases](monitoring.md#weights--biases) project, as PROJECT or ENTITY/PROJECT, to which `train` also
    sends its metrics."""

    def __post_init__(self) -> None:
        require_positive("run", self, "checkpoint_every", "keep_checkpoints", "eval_every")
        require_positive("run", self, "hang_timeout_s", "stop_timeout_s")
        require(self.keep_best >= 0, f"run.keep_best={self.keep_best} is out of range; give 0 or more")
        require(
            self.wandb is None or re.fullmatch(r"([^/\\#?%:]+/)?[^/\\#?%:]+", self.wandb),
            f"run.wandb={self.wandb} is not a project's name; give PROJECT or ENTITY/PROJECT",
        )


@dataclass
class Settings:
    """The settings of a run, as `load_settings` returns them."""

    model: str | None = setting(None, OnResume.FIXED)
    """A Hugging Face name, a folder, or a run of `sft` or `train`: its last checkpoint, or `RUN@STEP` or `RUN@best`.
    The default is SmolLM2-135M-Instruct. With `endpoint`, its name there."""
    context: int | None = setting(None, OnResume.FIXED)
    """The context length, in tokens of prompt and reply together. The default is the model's own limit.
    Past it, Qwen2 and Qwen3 get [YaRN](gpus.md#long-context)."""
    steps: int = 100
    """The number of training steps. Each ends with a weight sync, which makes a new policy version."""
    seed: int = setting(0, OnResume.FIXED)
    """The random seed for the order of tasks, the shipped training tasks and the sampling."""
    device: str = setting("auto", OnResume.RESAMPLES)
    """`cpu` or `cuda`. `auto` takes a GPU if there is one."""
    dtype: str = setting("auto", OnResume.RESAMPLES)
    """The compute precision: `float32` or `bfloat16`. `auto` is bfloat16 on a GPU.
    Master weights are always float32."""
    host: str = "127.0.0.1"
    """The address on which `serve` and `harness=external` listen."""
    port: int = 8000
    """The port on which `serve` and `harness=external` listen."""
    tasks: TaskSettings = setting(TaskSettings(), OnResume.FIXED)
    harness: HarnessSettings = setting(HarnessSettings(), OnResume.FIXED)
    gui: GuiSettings = setting(GuiSettings(), OnResume.FIXED)
    verifier: VerifierSettings = field(default_factory=VerifierSettings)
    sampling: SamplingSettings = setting(SamplingSettings(), OnResume.FIXED)
    algorithm: AlgorithmSettings = field(default_factory=AlgorithmSettings)
    learner: LearnerSettings = field(default_factory=LearnerSettings)
    collect: CollectSettings = field(default_factory=CollectSettings)
    sft: SftSettings = field(default_factory=SftSettings)
    engine: EngineSettings = field(default_factory=EngineSettings)
    endpoint: EndpointSettings = setting(EndpointSettings(), OnResume.FIXED)
    sandbox: SandboxSettings = field(default_factory=SandboxSettings)
    devices: DeviceSettings = field(default_factory=DeviceSettings)
    rollouts: RolloutSettings = field(default_factory=RolloutSettings)
    proxy: ProxySettings = field(default_factory=ProxySettings)
    ray: RaySettings = setting(RaySettings(), OnResume.FREE)
    run: RunSettings = field(default_factory=RunSettings)

    def __post_init__(self) -> None:
        require_positive("", self, "context", "steps")
        self.device = chosen("device", self.device, ["auto", "cpu", "cuda"])
        self.dtype = chosen("dtype", self.dtype, ["auto", "float32", "bfloat16"])
        require(0 < self.port < 65536, f"port={self.port} is out of range; give a number from 1 to 65535")
        require(
            self.tasks.has_heldout or not self.run.eval_every,
            f"run.eval_every={self.run.eval_every} has no tasks to score; add tasks.heldout=PATH, or leave it out",
        )


SHORTHANDS = {
    "tasks": "tasks.source",
    "harness": "harness.name",
    "algorithm": "algorithm.name",
    "engine": "engine.name",
    "endpoint": "endpoint.url",
    "sandbox": "sandbox.name",
    "verifier": "verifier.name",
    "judge": "verifier.judge",
    "run.from": "run.from_",
}
"""A section given a plain value, as in `harness=claude-code`, sets this key. `from` is a Python keyword."""
RESUME_RULES = dict(resume_rules(Settings()))
"""What a resume does when a setting has changed, by its dotted key."""


def show_setting(value: object) -> str:
    """Return a setting's value as it is written on the command line, with a list as `[a,b]`."""
    if isinstance(value, dict):  # One of several sources.
        return "(" + " ".join(f"{key}={show_setting(own)}" for key, own in value.items() if own) + ")"
    if not isinstance(value, list):
        return str(value)
    items = [f'"{item}"' if "," in item else item for item in map(show_setting, value)]
    return f"[{','.join(items)}]"
