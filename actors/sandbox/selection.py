"""Choosing a run's kind of sandbox from the kinds' traits, checking that it works here, and opening it."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path

from clawtree.actors.sandbox.kinds import SANDBOX_KINDS, SandboxKind, load_kind
from clawtree.actors.sandbox.settings import AUTO, SandboxSettings
from clawtree.bench.tasks.task import Need
from clawtree.core.errors import InputError, require
from clawtree.core.registry import Entry
from clawtree.core.sandboxing import Sandboxes

log = logging.getLogger(__name__)


async def choose_kind(settings: SandboxSettings, needs: Mapping[Need, str]) -> str:
    """Return the name of the run's kind of sandbox. `needs` names one task for each need of the run's tasks."""
    require(
        settings.network is not None or "network" not in needs,
        f"{needs.get('network')} asks for a network; allow that with sandbox.network=true, "
        "or run it without one with sandbox.network=false",
    )
    name = settings.name
    if name == AUTO:
        name = await _choose_automatically(settings, needs)
    kind = load_kind(name)
    if lacking := _lacking(kind, settings, needs):
        ways_out = [f"use sandbox={other}" for other in _capable_kinds(settings, needs)]
        raise InputError(f"{name} cannot provide {lacking[0]}; {' or '.join(ways_out) or 'do without that'}")
    if not kind.identifies_callers:
        log.warning("sandbox=%s cannot tell a harness from its agent's commands, so those can call the model too", name)
    log.debug("Chose sandbox=%s for the needs %s", name, sorted(needs))
    return name


async def require_kind(name: str, needs: Mapping[Need, str] | None = None) -> None:
    """Raise `InputError`, with the cause and the fix, unless a kind works from this machine, also for these needs."""
    for drawback in await _check(load_kind(name), _needs_own_root(SandboxSettings(), needs or {})):
        log.warning("sandbox=%s runs these tasks with a drawback. %s", name, drawback)


async def open_sandboxes(
    settings: SandboxSettings, hidden: Iterable[Path] = (), entry: Entry[SandboxKind] | None = None
) -> Sandboxes:
    """Open sandboxes that see none of the node's `hidden` paths. There is no unsandboxed fallback.

    An actor passes the driver's `SANDBOX_KINDS.entry(settings.name)`, since its node may lack a user's file.
    """
    name = settings.name
    if name == AUTO:
        name = await choose_kind(settings, {})
        entry = None
    kind = load_kind(name, entry)
    await _check(kind)
    log.debug("Opening sandboxes of the kind %s", name)
    return kind.open(settings, hidden)


async def _check(kind: SandboxKind, own_root: bool = False) -> list[str]:
    """Raise `InputError` unless a kind works here, and return its drawbacks for tasks that have their `own_root`."""
    if kind.check:
        await kind.check()
    return await kind.check_live() if own_root and kind.check_live else []


def _needs_own_root(settings: SandboxSettings, needs: Mapping[Need, str]) -> bool:
    return bool(settings.image) or not {"image", "live", "service"}.isdisjoint(needs)


async def _choose_automatically(settings: SandboxSettings, needs: Mapping[Need, str]) -> str:
    """Return the first kind that provides what the run needs, preferring one that works here, and without drawbacks."""
    capable = {name: kind for name, kind in _capable_kinds(settings, needs).items() if kind.automatic}
    names = list(capable)
    if len(names) == 1:  # The nodes of a cluster may run it though this machine does not.
        return names[0]
    with_drawbacks = []
    for name in names:
        try:
            if not await _check(capable[name], _needs_own_root(settings, needs)):
                return name
        except InputError as error:
            log.debug("Passing over sandbox=%s: %s", name, error)
        else:
            with_drawbacks.append(name)
    return (with_drawbacks or names)[0]


def _capable_kinds(settings: SandboxSettings, needs: Mapping[Need, str]) -> dict[str, SandboxKind]:
    """Return the shipped kinds that provide all that the run needs, by name."""
    shipped = {name: load_kind(name) for name in SANDBOX_KINDS.shipped}
    return {name: kind for name, kind in shipped.items() if not _lacking(kind, settings, needs)}


def _lacking(kind: SandboxKind, settings: SandboxSettings, needs: Mapping[Need, str]) -> list[str]:
    """Return, in words, what the run needs and a kind cannot provide."""
    lacking = []
    if "image" in needs and not kind.images:
        lacking.append(f"the image of {needs['image']}")
    if "live" in needs and not kind.persistent_root:
        lacking.append(f"the live container of {needs['live']}")
    if "service" in needs and not kind.services:
        lacking.append(f"the service or the packages of {needs['service']}")
    if "network" in needs and settings.network and not kind.network:
        lacking.append(f"the network of {needs['network']}")
    if settings.image and not kind.images:
        lacking.append("sandbox.image")
    if settings.cpus and not kind.cpu_limit:
        lacking.append("sandbox.cpus")
    return lacking
