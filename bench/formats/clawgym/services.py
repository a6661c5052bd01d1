"""What a light task asks for beside its files: Python packages, and services that start before its agent."""

import re
from dataclasses import replace

from clawtree.bench.formats.files import Folder, TaskFiles
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import Fields, count, number, strict_table, table, text
from clawtree.core.sandboxing import MAIN, Environment, HealthCheck, Startup

SERVICE_FOLDER = "/opt/service"
"""Where a service finds its own files, and starts."""
START_TIMEOUT_S = 60
_SERVICE_FIELDS = ("command", "port", "ready", "env", "timeout_s")
_NOISE = re.compile(r"(^|\s)#.*|\s--hash[= ]\S+")


def read_requirements(where: object, listed: str) -> str:
    """Check the text of a requirements.txt, which may name packages of the node's index and nothing else."""
    from packaging.requirements import InvalidRequirement, Requirement

    lines = [line.strip() for line in listed.replace("\\\n", " ").splitlines() if _NOISE.sub("", line).strip()]
    for line in lines:
        try:
            is_plain = Requirement(_NOISE.sub("", line).strip()).url is None
        except InvalidRequirement:
            is_plain = False
        require(is_plain, f"{where}: {line[:100]!r} is no package of an index; write it as in `pandas>=2.2`")
    return "".join(f"{line}\n" for line in lines)


def read_services(where: object, declared: object) -> dict[str, Environment]:
    """Read the field `services`, which has each service's `command`, and its `port` or a command that is `ready`."""
    services = {}
    for name, entry in table(where, "`services`", declared).items():
        valid = re.fullmatch(r"[a-z0-9][a-z0-9-]*", name) and name != MAIN
        require(valid, f"{where}: name the service `{name}` with letters, digits and dashes, and not {MAIN}")
        fields = strict_table(where, f"the service {name}", entry, _SERVICE_FIELDS)
        here = f"{where}: the service {name}"
        variables = fields.get("env", {})
        require(isinstance(variables, dict), f"{here}: `env` must be an object of names and values")
        startup = Startup(
            entrypoint=["bash", "-c", text(here, fields, "command", "the shell command that runs it")],
            workdir=SERVICE_FOLDER,
            health=_health_check(here, fields),
            files={SERVICE_FOLDER: None},
        )
        services[name] = Environment(variables={key: str(value) for key, value in variables.items()}, startup=startup)
    return services


def with_service_files(environment: Environment, folder: Folder, disk: TaskFiles) -> Environment:
    """Give each service the files of its folder under `services/`."""
    services = dict(environment.services)
    for name, service in environment.services.items():
        if (own := folder.find(name)) and service.startup:
            files = {f"{SERVICE_FOLDER}/{path}": file for path, file in disk.scripts(own).items()}
            services[name] = replace(service, startup=replace(service.startup, files={SERVICE_FOLDER: None, **files}))
    for name in folder.names if services else ():
        known = name.startswith(".") or name.lower() in services
        require(known, f"{folder.path}/{name} belongs to no service; add it to `services`, or remove it")
    return replace(environment, services=services)


def shared_with_services(environment: Environment) -> Environment:
    """Give each service the task's image and packages."""
    services = {
        name: replace(service, image=environment.image, build=environment.build, requirements=environment.requirements)
        for name, service in environment.services.items()
    }
    return replace(environment, services=services)


def _health_check(where: str, fields: Fields) -> HealthCheck:
    if "ready" in fields:
        command = text(where, fields, "ready", "a shell command that succeeds once it is ready")
    elif "port" in fields:
        number(where, fields, "port", top=65535)
        command = f": < /dev/tcp/127.0.0.1/{count(where, fields, 'port', 0)}"
    else:
        raise InputError(f"{where} has no `port`; give the port that it listens on, or a `ready` command")
    timeout_s = number(where, fields, "timeout_s") or START_TIMEOUT_S
    return HealthCheck(["bash", "-c", command], interval_s=timeout_s, retries=1)
