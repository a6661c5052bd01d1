"""Pulling from a registry. Docker's SDK finds the login that `docker login` stored, and ORAS answers challenges."""

import contextlib
import http.cookiejar
from collections.abc import Iterator
from functools import partial
from typing import IO, Any
from urllib.parse import urlsplit

import docker.auth
import docker.errors
import oras.auth
import oras.auth.utils
import requests
import urllib3

from clawtree.actors.sandbox.images.backoff import REFUSED, THROTTLED, UNREACHABLE, FetchFailed
from clawtree.actors.sandbox.images.settings import ImageSettings
from clawtree.actors.sandbox.images.sources.manifests import SourceImage, read_json_blob, resolve
from clawtree.actors.sandbox.images.sources.names import DOCKER_HUB, Reference, is_loopback
from clawtree.actors.sandbox.images.sources.reach import FilteredAdapter, is_listed
from clawtree.actors.sandbox.settings import SandboxSettings

SILENCE_S = 60
_ACCEPTED = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_TOKEN_USER = "00000000-0000-0000-0000-000000000000"
"""The user name with which Azure's registries take an identity token as a password."""


def read_registry(reference: Reference, platform: str, settings: SandboxSettings) -> SourceImage:
    """Return an image of a registry. Its layers are downloaded as they are read."""
    repository = _Repository(reference, settings)
    open_manifest = partial(repository.open, "manifests")
    manifest = read_json_blob(open_manifest(reference.version), reference.version)
    return resolve(manifest, platform, open_manifest, partial(repository.open, "blobs"))


def is_chosen(registry: str, settings: SandboxSettings) -> bool:
    """Whether the user, and not only a task, has named a registry."""
    return is_listed(registry, settings) or _stored_login(registry) is not None


class _Session(requests.Session):
    """A session in which every request has a deadline, and none goes in the clear unless the settings allow it."""

    def __init__(self, settings: ImageSettings) -> None:
        super().__init__()
        self._plain_http = settings.plain_http
        self.auth = lambda request: request  # Otherwise a line in ~/.netrc would replace the registry's token.
        self.cookies.set_policy(http.cookiejar.DefaultCookiePolicy(allowed_domains=[]))

    def allows_plain_http(self, host: str) -> bool:
        return is_loopback(host) or host in self._plain_http

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        url = urlsplit(request.url or "")
        if url.scheme == "http" and not self.allows_plain_http(url.netloc):
            raise FetchFailed(f"it leads to {url.netloc} without TLS; list that in sandbox.images.plain_http", REFUSED)
        if is_loopback(url.netloc):
            options["proxies"] = {}
        response = super().send(request, **{**options, "timeout": SILENCE_S})
        if response.status_code == 429 or response.status_code >= 500:
            advice = "; run `docker login`, or set sandbox.images.mirrors" if response.status_code == 429 else ""
            raise FetchFailed(f"{url.netloc} answers {_explain(response)}{advice}", THROTTLED)
        return response


class _Repository:
    """One repository of a registry, with the login that it has accepted."""

    def __init__(self, reference: Reference, settings: SandboxSettings) -> None:
        self._reference = reference
        self._session = _Session(settings.images)
        if not is_chosen(reference.registry, settings):
            for scheme in ("http://", "https://"):
                self._session.mount(scheme, FilteredAdapter(settings))
        self._host = "registry-1.docker.io" if reference.registry == DOCKER_HUB else reference.registry
        self._scheme = "https"
        self._headers = {"Accept": ", ".join(_ACCEPTED), "Accept-Encoding": "identity"}

    @contextlib.contextmanager
    def open(self, kind: str, version: str) -> Iterator[IO[bytes]]:
        try:
            with self._authorised(f"{self._reference.repository}/{kind}/{version}") as response:
                response.raw.decode_content = kind == "manifests"
                response.raw.auto_close = False
                yield response.raw
        except requests.exceptions.SSLError as error:
            raise FetchFailed(
                f"TLS with {self._host} failed ({error!s:.300}); name its certificate in REQUESTS_CA_BUNDLE, "
                "or if it has none, list it in sandbox.images.plain_http",
                UNREACHABLE,
            ) from None
        except requests.RequestException as error:
            raise FetchFailed(f"{self._host} cannot be reached ({error!s:.300})", UNREACHABLE) from None
        except urllib3.exceptions.HTTPError as error:
            raise FetchFailed(f"the download from {self._host} broke off ({error!s:.300})", THROTTLED) from None

    def _authorised(self, path: str) -> requests.Response:
        response = self._get(path)
        if response.status_code == 401 and self._log_in(response):
            response.close()
            response = self._get(path)
        if response.ok:
            return response
        advice = "check its name"
        if response.status_code in (401, 403):
            advice += f", or run `docker login {self._reference.registry}` on each node"
        raise FetchFailed(f"{self._host} answers {_explain(response)}; {advice}", REFUSED)

    def _get(self, path: str) -> requests.Response:
        scheme = self._scheme
        try:
            return self._session.get(f"{scheme}://{self._host}/v2/{path}", headers=self._headers, stream=True)
        except requests.ConnectionError as error:
            has_tls = "CERTIFICATE_VERIFY_FAILED" in str(error)
            if scheme == "http" or has_tls or not self._session.allows_plain_http(self._host):
                raise
        self._scheme = "http"
        return self._get(path)

    def _log_in(self, refusal: requests.Response) -> bool:
        """Answer a challenge, and return whether there is something new to try."""
        challenge = refusal.headers.get("WWW-Authenticate", "")
        is_basic = challenge.lower().startswith("basic")
        if not is_basic and not oras.auth.utils.parse_auth_header(challenge).realm:
            return False
        backend = oras.auth.get_auth_backend("basic" if is_basic else "token", self._session)
        if login := _stored_login(self._reference.registry):
            backend.set_basic_auth(*login)
        elif is_basic:
            return False
        self._headers, answered = backend.authenticate_request(refusal, dict(self._headers))
        return bool(answered)


def _stored_login(registry: str) -> tuple[str, str] | None:
    try:
        found = docker.auth.load_config().resolve_authconfig(registry) or {}
    except docker.errors.DockerException as error:
        raise FetchFailed(f"the stored login for {registry} cannot be read ({error})", REFUSED) from None
    login = {name.lower(): value for name, value in found.items()}
    if token := login.get("identitytoken"):
        return _TOKEN_USER, token
    if login.get("username"):
        return login["username"], login["password"]
    return None


def _explain(response: requests.Response) -> str:
    with response:
        body = next(response.iter_content(300), b"").decode(errors="replace")
    return " ".join(f"{response.status_code} {body or response.reason}".split())
