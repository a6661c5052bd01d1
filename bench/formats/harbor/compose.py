"""Harbor's `docker-compose.yaml`: changes to the agent's container, `main`, and the services beside it.

A task is plain data, so what a service asks of the host is passed over: `privileged`, `cap_add`, `devices`, `ports`,
the host's network, and binds of anything but the task's own files. All services share one network.
"""

import os
import re
import shlex
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from clawtree.bench.formats.files import Folder, TaskFiles
from clawtree.bench.formats.harbor.compose_file import read_compose_file, read_env_file, seconds
from clawtree.bench.formats.harbor.config import size_mb
from clawtree.bench.formats.harbor.dockerfile import Dockerfile
from clawtree.bench.formats.harbor.volumes import Volumes, log_variables
from clawtree.bench.formats.task_ref import Unsupported
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import Fields, count, items, number, table
from clawtree.core.sandboxing import MAIN, Condition, Environment, HealthCheck, Startup

FILE_NAME = "docker-compose.yaml"
KEEP_ALIVE = ("sh", "-c", "sleep infinity")
"""The command that Harbor gives `main`, after the image's ENTRYPOINT."""
_MAIN_IMAGE = "harbor-main"
_CONDITIONS: dict[str, Condition] = {
    "service_started": "started",
    "service_healthy": "healthy",
    "service_completed_successfully": "completed",
}
_UNSUPPORTED = ("extends", "volumes_from", "secrets", "configs", "gpus", "post_start")
_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)


