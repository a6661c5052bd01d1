"""A Harbor task's container: its image, workspace, variables and network."""

import posixpath
import re
from dataclasses import replace
from pathlib import Path

from clawtree.bench.formats.files import Folder, TaskFiles, Tree
from clawtree.bench.formats.harbor.dockerfile import Dockerfile
from clawtree.bench.formats.task_ref import Unsupported
from clawtree.bench.formats.unread import refuse_requests
from clawtree.core.errors import require
from clawtree.core.reading.fields import Fields, text
from clawtree.core.sandboxing import Environment, File
from clawtree.core.storage.disk import read_text

DEFAULT_WORKDIR = "/app"
COMPOSE_FILES = ("docker-compose.yaml", "docker-compose.yml", "compose.yaml", "compose.yml")
_FROM_HOST = re.compile(r"\$\{(\w+)(?::-(.*))?\}")
_DOWNLOADS = re.compile(
    r"^[^#\n]*\b(?:(?:apt-get|apt|apk|dnf|yum|pip3?|npm|uv) +(?:-\S+ +)*(?:install|add)(?!.*--no-index)|uvx|git +clone"
    r"|(?:curl|wget)\b.*https?://(?!localhost|127\.))\b",
    re.MULTILINE,
)
_PHASE_FIELDS = "timeout_sec user network_mode allowed_hosts"
_FIELDS = {
    "environment": "build_timeout_sec docker_image os cpus memory memory_mb storage storage_mb gpus gpu_types tpu "
    "mcp_servers env skills_dir healthcheck workdir allow_internet network_mode allowed_hosts",
    "agent": _PHASE_FIELDS,
    "verifier": f"{_PHASE_FIELDS} env environment_mode environment collect",
}
"""The fields that Harbor defines, by table."""


def read_environment(
    where: Path, task: Folder, disk: TaskFiles, tables: dict[str, Fields], test_script: str
) -> tuple[str, Tree, Environment]:
    """Return a task's workspace path, the files that lie on top of its image's, and its environment.

    A task gets a network if it asks for one, or if it does not say and its test script downloads something. Any other
    task that does not say gets one only where the run allows it.
    """
    folder = Folder(task.find("environment"))
    stated = tables["environment"]
    _refuse_unread(where, task, tables)
    for compose in filter(None, map(folder.find, COMPOSE_FILES)):
        raise Unsupported(compose, "Docker Compose")
    found = folder.find("dockerfile")
    dockerfile = Dockerfile(disk.within(found)) if found else None
    if dockerfile:
        _require_plain_start(dockerfile)
    image = text(where, stated, "docker_image", "the image's name").strip() if stated.get("docker_image") else None
    workdir = dockerfile.workdir if dockerfile else None
    if stated.get("workdir"):
        workdir = posixpath.normpath(str(stated["workdir"]))
    require(not workdir or workdir.startswith("/"), f"{where}: environment.workdir must be an absolute path")
    network = _read_network(where, tables)
    environment = Environment(
        image,
        network=bool(_DOWNLOADS.search(test_script)) if network is None else network,
        wants_network=network is None,
        variables=read_variables(where, "environment", tables),
        whole_root=True,
        image_workdir=not workdir,
    )
    if not (workdir and workdir.strip("/")):
        workdir = DEFAULT_WORKDIR
    if folder.path is None or (dockerfile and image):
        return workdir, {}, environment
    context = disk.tree(folder.path)
    if not (dockerfile and found):
        return workdir, context, environment

    dockerfile.require_classic()
    context.pop(found.name)
    context = without_ignored(folder, context | {"Dockerfile": File(dockerfile.text.encode())})
    environment = replace(environment, build=context)
    return workdir, {}, environment


def read_variables(where: Path, name: str, tables: dict[str, Fields]) -> dict[str, str]:
    """Read one `env` table. No variable of the host reaches a sandbox, so `${NAME:-default}` is its default."""
    declared = tables[name].get("env") or {}
    variables = {}
    require(isinstance(declared, dict), f"{where}: {name}.env must be a table of names and values")
    for key, value in declared.items():
        from_host = _FROM_HOST.fullmatch(str(value))
        if from_host and from_host[2] is None:
            raise Unsupported(where, f"taking {from_host[1]} from the host, in {name}.env,", "write its value there")
        variables[key] = from_host[2] if from_host else str(value)
    return variables


def _refuse_unread(where: Path, task: Folder, tables: dict[str, Fields]) -> None:
    for name, known in _FIELDS.items():
        refuse_requests(f"{where}, [{name}]", tables[name], known.split())
    if history := task.find("trajectory.json"):
        raise Unsupported(history, "starting from an earlier trajectory")


def _require_plain_start(dockerfile: Dockerfile) -> None:
    entrypoint = dockerfile.last("ENTRYPOINT")
    if entrypoint and entrypoint.arguments.strip('[]" '):
        raise Unsupported(entrypoint.where, "an ENTRYPOINT, which would run beside the agent,")
    user = dockerfile.last("USER")
    if user and user.arguments.partition(":")[0] not in ("root", "0"):
        raise Unsupported(user.where, "a USER other than root")


def _read_network(where: Path, tables: dict[str, Fields]) -> bool | None:
    """Return whether the task wants a network, or `None` where it does not say."""
    allowed = tables["environment"].get("allow_internet")
    require(allowed is None or isinstance(allowed, bool), f"{where}: environment.allow_internet must be true or false")
    implied = {None: None, True: "public", False: "no-network"}[allowed]
    default = tables["environment"].get("network_mode", implied)
    agent = tables["agent"].get("network_mode", default)
    verifier = tables["verifier"].get("network_mode", default)
    for mode in (agent, verifier):
        if mode not in (None, "public", "no-network"):
            raise Unsupported(where, f"network_mode = {mode}")
    if (agent == "no-network") != (verifier == "no-network"):
        raise Unsupported(where, "a network for only one of agent and verifier", "give both the same network_mode")
    stated = agent or verifier
    return None if stated is None else stated == "public"


def without_ignored(folder: Folder, context: Tree) -> Tree:
    """Apply the folder's .dockerignore to its build context."""
    rules = folder.find(".dockerignore")
    if rules is None:
        return context
    from docker.utils.build import PatternMatcher

    lines = (line.strip() for line in read_text(rules).splitlines())
    ignored = PatternMatcher([line for line in lines if line and not line.startswith("#")]).matches
    return {name: file for name, file in context.items() if name == "Dockerfile" or not ignored(name)}
