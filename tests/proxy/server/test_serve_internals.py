import asyncio
import inspect
import tomllib

import ray
from ray import serve
from ray.serve._private import constants, replica
from ray.serve._private.common import DeploymentID, ReplicaID
from ray.serve._private.controller import ServeController
from ray.serve.config import HTTPOptions

from clawtree.proxy.server import serve_internals
from clawtree.proxy.server.connection import OneWriteProtocol
from clawtree.proxy.server.serve_internals import with_bypass
from tests.support.clients import HELLO, post
from tests.support.paths import ROOT
from tests.support.proxy import KEY, ScriptedEngine, running_proxy, scripted_backend


def test_ray_is_held_to_the_release_whose_internals_are_used():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert f"ray[default,serve]~={serve_internals.TESTED_RAY}.0" in dependencies
    assert ray.__version__.startswith(f"{serve_internals.TESTED_RAY}.")


def test_serve_still_has_the_names_that_are_used():
    assert constants.SERVE_CONTROLLER_NAME == serve_internals.CONTROLLER
    replica_name = ReplicaID("id", DeploymentID("Proxy", "run")).to_full_id_str()
    assert replica_name.startswith(f"{serve_internals.REPLICA_PREFIX}run")
    assert hasattr(ServeController, "get_target_groups")
    assert "_blocking" in inspect.signature(serve.delete).parameters
    source = inspect.getsource(replica)
    for name in ("start_asgi_http_server(", "add_port_to_grpc_server("):
        assert name in source


def test_the_grpc_port_is_bound_to_loopback(monkeypatch):
    addresses = []
    monkeypatch.setattr(replica, "add_port_to_grpc_server", lambda server, address: addresses.append(address))
    serve_internals.keep_grpc_on_loopback()
    replica.add_port_to_grpc_server(None, "[::]:9000")
    assert addresses == ["127.0.0.1:0"]


async def through_serve(scope, receive, send):
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 418, "headers": []})
        await send({"type": "http.response.body"})


async def test_serves_own_server_takes_the_proxys_protocol(monkeypatch):
    monkeypatch.setattr(replica, "start_asgi_http_server", replica.start_asgi_http_server)  # To be restored.
    serve_internals.install_bypass(through_serve, "")
    options = HTTPOptions(host="127.0.0.1", port=0)
    task, server = await replica.start_asgi_http_server(through_serve, options, event_loop=asyncio.get_running_loop())
    while not server.started and not task.done():
        await asyncio.sleep(0)
    server.should_exit = True
    await task
    assert server.config.http_protocol_class is OneWriteProtocol


async def test_only_this_runs_routes_skip_serve(renderer):
    backend = scripted_backend(renderer, ScriptedEngine("hi"))
    paths = ["/run/v1/chat/completions", "/run2/v1/chat/completions", "/run/admin/open", "/-/healthz"]
    async with running_proxy(backend, through=lambda app: with_bypass(app, "/run", through_serve)) as proxy:
        assert [(await post(proxy, path, {"messages": HELLO}, KEY))[0] for path in paths] == [200, 418, 401, 418]


async def test_a_public_proxy_leaves_serve_only_its_own_routes(renderer):
    backend = scripted_backend(renderer, ScriptedEngine("hi"))
    paths = ["/v1/chat/completions", "/admin/rollouts", "/-/healthz"]
    async with running_proxy(backend, through=lambda app: with_bypass(app, "", through_serve)) as proxy:
        assert [(await post(proxy, path, {"messages": HELLO}, KEY))[0] for path in paths] == [200, 401, 418]
