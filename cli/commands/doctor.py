"""The `doctor` command: what this machine can run, or how a model will be treated."""

import os
import shutil
from collections.abc import Callable, Coroutine
from dataclasses import asdict, dataclass
from typing import Any, Literal

import typer

from clawtree.cli.arguments import AsJson, SettingsArgs, print_json, settings_from
from clawtree.core.errors import InputError

DEMO_MEMORY_GB = 8
DEMO_DISK_GB = 5


@dataclass(frozen=True)
class Check:
    """One line of the doctor's report."""

    name: str
    state: Literal["ok", "note", "missing", "wrong"]
    """`missing` stops training and evaluation. `wrong` is a check that a model fails."""
    detail: str


def doctor(args: SettingsArgs = None, as_json: AsJson = False) -> None:
    """Show what this machine can run, and how to add what it lacks.

    A `note` concerns only some uses. What is `missing` stops training and evaluation, and makes it exit with 1.

    With `model=NAME` or a recipe, it checks that model instead, and downloads no weights: its renderer, its prompts
    against its chat template, its tool calls, and whether it trains on the forest. A `wrong` makes it exit with 1.

    \b
    Examples:
      clawtree doctor
      clawtree doctor model=Qwen/Qwen3-8B
    """
    if args:
        from clawtree.cli.commands.model_doctor import model_checks

        checks = model_checks(settings_from(args))
    else:
        checks = [*sandbox_checks(), _compute(), vllm_check(), _memory(), _disk(), *_harnesses(), *gui_checks()]
    if as_json:
        print_json(list(map(asdict, checks)))
    else:
        for check in checks:
            print(f"{check.state:8}{check.name:16}{check.detail}")
    if any(check.state in ("missing", "wrong") for check in checks):
        raise typer.Exit(1)


def gui_checks() -> list[Check]:
    probes = {"browser": _browser, "xvfb": _desktop, "adb": _adb, "kvm": _kvm}
    return [_optional(name, probe) for name, probe in probes.items()]


def sandbox_checks() -> list[Check]:
    """Check each shipped kind of sandbox. The default one is `missing` only if no other works either."""
    from clawtree.actors.sandbox.kinds import SANDBOX_KINDS, load_kind

    default, *others = SANDBOX_KINDS.shipped
    optional = []
    for name in others:
        if refusal := _refusal(name):
            optional.append(Check(name, "note", refusal))
        else:
            optional.append(Check(name, "ok", load_kind(name).check_passed))
    if refusal := _refusal(default):
        another_works = any(check.state == "ok" for check in optional)
        return [Check("sandbox", "note" if another_works else "missing", refusal), *optional]
    kind = load_kind(default)
    checks = [Check("sandbox", "ok", kind.check_passed)]
    if kind.node_cgroups:
        checks.append(limits_check())
    if kind.check_live:
        checks.append(_images_check(kind.check_live))
    return checks + optional


def _images_check(check_live: Callable[[], Coroutine[Any, Any, list[str]]]) -> Check:
    from clawtree.jobs.plan.plan import run_coroutine

    try:
        drawbacks = run_coroutine(check_live())
    except InputError as error:
        return Check("images", "note", str(error))
    return Check("images", "note" if drawbacks else "ok", ". ".join(["tasks' images run with no daemon", *drawbacks]))


def limits_check() -> Check:
    """Report whether cgroups or the watchdog hold sandboxes to their limits."""
    from clawtree.actors.sandbox.limits.cgroups import cgroups_of
    from clawtree.actors.sandbox.limits.limiter import writable_cgroups

    if parents := writable_cgroups():
        version = 2 if parents.unified else 1
        limited = "memory, processes and shares of the cores" if parents.cpu else "memory and processes"
        return Check("limits", "ok", f"cgroup v{version} limits {limited}, under {parents.memory}")
    if "memory" in cgroups_of():
        fix = "this machine has cgroup v1, so run as root"
    else:
        manager = "" if os.geteuid() == 0 else "--user "
        fix = f"start Clawtree or Ray under `systemd-run {manager}--scope -p Delegate=yes -p TasksMax=infinity`"
    return Check(
        "limits",
        "note",
        "a watchdog limits memory and processes, and a sandbox can overshoot between its polls. "
        f"To get cgroups: {fix}, or as root in a --privileged container. Inside a Slurm job, keep the watchdog",
    )


