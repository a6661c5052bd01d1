from aiohttp import web
from aiohttp.test_utils import TestServer

from clawtree.actors.device.settings import DeviceSettings
from clawtree.assistant.device_session import DeviceSession
from clawtree.assistant.options import Options
from clawtree.core.devices import Action

PAGE = """<button style="width: 200px; height: 90px" onclick="this.innerText = confirm('Erase it?')">Tidy</button>
<script>document.write(`<p>${confirm('At once?')}`)</script>"""


async def test_a_live_pages_own_question_gets_a_no():
    async def page(request):
        return web.Response(text=PAGE, content_type="text/html")

    (app := web.Application()).router.add_get("/", page)
    async with TestServer(app) as server:
        session = DeviceSession(Options(open=str(server.make_url("/"))), DeviceSettings(settle_s=0.01))
        try:
            async with session.use() as (pool, lease):
                assert "Erase it?" in (await pool.act(lease, 0, Action("click", (50, 50)))).reply
                assert [each.text for each in await pool.elements(lease)] == ["false", "false"]
        finally:
            await session.close()
