"""What `doctor model=NAME` finds out about a model, from its tokenizer and its config alone."""

from pathlib import Path

from clawtree.actors.model_files.local import fetch_model
from clawtree.cli.commands.doctor import Check
from clawtree.core.errors import InputError
from clawtree.jobs.config.settings import DEFAULT_MODEL, Settings
from clawtree.jobs.plan.earlier_run import resolve_model
from clawtree.jobs.train.miniature import fallback_reason
from clawtree.proxy.rendering.conformance import check_renderer
from clawtree.proxy.rendering.family_renderer import load_renderer
from clawtree.proxy.rendering.renderer import Renderer


def model_checks(settings: Settings) -> list[Check]:
    """Check the model's renderer against its chat template, and find whether it trains on the forest."""
    model, choice = resolve_model(settings.model or DEFAULT_MODEL, settings.proxy.renderer)
    folder = fetch_model(model, weights=False)
    renderer = load_renderer(folder, model, choice)
    findings = [Check(each.name, "ok" if each.passed else "wrong", each.detail) for each in check_renderer(renderer)]
    return [Check("renderer", "ok", _describe(renderer)), *findings, _forest(folder)]


def _describe(renderer: Renderer) -> str:
    source = "the chat template"
    if renderer.template.name != "template":
        source = f"the {renderer.template.name} family of the renderers package"
    thinking = renderer.thinking
    if thinking.switchable:
        thinks = f"thinking is {'on' if thinking.default else 'off'} by default, and can be switched"
    else:
        thinks = "it thinks unless told not to" if thinking.possible else "the template shows no thinking"
    return f"{source}, with tool calls in the {renderer.format.name} format; {thinks}"


def _forest(folder: Path) -> Check:
    """Run the learner's own probe on a narrow copy of the model, with random weights."""
    try:
        reason = fallback_reason(folder)
    except InputError as error:
        return Check("forest", "wrong", str(error))
    except Exception as error:  # transformers fails in many ways on a config that it does not know.
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        return Check("forest", "note", f"unknown until the learner starts, since no narrow copy could be run ({cause})")
    if reason:
        return Check("forest", "note", f"it trains on chains, without shared prefixes: {reason}")
    return Check("forest", "ok", "it trains on the forest")