def _refusal(kind: str) -> str:
    """Return why a kind of sandbox does not work here, or an empty string if it does."""
    from clawtree.actors.sandbox.selection import require_kind
    from clawtree.jobs.plan.plan import run_coroutine

    try:
        run_coroutine(require_kind(kind))
    except InputError as error:
        return str(error)
    return ""


def _compute() -> Check:
    import torch

    if torch.cuda.is_available():
        return Check("compute", "ok", f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}")
    if shutil.which("nvidia-smi"):
        fix = (
            "check `nvidia-smi`" if torch.version.cuda else "run `pip install --force-reinstall torch` for a CUDA build"
        )
        return Check("compute", "note", f"torch {torch.__version__} finds no usable GPU; {fix}")
    return Check(
        "compute", "ok", f"{os.cpu_count()} CPU cores and no GPU: enough for models of a few hundred million weights"
    )


def vllm_check() -> Check:
    """Look for vLLM where the GPU recipes do."""
    from clawtree.actors.engine.vllm.launch import installed_version, interpreter, require_vllm
    from clawtree.jobs.config.recipe import load_settings

    engine = load_settings("qwen3-4b-1gpu").engine
    try:
        require_vllm(engine)
    except InputError:
        return Check("vllm", "note", f"the GPU recipes need it in {engine.python}; see docs/cluster.md")
    return Check("vllm", "ok", f"{installed_version(interpreter(engine))}, in {engine.python}")


def _memory() -> Check:
    import psutil

    free = psutil.virtual_memory().available / 2**30
    if free < DEMO_MEMORY_GB:
        return Check(
            "memory", "note", f"{free:.0f} GB free; run the demo with learner.recompute=true, which needs less"
        )
    return Check("memory", "ok", f"{free:.0f} GB free")


def _disk() -> Check:
    free = shutil.disk_usage(".").free / 2**30
    if free < DEMO_DISK_GB:
        return Check(
            "disk", "note", f"{free:.0f} GB free here, and the demo needs {DEMO_DISK_GB}; set run.dir elsewhere"
        )
    return Check("disk", "ok", f"{free:.0f} GB free here")


def _harnesses() -> list[Check]:
    from clawtree.actors.harness.catalogue import HARNESSES

    return [_harness(name, kind) for name, kind in HARNESSES.items() if name != "shell"]


def _harness(name: str, module: Any) -> Check:
    try:
        folder = module.package().folder
    except InputError as error:
        return Check(name, "note", str(error))
    if folder.exists():
        return Check(name, "ok", f"{module.VERSION} in {folder}")
    return Check(name, "note", f"{module.VERSION} is installed the first time that harness={name} runs")


def _optional(name: str, probe: Callable[[], str]) -> Check:
    """Check a part that only GUI tasks need, so that its absence is only a note."""
    try:
        return Check(name, "ok", probe())
    except InputError as error:
        return Check(name, "note", str(error))


def _browser() -> str:
    from clawtree.actors.device.browser.chromium import find_chromium
    from clawtree.actors.device.settings import DeviceSettings

    path = find_chromium(DeviceSettings())
    return f"web tasks and mock apps run in {path or 'the Chromium that Playwright installed'}"


def _desktop() -> str:
    from clawtree.actors.device.catalogue import open_source
    from clawtree.actors.device.settings import DeviceSettings

    open_source("desktop", DeviceSettings())
    return "Xvfb, xdotool and xterm are there, for desktop tasks"


def _adb() -> str:
    from clawtree.actors.device.android.adb import find_adb

    return f"`{find_adb()} devices` starts the server for Android phones, and lists them"


def _kvm() -> str:
    from clawtree.actors.device.android.emulator import KVM, require_kvm

    require_kvm()
    return f"{KVM} is there, for Android emulators under Docker"
