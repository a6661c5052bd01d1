"""Pulls from a real registry, and archives."""

import base64
import gzip
import http.server
import json
import os
import subprocess
import tarfile
import threading
from contextlib import ExitStack, closing
from dataclasses import replace

import docker
import pytest
import requests

from clawtree.actors.sandbox.images import backoff
from clawtree.actors.sandbox.images.sources.manifests import zstd
from clawtree.actors.sandbox.images.sources.registry import _Session
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import Environment
from tests.support.images import printed, settings_for
from tests.support.registry import (
    ARCHITECTURE,
    INDEX,
    MANIFEST,
    digest,
    entry,
    gzipped,
    image_config,
    layer,
    running_registry,
    shell_layer,
    shown_to_engine,
)

pytestmark = pytest.mark.slow

_HTPASSWD = "ada:$2y$04$abcdefghijklmnopqrstuuhiTVLHQPvYzPykOsCOnc5I00eOfh33K"
"""The password `lovelace`, with bcrypt."""


def note(image):
    return (image.layers[-1] / "note").read_text()


@pytest.fixture
def front(registry):
    """A server before the registry. Its `answer` may reply to a request itself, with a status, headers and a body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            answer = server.answer(self)
            if answer is None:
                real = requests.get(f"http://{registry.host}{self.path}", headers={"Accept": self.headers["Accept"]})
                answer = real.status_code, {}, real.content
            status, headers, body = answer
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def handle_one_request(self):
            if self.rfile.peek(1)[:1] == b"G":  # A client tries TLS first.
                super().handle_one_request()

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def log_in(tmp_path, monkeypatch, host, secret):
    (tmp_path / "config.json").write_text(json.dumps({"auths": {host: {"auth": base64.b64encode(secret).decode()}}}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))


async def test_layers_stack_with_their_whiteouts_owners_and_modes(settings, registry):
    lower = layer({"gone": "1", "d/old": "1", "replaced/old": "1", "kept/a": "1", "tree/leaf": "1"})
    upper = {".wh.gone": "", ".wh.tree": "", "d/new": "2", "d/.wh..wh..opq": "", "replaced": "2", "kept/b": "2"}
    upper[entry("kept/own", uid=1000, gid=50, mode=0o4710)] = "3"
    upper[entry("kept/twin", tarfile.LNKTYPE, linkname="kept/own", uid=1000, gid=50, mode=0o4710)] = ""
    name = registry.push("stacked:1", [shell_layer(), lower, layer(upper)])
    script = "cd /; find d kept replaced | sort; stat -c '%u:%g %a %h %Y' kept/twin; test ! -e gone -a ! -e tree"
    lines = (await printed(settings, Environment(image=name), script)).splitlines()
    assert lines[:-1] == ["d", "d/new", "kept", "kept/a", "kept/b", "kept/own", "kept/twin", "replaced"]
    assert lines[-1] == "1000:50 4710 2 1700000000"


async def test_a_shared_layer_is_downloaded_once_and_a_cached_image_not_at_all(folder, registry, open_images):
    shared = layer({"shared": "once"})
    names = [registry.push(f"sharing:{text}", [shared, layer({"note": text})]) for text in "ab"]
    for name in names * 2:
        assert note(await open_images(settings_for("bubblewrap", folder)).acquire(Environment(image=name))) == name[-1]
    assert registry.downloads().count(digest(gzipped(shared))) == 1


async def test_an_index_gives_the_node_s_platform_by_tag_digest_and_mirror(settings, registry, open_images):
    entries = []
    for architecture in ("s390x", ARCHITECTURE):
        manifest = registry.manifest(
            "hub/library/multi", [layer({"a": ""})], architecture=architecture, User=architecture
        )
        described = registry.put_manifest("hub/library/multi", architecture, manifest)
        entries.append(described | {"platform": {"os": "linux", "architecture": architecture}})
    index = {"schemaVersion": 2, "mediaType": INDEX, "manifests": entries}
    pinned = registry.put_manifest("hub/library/multi", "latest", index)["digest"]
    registry.put_manifest("hub/library/multi", "foreign", index | {"manifests": entries[:1]})
    settings.images.mirrors = [f"{registry.host}={registry.host}/{prefix}" for prefix in ("empty", "hub/library")]
    images = open_images(settings)
    for name in ("multi", f"multi:ignored@{pinned}", "hub/library/multi"):
        assert (await images.acquire(Environment(image=f"{registry.host}/{name}"))).user == ARCHITECTURE
    with pytest.raises(Fault, match=f"linux/{ARCHITECTURE}"):
        await images.acquire(Environment(image=f"{registry.host}/hub/library/multi:foreign"))


@pytest.mark.parametrize("compress", [zstd.compress, bytes])
async def test_layers_may_be_compressed_with_zstd_or_not_at_all(folder, registry, open_images, compress):
    registry.put_manifest("packed", "1", registry.manifest("packed", [layer({"note": "read"})], compress))
    images = open_images(settings_for("bubblewrap", folder))
    assert note(await images.acquire(Environment(image=f"{registry.host}/packed:1"))) == "read"


async def test_a_registry_takes_the_login_that_docker_stored(settings, tmp_path, open_images, monkeypatch):
    (tmp_path / "users").write_text(_HTPASSWD)
    with ExitStack() as stack:
        private = stack.enter_context(running_registry({"htpasswd": {"realm": "a", "path": f"{tmp_path}/users"}}))
        if settings.name == "docker":
            stack.enter_context(shown_to_engine(private, os.environ["DOCKER_HOST"]))
        private.session.auth = ("ada", "lovelace")
        environment = Environment(image=private.push("private:1", [layer({"note": ""})], User="mine"))
        log_in(tmp_path, monkeypatch, private.host, b"ada:wrong")
        with pytest.raises(Fault, match=r"(?i)unauthorized"):
            await open_images(settings).acquire(environment)
        log_in(tmp_path, monkeypatch, private.host, b"ada:lovelace")
        assert (await open_images(settings).acquire(environment)).user == "mine"


@pytest.mark.parametrize("secret", [None, b"ada:lovelace"])
async def test_an_expired_token_is_renewed(folder, tmp_path, registry, front, open_images, monkeypatch, secret):
    registry.push("tokens:1", [layer({"note": "with a token"})])
    log_in(tmp_path, monkeypatch, front.host if secret else "other", secret or b"a:b")
    logins = []
    valid = set()

    def answer(request):
        if request.path.startswith("/token?service=front&scope=pull"):
            logins.append(request.headers["Authorization"])
            valid.add(f"Bearer {len(logins)}")
            return 200, {}, json.dumps({"token": str(len(logins))}).encode()
        if request.headers["Authorization"] in valid:
            return valid.clear()
        return 401, {"WWW-Authenticate": f'Bearer realm="http://{front.host}/token",service="front",scope="pull"'}, b""

    front.answer = answer
    image = await open_images(settings_for("bubblewrap", folder)).acquire(Environment(image=f"{front.host}/tokens:1"))
    assert note(image) == "with a token"
    assert logins == [secret and f"Basic {base64.b64encode(secret).decode()}"] * 3


async def test_a_rate_limit_and_a_broken_download_are_waited_out(folder, registry, front, open_images, monkeypatch):
    monkeypatch.setattr(backoff, "FIRST_PAUSE_S", 0.01)
    content = layer({"note": "at last"})
    registry.push("limited:1", [content])
    blob = gzipped(content)
    troubles = [(429, {}, b"slow down"), (503, {}, b""), (200, {"Content-Length": len(blob)}, blob[:20])]
    front.answer = lambda request: troubles.pop() if troubles and digest(blob) in request.path else None
    image = await open_images(settings_for("bubblewrap", folder)).acquire(Environment(image=f"{front.host}/limited:1"))
    assert note(image) == "at last" and not troubles


async def test_a_layer_with_other_content_than_its_digest_is_never_served(folder, registry, front, open_images):
    content = layer({"note": "true"})
    name = registry.push("forged:1", [content])
    forged = (200, {}, gzipped(layer({"note": "false"})))
    front.answer = lambda request: forged if digest(gzipped(content)) in request.path else None
    images = open_images(settings_for("bubblewrap", folder))
    with pytest.raises(Fault, match="does not match that digest"):
        await images.acquire(Environment(image=f"{front.host}/forged:1"), ahead=True)
    assert note(await images.acquire(Environment(image=name))) == "true"


async def test_a_private_registry_is_reached_only_if_the_user_chose_it(
    settings, tmp_path, registry, open_images, monkeypatch
):
    log_in(tmp_path, monkeypatch, "other", b"a:b")
    unlisted = replace(settings, network_allow=["127.0.0.0/8"])  # A range never opens the node.
    choices = {
        "image": replace(unlisted, image=f"{registry.host}/another"),
        "mirror": replace(unlisted, images=replace(settings.images, mirrors=[registry.host])),
        "plain": replace(unlisted, images=replace(settings.images, plain_http=[registry.host])),
        "listed": replace(unlisted, network_allow=[registry.host]),
        "login": unlisted,
    }
    for choice, chosen in choices.items():
        environment = Environment(image=registry.push(f"chosen:{choice}", [layer({"note": ""})], User=choice))
        with pytest.raises(Fault, match=r"not public; list it in sandbox\.network_allow"):
            await open_images(unlisted).acquire(environment)
        if choice == "login":
            log_in(tmp_path, monkeypatch, registry.host, b"a:b")
        assert (await open_images(chosen).acquire(environment)).user == choice


@pytest.mark.parametrize("way", ["redirect", "token"])
async def test_a_tasks_registry_leads_to_no_private_host(settings, registry, front, open_images, monkeypatch, way):
    """127.1 stands for a public name: no setting has it, and it resolves to an address that may be reached."""
    monkeypatch.setenv("no_proxy", "*")
    registry.push("led:1", [layer({"note": ""})], User="led")
    environment = Environment(image=f"127.1:{front.server_port}/led:1")
    monkeypatch.setattr(_Session, "allows_plain_http", lambda *_: True)
    challenge = {"WWW-Authenticate": f'Bearer realm="http://{registry.host}/token"'}
    answers = {
        "redirect": lambda request: (307, {"Location": f"http://{registry.host}{request.path}"}, b""),
        "token": lambda request: (401, challenge, b""),
    }
    front.answer = answers[way]
    with pytest.raises(Fault, match=f"it leads to {registry.host}, which is not public"):
        await open_images(replace(settings, network_allow=[front.host])).acquire(environment)
    front.answer = answers["redirect"]
    assert (await open_images(settings).acquire(environment)).user == "led"


async def test_plain_http_is_used_off_loopback_only_where_listed(folder, registry, open_images, monkeypatch):
    """127.1 leads to this machine too, but is not written as a loopback address."""
    monkeypatch.setenv("no_proxy", "*")
    name = registry.push("plain:1", [layer({"note": "plain"})]).replace("127.0.0.1", "127.1")
    with pytest.raises(Fault, match=r"sandbox\.images\.plain_http"):
        await open_images(settings_for("bubblewrap", folder)).acquire(Environment(image=name), ahead=True)
    listed = settings_for("bubblewrap", folder, plain_http=[name.partition("/")[0]])
    assert note(await open_images(listed).acquire(Environment(image=name))) == "plain"


@pytest.mark.long
async def test_a_registry_with_tls_needs_a_trusted_certificate(folder, tmp_path, registry, open_images, monkeypatch):
    registry.push("secure:1", [layer({"note": "over TLS"})])
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1,DNS:127.1"]
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, "-keyout", "key", "-out", "cert"]
    subprocess.run(make, cwd=tmp_path, check=True, capture_output=True)
    with running_registry(tls={"certificate": f"{tmp_path}/cert", "key": f"{tmp_path}/key"}) as secure:
        (secure.folder / "docker").symlink_to(registry.folder / "docker")
        environment = Environment(image=f"{secure.host}/secure:1")
        with pytest.raises(Fault, match="REQUESTS_CA_BUNDLE"):
            await open_images(settings_for("bubblewrap", folder)).acquire(environment, ahead=True)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", f"{tmp_path}/cert")
        assert note(await open_images(settings_for("bubblewrap", folder)).acquire(environment)) == "over TLS"
        monkeypatch.setenv("no_proxy", "*")
        images = open_images(settings_for("bubblewrap", folder))
        name = environment.image
        assert note(await images.acquire(Environment(image=name.replace("127.0.0.1", "127.1")))) == "over TLS"
        with pytest.raises(Fault, match="mismatch"):  # The certificate must be the name's, and not its address's.
            await images.acquire(Environment(image=name.replace("127.0.0.1", "127.0.1")), ahead=True)


async def test_a_missing_image_is_named_at_once(settings, registry, open_images):
    with pytest.raises(Fault, match=f"(?i)the image {registry.host}/absent:1 could not be pulled.*unknown"):
        await open_images(settings).acquire(Environment(image=f"{registry.host}/absent:1"))


@pytest.mark.parametrize("form", ["docker", "oci"])
async def test_an_archive_stands_in_for_a_registry(settings, tmp_path, form):
    layers = [shell_layer(), layer({"note": form})]
    config = image_config(layers, Env=["SET=yes"])
    if form == "docker":
        files = {"c.json": config, "0/layer.tar": layers[0], "1/layer.tar": layers[1]}
        files["manifest.json"] = json.dumps([{"Config": "c.json", "Layers": ["0/layer.tar", "1/layer.tar"]}])
    else:
        blobs = list(map(gzipped, layers))
        manifest = json.dumps({"config": {"digest": digest(config)}, "layers": [{"digest": digest(b)} for b in blobs]})
        blobs += [config, manifest.encode()]
        files = {f"./blobs/{digest(blob).replace(':', '/')}": blob for blob in blobs}
        files["./index.json"] = json.dumps({"manifests": [{"mediaType": MANIFEST, "digest": digest(blobs[-1])}]})
    (tmp_path / "image").write_bytes(gzip.compress(layer(files), 1) if form == "oci" else layer(files))
    environment = Environment(image=f"{form}-archive:{tmp_path}/image")
    assert await printed(settings, environment, "echo $SET $(cat /note)") == f"yes {form}\n"


@pytest.mark.long
async def test_what_docker_saves_is_read_without_it(folder, tmp_path, engine, base):
    with closing(docker.APIClient(engine)) as api:
        api.pull(base)
        (tmp_path / "saved.tar").write_bytes(b"".join(api.get_image(base)))
        api.remove_image(base)
    environment = Environment(image=f"docker-archive:{tmp_path}/saved.tar")
    assert await printed(settings_for("bubblewrap", folder), environment, "echo $FROM_BASE") == "yes\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot be read"),
        (b"text", "no whole tar archive"),
        (layer({"a": "b"}), "neither manifest.json nor index.json"),
        (layer({"manifest.json": "[{}, {}]"}), "holds 2 images"),
        (layer({"manifest.json": "[{}]"}), "no Docker or OCI image"),
        (layer({"manifest.json": '[{"Config": "c"}]'}), "lacks its file c"),
        (
            layer({"manifest.json": '[{"Config": "c", "Layers": []}]', "c": image_config([], Env=[1])}),
            "Env is malformed",
        ),
    ],
    ids=range(7),
)
async def test_a_bad_archive_is_refused_with_its_cause(folder, tmp_path, open_images, content, cause):
    if content:
        (tmp_path / "bad.tar").write_bytes(content)
    images = open_images(settings_for("bubblewrap", folder))
    with pytest.raises(Fault, match=cause):
        await images.acquire(Environment(image=f"docker-archive:{tmp_path}/bad.tar"))
