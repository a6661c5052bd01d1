"""Stand-ins for WebDriverAgent 16.7 and for MobileWorld's server, with the routes and replies of their source."""

import base64
import secrets
import time
from contextlib import asynccontextmanager

from aiohttp import web

from tests.support.phones.model import NOTES, STATUS_BAR


class StandIn:
    def __init__(self, phone):
        self.phone, self.down = phone, False

    @asynccontextmanager
    async def serving(self):
        runner = web.ServerRunner(web.Server(self._handle))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        try:
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    async def _handle(self, request):
        body = await request.json() if request.can_read_body else {}
        with self.phone:
            status, reply = self.answer(request.method, request.path, dict(request.query), body)
        return web.json_response(reply, status=status)


class WebDriverAgent(StandIn):
    SCALE = 3
    session = None

    def answer(self, method, path, query, body):
        if (method, path) == ("POST", "/session") and isinstance(body.get("capabilities"), dict) and not self.down:
            self.session = secrets.token_hex(8)
            status, value = 200, {"sessionId": self.session}
        elif (method, path) == ("POST", "/wda/homescreen"):
            status, value = 200, self.phone.press("home")
        elif self.down or not path.startswith(prefix := f"/session/{self.session}"):
            self.session, status, value = None, 404, "invalid session id"
        else:
            status, value = self._in_session(method, path.removeprefix(prefix), query, body)
        value = value if status == 200 else {"error": value, "message": "", "traceback": ""}
        return status, {"sessionId": self.session, "value": value}

    def _in_session(self, method, path, query, body):
        phone = self.phone
        width, height = (side / self.SCALE for side in phone.state["size"])
        match method, path:
            case "DELETE", "":
                self.session = None
            case "GET", "/wda/locked":
                return 200, phone.has("asleep")
            case "POST", "/wda/unlock":
                phone.state["quirks"].remove("asleep")
            case "GET", "/window/size":
                return 200, {"width": width, "height": height}
            case "GET", "/wda/screen":
                return 200, {"statusBarSize": {"width": width, "height": STATUS_BAR / self.SCALE}, "scale": self.SCALE}
            case "GET", "/wda/activeAppInfo":
                return 200, {"pid": 1, "bundleId": phone.state["app"], "name": ""}
            case "GET", "/screenshot" if phone.has("no screenshot"):
                return 500, "unable to capture screen"
            case "GET", "/screenshot":
                return 200, base64.b64encode(phone.png()).decode()
            case "GET", "/source" if query["format"] == "json":
                return 200, self._source()
            case "POST", "/actions":
                self._touch(**body["actions"][0])
            case "POST", "/wda/keys" if (text := "".join(body["value"])) == "\n":
                phone.press("enter")
            case "POST", "/wda/keys":
                phone.type(text)
            case "POST", "/wda/apps/launch" if body["bundleId"] == NOTES:
                phone.open(NOTES)
            case "POST", "/wda/apps/terminate":
                phone.stop(clear=True)
                return 200, True
            case "POST", "/url" if phone.follow(body["url"]):
                pass
            case "POST", "/wda/apps/launch" | "/url":
                return 500, "unknown error"
            case _:
                return 404, "unknown command"
        return 200, None

    def _touch(self, type, id, parameters, actions):
        assert (type, parameters) == ("pointer", {"pointerType": "touch"})
        start = at = None
        held = 0
        for action in actions:
            held += action.get("duration", 0)
            if action["type"] == "pointerMove":
                at = action["x"] * self.SCALE, action["y"] * self.SCALE
            elif action["type"] == "pointerDown":
                start, held = at, 0
            elif action["type"] == "pointerUp" and start == at and held < 500:
                self.phone.tap(*at)
            elif action["type"] == "pointerUp" and start[0] == 0 < at[0]:
                self.phone.press("back")
            elif action["type"] == "pointerUp":
                self.phone.slide(*start, *at)

    def _source(self):
        def element(kind, box, label=None, value=None, **more):
            left, top, right, bottom = (edge / self.SCALE for edge in box)
            rect = {"x": left, "y": top, "width": right - left, "height": bottom - top}
            return {"type": kind, "label": label, "value": value, "rect": rect, "rawIdentifier": None, **more}

        self.phone.note("tree")
        width, height = self.phone.state["size"]
        children = [element("Other", box, about or None, text or None) for text, about, box in self.phone.widgets()]
        children.append(element("StatusBar", (0, 0, width, STATUS_BAR), str(time.time())))
        children.append(element("Cell", (0, height + 30, width, height + 90), "Out of sight"))
        return element("Application", (0, 0, width, height), children=children)


