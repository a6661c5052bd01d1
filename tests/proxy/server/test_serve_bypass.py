from clawtree.proxy.server.serve_bypass import with_shortcut
from tests.support.clients import HELLO, post
from tests.support.proxy import KEY, ScriptedEngine, running_proxy, scripted_backend


async def test_only_this_runs_model_routes_skip_serve(renderer):
    async def serve(scope, receive, send):
        if scope["type"] == "http":
            await send({"type": "http.response.start", "status": 418, "headers": []})
            await send({"type": "http.response.body"})

    backend = scripted_backend(renderer, ScriptedEngine("hi"))
    paths = ["/run/v1/chat/completions", "/run2/v1/chat/completions", "/run/admin/open", "/-/healthz"]
    async with running_proxy(backend, through=lambda app: with_shortcut(app, "/run", serve)) as proxy:
        assert [(await post(proxy, path, {"messages": HELLO}, KEY))[0] for path in paths] == [200, 418, 418, 418]