class Compose:
    """A Compose file, read on top of what task.toml says of the agent's container."""

    def __init__(self, path: Path, stated: Environment, disk: TaskFiles) -> None:
        self._path = path
        self._folder = path.parent
        self._stated = stated
        self._disk = disk
        self._volumes = Volumes(self._folder, disk)
        self._variables = self._read_variables()
        self._top = read_compose_file(disk.within(path), self._variables)
        if self._top.get("include"):
            raise Unsupported(path, "`include`", "write those services into this file")
        declared = _mapping(str(path), "services", self._top.get("services"))
        services = {name: table(path, f"the service {name}", fields) for name, fields in declared.items()}
        self._services: dict[str, Fields] = {MAIN: {}}
        self._services |= {name: fields for name, fields in services.items() if not fields.get("profiles")}

    @property
    def workdir(self) -> str | None:
        return self._services[MAIN].get("working_dir")

    def environment(self) -> Environment:
        """Return the agent's environment, with its side services."""
        containers = {name: self._container(name, fields) for name, fields in self._services.items()}
        self._require_order(containers)
        main = containers.pop(MAIN)
        assert main.startup
        stated = self._stated
        online = self._is_online(self._services[MAIN])
        return replace(
            stated,
            image=main.image,
            build=main.build,
            build_args=main.build_args,
            build_target=main.build_target,
            variables={**main.variables, **stated.variables},
            memory_mb=main.memory_mb or stated.memory_mb,
            cpus=main.cpus or stated.cpus,
            network=stated.network and online,
            wants_network=stated.wants_network and online,
            startup=replace(main.startup, volumes={**main.startup.volumes, **self._volumes.shared_logs}),
            services=containers,
            volumes=self._volumes.contents,
        )

    def _read_variables(self) -> dict[str, str]:
        """Return the variables that Harbor gives Compose: those of `.env`, the task's and its own."""
        stated = self._stated
        dotenv = Folder(self._folder).find(".env")
        variables = read_env_file(self._disk.within(dotenv)) if dotenv else {}
        variables |= stated.variables
        own = {
            "CONTEXT_DIR": ".",
            "MAIN_IMAGE_NAME": _MAIN_IMAGE,
            "PREBUILT_IMAGE_NAME": stated.image,
            "CPUS": stated.cpus and f"{stated.cpus:g}",
            "MEMORY": stated.memory_mb and f"{stated.memory_mb}M",
        }
        return variables | log_variables() | {name: str(value) for name, value in own.items() if value}

    def _container(self, name: str, fields: Fields) -> Environment:
        where = f"{self._path}, service {name}"
        require(_NAME.fullmatch(name), f"{where}: name it with letters, digits, dots and dashes")
        for key in filter(fields.get, _UNSUPPORTED):
            raise Unsupported(where, f"`{key}`")
        resources = table(where, "`resources`", table(where, "`deploy`", fields.get("deploy")).get("resources"))
        if table(where, "`reservations`", resources.get("reservations")).get("devices"):
            raise Unsupported(where, "a GPU")
        limits = {"memory": fields.get("mem_limit"), "cpus": fields.get("cpus")}
        limits = table(where, "`limits`", limits) | table(where, "`limits`", resources.get("limits"))
        return replace(
            self._image(name),
            variables=self._service_variables(where, fields),
            memory_mb=size_mb(f"{where}: the memory", limits["memory"]) if "memory" in limits else None,
            cpus=number(where, limits, "cpus", zero=True) or None,
            startup=self._startup(where, name, fields),
        )

    def _image(self, name: str) -> Environment:
        """Return an environment that has only a service's image, which another service may build."""
        where = f"{self._path}, service {name}"
        fields = self._services[name]
        image = fields.get("image")
        if name == MAIN and self._stated.image:
            return Environment(self._stated.image)
        if self._builds(name):
            return self._build(where, fields.get("build", "."))
        for other, others in self._services.items():
            made = others.get("image", _MAIN_IMAGE if other == MAIN else None)
            if image and made == image and self._builds(other):
                return self._image(other)
        require(isinstance(image, str) and image, f"{where} has neither `image` nor `build`; add one")
        return Environment(image)

    def _builds(self, name: str) -> bool:
        return "build" in self._services[name] or (name == MAIN and "dockerfile" in Folder(self._folder))

    def _build(self, where: str, build: Any) -> Environment:
        fields = {"context": build} if isinstance(build, str) else table(where, "`build`", build)
        for key in filter(fields.get, ("dockerfile_inline", "additional_contexts", "secrets", "ssh")):
            raise Unsupported(where, f"`build.{key}`")
        folder = self._disk.within(Path(os.path.normpath(self._folder / str(fields.get("context", ".")))))
        named = str(fields.get("dockerfile", "Dockerfile"))
        path = folder / named
        if not path.is_file():
            path = Folder(folder).find(named.lower()) or path
        require(path.is_file(), f"{where}: there is no {path}; add it, or correct `build`")
        target = fields.get("target") and str(fields["target"])
        return Environment(
            build=Dockerfile(self._disk.within(path), target).context(folder, self._disk),
            build_args=self._assignments(where, "args", fields.get("args")),
            build_target=target,
            build_timeout_s=self._stated.build_timeout_s,
        )

    def _service_variables(self, where: str, fields: Fields) -> dict[str, str]:
        variables: dict[str, str] = {}
        for entry in _listed(fields.get("env_file")):
            listed = entry if isinstance(entry, dict) else {"path": entry}
            path = self._disk.within(self._folder / str(listed.get("path")))
            if path.is_file():
                variables |= read_env_file(path)
            else:
                require(listed.get("required") == "false", f"{where}: there is no {path}; add it")
        return variables | self._assignments(where, "environment", fields.get("environment"))

    def _assignments(self, where: str, key: str, declared: Any) -> dict[str, str]:
        """Read `NAME=value` lines, or a mapping. A name without a value has that of Compose's own variable, if any."""
        assigned = {}
        for name, value in _mapping(where, key, declared, separators="=").items():
            if value is not None:
                assigned[name] = str(value)
            elif name in self._variables:
                assigned[name] = self._variables[name]
        return assigned

    def _startup(self, where: str, name: str, fields: Fields) -> Startup:
        tmpfs = list(map(str, _listed(fields.get("tmpfs"))))
        mounts = self._volumes.mounts(where, name, items(where, "`volumes`", fields.get("volumes")), tmpfs)
        command = _words(where, "command", fields.get("command"))
        mode = str(fields.get("network_mode", ""))
        hosts = _mapping(where, "extra_hosts", fields.get("extra_hosts"), separators="=:")
        return Startup(
            entrypoint=_words(where, "entrypoint", fields.get("entrypoint")),
            command=KEEP_ALIVE if command is None and name == MAIN else command,
            user=fields.get("user") and str(fields["user"]),
            workdir=fields.get("working_dir") and str(fields["working_dir"]),
            health=_health_check(where, table(where, "`healthcheck`", fields.get("healthcheck"))),
            depends_on=self._dependencies(where, fields),
            names=self._names(where, name, fields),
            network_of=mode.removeprefix("service:") if mode.startswith("service:") else None,
            hosts={host: str(address).strip("[]") for host, address in hosts.items() if address != "host-gateway"},
            **vars(mounts),
        )

    def _dependencies(self, where: str, fields: Fields) -> dict[str, Condition]:
        needed: dict[str, Condition] = {str(link).partition(":")[0]: "started" for link in _listed(fields.get("links"))}
        for other, terms in _mapping(where, "depends_on", fields.get("depends_on")).items():
            terms = table(where, "each of `depends_on`", terms)
            condition = str(terms.get("condition", "service_started"))
            require(condition in _CONDITIONS, f"{where}: {condition} is no condition; use {' or '.join(_CONDITIONS)}")
            if other in self._services or terms.get("required") != "false":
                needed[other] = _CONDITIONS[condition]
        return needed

    def _names(self, where: str, name: str, fields: Fields) -> list[str]:
        """Return a service's further host names: its own, its aliases, and those that others' `links` give it."""
        names = [fields.get("hostname"), fields.get("container_name")]
        for network in _mapping(where, "networks", fields.get("networks")).values():
            names += _listed(table(where, "each of `networks`", network).get("aliases"))
        for others in self._services.values():
            links = (str(link).partition(":") for link in _listed(others.get("links")))
            names += [alias for service, _, alias in links if service == name]
        return sorted({each for each in names if isinstance(each, str) and _NAME.fullmatch(each)} - {name})

    def _is_online(self, fields: Fields) -> bool:
        """Whether a service has a way out. It has none if all its networks are internal."""
        where = str(self._path)
        declared = _mapping(where, "networks", self._top.get("networks"))
        joined = _mapping(where, "networks", fields.get("networks")) or ["default"]
        internal = (table(where, "each of `networks`", declared.get(name)).get("internal") == "true" for name in joined)
        return fields.get("network_mode") != "none" and not all(internal)

    def _require_order(self, containers: dict[str, Environment]) -> None:
        needed = {}
        for name, container in containers.items():
            assert container.startup
            needed[name] = [*container.startup.depends_on, *filter(None, [container.startup.network_of])]
            for other in needed[name]:
                require(other in containers, f"{self._path}: {name} needs the service {other}; add it")
        try:
            TopologicalSorter(needed).prepare()
        except CycleError as error:
            raise InputError(f"{self._path}: {' waits for '.join(error.args[1])}; break that circle") from None