class MobileWorld(StandIn):
    GOAL = "Save the note milk, and say how many notes there are."
    task, reply, score = None, "", None

    def answer(self, method, path, query, body):
        fields, phone = query | body, self.phone
        if (method, path) == ("GET", "/health"):
            return 200, {"ok": not self.down, "devices": [], "device_status": {}}
        if (method, path) == ("GET", "/task/goal"):
            return 200, self.GOAL
        if fields.get("req_device" if path.startswith("/task") else "device") != "emulator-5554":
            return 422, {"detail": "Field required"}
        if self.down or (path == "/screenshot" and phone.has("no screenshot")):
            return 500, {"detail": "Device is not healthy"}
        match method, path:
            case "POST", "/init":
                return 200, {"viewport_size": phone.state["size"]}
            case "GET", "/state":
                return 200, {"current_activity": phone.state["app"], "current_app": phone.state["app"].split(".")[-1]}
            case "GET", "/screenshot" if query["return_b64"] == "true":
                phone.note("file", query.get("prefix", time.time()))
                return 200, {"b64_png": base64.b64encode(phone.png()).decode()}
            case "GET", "/xml" if query["return_content"] == "true":
                return 200, {"content": phone.uiautomator_xml()}
            case "POST", "/step" if (result := self._step(**body["action"])) is not None:
                return 200, {"action": body["action"], "result": result}
            case "POST", "/task/init" if body["task_name"] == "SaveNote":
                self.task, self.reply = body["task_name"], ""
                phone.stop(clear=True)
                phone.open(NOTES)
                return 200, "OK"
            case "GET", "/task/eval" if body["task_name"] == self.task:
                right = phone.state["saved"] == ["milk"] and self.reply == "1"
                return 200, {"score": float(right) if self.score is None else self.score, "reason": "Checked"}
            case "POST", "/task/tear_down":
                self.task = None
                return 200, "OK"
        return 500, {"detail": f"Error in {path}"}

    def _step(self, action_type, x=0, y=0, text="", direction="", app_name="", **drag):
        phone, unit = self.phone, self.phone.state["size"][0] // 10 * 2
        match action_type:
            case "click" | "double_tap":
                for _ in range(1 + (action_type == "double_tap")):
                    phone.tap(x, y)
            case "long_press":
                phone.slide(x, y, x, y)
            case "swipe":
                dx, dy = {"up": (0, -2), "down": (0, 2), "left": (-1, 0), "right": (1, 0)}[direction]
                phone.slide(x, y, x + dx * unit, y + dy * unit)
            case "drag":
                phone.slide(drag["start_x"], drag["start_y"], drag["end_x"], drag["end_y"])
            case "navigate_back" | "navigate_home" | "keyboard_enter":
                phone.press(action_type.partition("_")[2])
            case "input_text" if text:
                phone.type(text)
                return "Broadcast completed: result=0"
            case "open_app" if app_name.lower() == "notes":
                phone.open(NOTES)
                return "Events injected: 1"
            case "answer":
                self.reply = text
                return "OK"
            case "ask_user":
                return f"You asked: {text}"
            case _:
                return None
        return ""
