"""The instructions that change files, as actions of the build's graph: RUN, COPY, ADD and WORKDIR."""

import csv
import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace

from clawtree.actors.sandbox.images.builder.configuration import StageState
from clawtree.actors.sandbox.images.builder.context import needed_by
from clawtree.actors.sandbox.images.builder.copier import OWN_MOUNTS, Order
from clawtree.actors.sandbox.images.builder.graph import Copy, Mount, Node, Run
from clawtree.actors.sandbox.images.image import shell_of
from clawtree.actors.sandbox.images.store import Step
from clawtree.core.errors import require
from clawtree.core.reading.dockerfile import Instruction
from clawtree.core.reading.dockerfile_words import expand, split_words
from clawtree.core.sandboxing import File, Files

Origins = Mapping[str, Node | Files]
"""The images that an instruction names with `from`, and under an empty name the context."""

_URL = re.compile("https?://")
_GIT = re.compile(r"git@|git://|ssh://|https?://[^#?]*\.git([#?].*)?$")
_MOUNT_ALIASES = {"dst": "target", "destination": "target", "src": "source", "ro": "readonly", "rw": "readwrite"}
_MOUNT_TYPES = ("bind", "cache", "tmpfs", "secret", "ssh")
_SCRIPT = f"{OWN_MOUNTS}/script"


def origin_names(stage: StageState, instruction: Instruction) -> list[str]:
    """Return the stages and images from which an instruction reads."""
    names = [options.get("from", "") for options in _mount_options(stage, instruction)]
    return list(filter(None, [*names, stage.expand(instruction.flag("from"))]))


def workdir_actions(stage: StageState, instruction: Instruction, origins: Origins) -> list[Copy | Run]:
    folder = _absolute(stage, stage.expand(instruction.arguments))
    stage.config["WorkingDir"] = folder
    if folder == "/":
        return []
    return [Copy(Order(f"{folder}/", owner=stage.config.get("User") or ""))]


def copy_actions(stage: StageState, instruction: Instruction, origins: Origins) -> list[Copy | Run]:
    """Return the actions of a COPY or an ADD: one for its files and addresses, and one for its here-documents."""
    words = instruction.json_words() or split_words(re.sub(r"(<<-?)\s+", r"\1", instruction.arguments), stage.escape)
    require(len(words) > 1, f"{instruction.name} needs a source and a target; add the one that is missing")
    *sources, target = (stage.expand(word) for word in words if not (instruction.heredocs and word.startswith("<<")))
    is_folder = target == "." or target.endswith(("/", "/."))
    order = Order(
        _absolute(stage, target).rstrip("/") + "/" if is_folder else _absolute(stage, target),
        owner=stage.expand(instruction.flag("chown")),
        mode=stage.expand(instruction.flag("chmod")),
    )
    actions: list[Copy | Run] = []
    if sources:
        actions.append(_copy_of_sources(stage, instruction, replace(order, sources=sources), origins))
    if instruction.heredocs:
        files = {}
        for heredoc in instruction.heredocs:
            text = heredoc.text if heredoc.quoted else expand(heredoc.text, stage.variables, quotes=False)
            files[posixpath.basename(heredoc.name)] = File(text.encode())
        actions.append(Copy(replace(order, sources=list(files)), files))
    return actions


def run_actions(stage: StageState, instruction: Instruction, origins: Origins) -> list[Copy | Run]:
    privileged = instruction.flag("security") == "insecure" or instruction.flag("device")
    require(not privileged, "no build gets privileges or devices; remove --security and --device")
    mounts = [_mount(stage, options, origins) for options in _mount_options(stage, instruction)]
    argv = stage.argv(instruction)
    heredocs = instruction.heredocs
    is_only_heredoc = heredocs and re.fullmatch(r"<<-?\s*\S+", instruction.arguments)
    if is_only_heredoc and heredocs[0].text.startswith("#!"):
        script = {"script": File(heredocs[0].text.encode(), executable=True)}
        mounts.append(Mount(_SCRIPT, writable=False, content=Copy(Order("", ["script"]), script)))
        argv = [*shell_of(stage.config), _SCRIPT]
    elif is_only_heredoc:
        argv[-1] = heredocs[0].text
    elif heredocs:
        argv[-1] += "".join(f"\n{heredoc.text}{heredoc.name}" for heredoc in heredocs)
    require(argv, "this RUN has no command; add one")
    step = Step(
        argv,
        dict(stage.variables),
        user=stage.config.get("User") or "",
        workdir=stage.config.get("WorkingDir") or "/",
        network=instruction.flag("network") != "none",
    )
    return [Run(step, tuple(filter(None, mounts)))]


def _copy_of_sources(stage: StageState, instruction: Instruction, order: Order, origins: Origins) -> Copy:
    if instruction.name == "ADD":
        require(not any(map(_GIT.match, order.sources)), "ADD of a Git repository is not supported; use RUN git clone")
        order.urls = list(filter(_URL.match, order.sources))
        order.sources = [source for source in order.sources if source not in order.urls]
        order.checksum = stage.expand(instruction.flag("checksum"))
        order.unpacks = instruction.flag("unpack") != "false"
        order.unpacks_urls = instruction.flag("unpack") == "true"
    order.parents = instruction.flag("parents") == "true"
    order.excluded = [stage.expand(value) for flag, value in instruction.flags if flag == "exclude"]
    return _copy_from(origins[stage.expand(instruction.flag("from"))], order)


def _copy_from(origin: Node | Files, order: Order) -> Copy:
    if isinstance(origin, Node):
        return Copy(replace(order, keeps_owners=True), origin)
    return Copy(order, needed_by(order.sources, origin))


def _mount_options(stage: StageState, instruction: Instruction) -> list[dict[str, str]]:
    mounts = []
    for flag, value in instruction.flags:
        if flag == "mount":
            options = {}
            for option in next(csv.reader([stage.expand(value)])):
                name, has_value, setting = option.partition("=")
                options[_MOUNT_ALIASES.get(name.lower(), name.lower())] = setting if has_value else "true"
            mounts.append(options)
    return mounts


def _mount(stage: StageState, options: dict[str, str], origins: Origins) -> Mount | None:
    """Return one `--mount`. A build is given no secret and no SSH agent, so an optional one is left out."""
    kind = options.get("type", "bind").lower()
    require(kind in _MOUNT_TYPES, f"--mount has no type {kind}; use one of: {', '.join(_MOUNT_TYPES)}")
    if kind in ("secret", "ssh"):
        require(options.get("required") != "true", f"no build gets a mount of the type {kind}; do without it")
        return None
    require(options.get("target"), "this --mount has no target; add target=PATH")
    target = _absolute(stage, options["target"])
    writable = options.get("readwrite") == "true" or options.get("readonly", str(kind == "bind")).lower() == "false"
    content = None
    if kind == "bind" or "from" in options:
        content = _copy_from(origins[options.get("from", "")], Order("", [options.get("source", ".")]))
    return Mount(target, writable, content, shared_as=options.get("id", target) if kind == "cache" else "")


def _absolute(stage: StageState, path: str) -> str:
    joined = posixpath.join(stage.config.get("WorkingDir") or "/", path)
    return posixpath.normpath(f"/{joined.lstrip('/')}")
