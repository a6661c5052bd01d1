"""A container of a Harbor task, the agent's or a separate verifier's: its image, workspace, limits and network."""

import posixpath
from dataclasses import dataclass, replace
from pathlib import Path

from clawtree.bench.formats.files import Folder, TaskFiles, Tree
from clawtree.bench.formats.harbor import compose
from clawtree.bench.formats.harbor.config import Table
from clawtree.bench.formats.harbor.dockerfile import Dockerfile
from clawtree.bench.formats.task_ref import Unsupported
from clawtree.core.errors import require
from clawtree.core.sandboxing import Environment, Startup

DEFAULT_WORKDIR = "/app"
"""The workspace where Harbor would work in /, which cannot be one."""


@dataclass(frozen=True)
class Container:
    """An environment with its workspace, and the files that lie on top of what the image has there."""

    workdir: str
    files: Tree
    environment: Environment


def defines_image(folder: Path | None) -> bool:
    """Return whether a folder has one of the two files from which Harbor makes a container."""
    listing = Folder(folder)
    return "dockerfile" in listing or compose.FILE_NAME in listing


def read_container(stated: Table, folder: Path | None, image: str | None, disk: TaskFiles) -> Container:
    """Read an `[environment]` table with the folder that defines its image, unless that is the built `image`."""
    environment = _read_table(stated, image)
    listing = Folder(folder)
    found = listing.find("dockerfile")
    dockerfile = Dockerfile(disk.within(found)) if found else None
    workdir = stated.optional_text("workdir")
    compose_file = listing.find(compose.FILE_NAME)
    if compose_file:
        services = compose.Compose(compose_file, environment, disk)
        environment = services.environment()
        workdir = workdir or services.workdir
    elif folder and dockerfile and not image:
        environment = replace(environment, build=dockerfile.context(folder, disk))
    elif not image:  # The default root has no entry point.
        environment = replace(environment, startup=None)
    image_workdir = not workdir
    workdir = posixpath.normpath(str(workdir or (dockerfile and dockerfile.workdir) or "/"))
    require(workdir.startswith("/"), f"{stated.path}: {stated.dotted('workdir')} must be an absolute path")
    if not workdir.strip("/"):
        workdir = DEFAULT_WORKDIR

    files: Tree = {}
    if not (compose_file or dockerfile):
        files = disk.tree(folder)
    elif dockerfile and not (compose_file or image):
        # Knowing its inputs lets scoring protect them. They must then lie where they were copied.
        files = dockerfile.inputs(dict(environment.build), workdir)
        image_workdir = image_workdir and not files
    return Container(workdir, files, replace(environment, image_workdir=image_workdir))


def _read_table(stated: Table, image: str | None) -> Environment:
    """Return what the table alone says. One that names no network gets one where the run allows that."""
    for key in filter(stated.fields.get, ("gpus", "tpu")):
        raise Unsupported(stated.path, stated.dotted(key))
    if stated.choice("os", "linux", "windows") == "windows":
        raise Unsupported(stated.path, f"{stated.dotted('os')} = windows")
    network = stated.network()
    return Environment(
        image,
        network=bool(network),
        wants_network=network is None,
        allowed_hosts=network.hosts if network else (),
        variables=stated.variables(),
        whole_root=True,
        build_timeout_s=stated.number("build_timeout_sec"),
        memory_mb=stated.size_mb("memory"),
        cpus=stated.number("cpus"),
        storage_mb=stated.size_mb("storage"),
        startup=Startup(command=compose.KEEP_ALIVE),
    )
