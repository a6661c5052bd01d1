import pytest

from clawtree.core.sandboxing import File, HealthCheck
from tests.bench.formats.samples import harbor, load, refusal

SERVICES = """
x-common: &common
  environment: {MODE: on, PORTS: 22:22, PRICE: $$5, FROM_TASK:, FROM_HOST:}
services:
  main:
    working_dir: /srv
    environment: ["URL=${URL:-http://db:${PORT}}", "OWN=compose"]
    depends_on:
      db: {condition: service_healthy}
      seed: {condition: service_completed_successfully}
    links: ["db:store"]
    volumes: ["data:/data:ro", "${HOST_AGENT_LOGS_PATH}:${ENV_AGENT_LOGS_PATH}"]
    tmpfs: ["/cache:size=100M,mode=755"]
    extra_hosts: ["a.test:192.0.2.1", "gate:host-gateway"]
    deploy: {resources: {limits: {memory: 4.0G}}}
  db:
    <<: *common
    build: {context: db, dockerfile: Other, args: [VERSION=2], target: small}
    image: own-db
    command: serve --name "a b"
    networks: {default: {aliases: [postgres]}}
    volumes: ["data:/var/db", "./db/secret.py:/var/db/secret.py", "./init:/init", "/anonymous"]
    healthcheck: {test: ready, interval: 1m30s, retries: 5, start_period: 500ms}
  seed: {image: own-db, entrypoint: [], network_mode: "service:db"}
  debugger: {image: x, profiles: [debug]}
"""
FILES = {
    "db/Other": "FROM x AS small\nFROM y\nCOPY missing /",
    "db/secret.py": "1",
    "init/a.sql": "2",
    ".env": "PORT=5",
}


def composed(folder, text, toml="", **files):
    files = {"Dockerfile": "FROM x", "docker-compose.yaml": text} | files
    return harbor(folder, toml=toml, **{f"environment/{name}": text for name, text in files.items()})


def test_services_are_read_as_compose_reads_them(tmp_path, monkeypatch):
    monkeypatch.setenv("FROM_HOST", "secret")
    monkeypatch.setenv("URL", "secret")
    toml = '[environment]\nmemory_mb = 1\ncpus = 2\nenv = {OWN = "task", FROM_TASK = "given"}'
    (task,) = load(composed(tmp_path, SERVICES, toml, **FILES))
    main = task.environment
    assert (task.workdir, main.memory_mb, main.cpus, set(main.services)) == ("/srv", 4096, 2, {"db", "seed"})
    assert main.variables == {"URL": "http://db:5", "OWN": "task", "FROM_TASK": "given"}
    assert main.startup.depends_on == {"db": "healthy", "seed": "completed"}
    assert (main.startup.volumes, main.startup.read_only) == ({"/data": "named-data"}, ["/data"])
    assert (main.startup.tmpfs, main.startup.hosts) == ({"/cache": 100}, {"a.test": "192.0.2.1"})

    db = main.services["db"]
    assert db.variables == {"MODE": "on", "PORTS": "22:22", "PRICE": "$5", "FROM_TASK": "given"}
    assert (db.build_args, db.build_target, db.image) == ({"VERSION": "2"}, "small", None)
    assert db.build["Dockerfile"].data == FILES["db/Other"].encode()
    assert (db.startup.command, db.startup.names) == (["serve", "--name", "a b"], ["postgres", "store"])
    assert db.startup.health == HealthCheck(["/bin/sh", "-c", "ready"], interval_s=90, retries=5, start_period_s=0.5)
    assert db.startup.files == {"/var/db/secret.py": File(b"1")}
    assert main.volumes[db.startup.volumes["/init"]] == {"a.sql": File(b"2")}

    seed = main.services["seed"]
    assert (seed.build, seed.startup.entrypoint, seed.startup.network_of) == (db.build, [], "db")


def test_nothing_of_the_host_is_granted(tmp_path):
    (tmp_path / "private").write_text("secret")
    binds = [
        f"{tmp_path}:/a",
        "../../private:/b",
        "~/.ssh:/c",
        "/var/run/docker.sock:/d",
        "${HOST_VERIFIER_LOGS_PATH}:/e",
        "${HOST_VERIFIER_LOGS_PATH}/:/f",
        "${HOST_AGENT_LOGS_PATH}/../../../../etc:/g",
    ]
    asking = f"{{image: x, privileged: true, network_mode: host, cap_add: [ALL], ports: [80], volumes: {binds}}}"
    (task,) = load(composed(tmp_path / "task", f"services: {{side: {asking}}}"))
    (plain,) = load(composed(tmp_path / "plain", "services: {side: {image: x}}"))
    assert task.environment.services == plain.environment.services
    assert not task.environment.volumes


@pytest.mark.parametrize(
    ("text", "online"),
    [
        ("services: {main: {network_mode: none}}", False),
        ("services: {main: {networks: [a]}}\nnetworks: {a: {internal: true}}", False),
        ("services: {main: {networks: [a, b]}}\nnetworks: {a: {internal: true}, b:}", True),
    ],
)
def test_a_container_that_compose_keeps_offline_stays_so(tmp_path, text, online):
    (task,) = load(composed(tmp_path, text, "[environment]\nallow_internet = true"))
    assert bool(task.environment.network_during(None, allowed=True)) == online


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no `services`"),
        ("services:\n  a: [\n", "line 3: this is not YAML"),
        ("services: {a: {}}", "service a has neither `image` nor `build`"),
        ("services: {a: {build: ../../..}}", "leads out of its task"),
        ("services: {a: {image: x, env_file: /etc/passwd}}", "leads out of its task"),
        ("services: {a: {build: gone}}", "there is no"),
        ("services: {main: {depends_on: [db]}}", "main needs the service db"),
        ("services: {main: {depends_on: [a]}, a: {image: x, depends_on: [main]}}", "break that circle"),
        ("services: {main: {image: '${KEY:?}'}}", "needs the variable KEY"),
        ("services: {main: {gpus: all}}", "`gpus` is not supported"),
        ("services: {main: {healthcheck: {test: a, timeout: soon}}}", "`timeout` is 'soon'"),
        ("services: {main: {volumes: [a:b]}}", "needs an absolute path"),
        (
            "a: &a [1]\n" + "".join(f"a{'a' * n}: &a{'a' * n} [{f'*{chr(97) * n},' * 9}]\n" for n in range(1, 9)),
            "aliases",
        ),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, text, message):
    assert message in refusal(composed(tmp_path / "task", text))