def _health_check(where: str, fields: Fields) -> HealthCheck | None:
    test = fields.get("test")
    if fields.get("disable") == "true" or test == ["NONE"]:
        return HealthCheck(argv=())
    if not test:
        return None
    kind, *words = map(str, ["CMD-SHELL", test] if isinstance(test, str) else items(where, "`test`", test))
    require(kind in ("CMD", "CMD-SHELL") and words, f"{where}: begin the health check's `test` with CMD or CMD-SHELL")
    return HealthCheck(
        words if kind == "CMD" else ["/bin/sh", "-c", *words],
        interval_s=seconds(f"{where}: `interval`", fields.get("interval"), HealthCheck.interval_s),
        timeout_s=seconds(f"{where}: `timeout`", fields.get("timeout"), HealthCheck.timeout_s),
        retries=count(where, fields, "retries", HealthCheck.retries),
        start_period_s=seconds(f"{where}: `start_period`", fields.get("start_period"), HealthCheck.start_period_s),
    )


def _words(where: str, key: str, command: Any) -> list[str] | None:
    if command is None:
        return None
    if not isinstance(command, str):
        return list(map(str, items(where, f"`{key}`", command)))
    try:
        return shlex.split(command)
    except ValueError as error:
        raise InputError(f"{where}: `{key}` cannot be split into words ({error}); correct its quotes") from None


def _listed(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [] if value is None else [value]


def _mapping(where: str, key: str, declared: Any, separators: str = "") -> dict[str, Any]:
    """Read a field that Compose takes as a mapping or as a list, whose entries may have a value after a separator."""
    if isinstance(declared, dict):
        return declared
    mapping: dict[str, Any] = {}
    for entry in map(str, items(where, f"`{key}`", declared)):
        separator = next((each for each in separators if each in entry), None)
        if separator:
            name, _, value = entry.partition(separator)
            mapping[name] = value
        else:
            mapping[entry] = None
    return mapping
