"""OSWorld: `desktop_env/desktop_env.py` and `controllers/python.py`, or the real ones on the real guest server."""

import io
import json
import logging
import os
import runpy
import threading
from types import SimpleNamespace

from tests.support.online.machine import PNG, Machine
from tests.support.online.modules import do_without, provide

METRICS = {
    "exact_match": lambda result, rules: float(result == rules["expected"]),
    "check_direct_json_object": lambda result, rules: float(json.loads(result) == rules["expected"]),
}


def boot(machine):
    machine.boot()
    if os.path.exists("endless boot"):
        threading.Event().wait()


class DesktopEnv:
    def __init__(self, provider_name, path_to_vm, action_space, cache_dir, headless, require_a11y_tree):
        self.machine, self.is_environment_used = Machine(), False
        boot(self.machine)
        self.controller = SimpleNamespace(get_screenshot=self.machine.screenshot, execute_python_command=self._execute)

    def _execute(self, command):
        return self.machine.run(command) if self.machine.has("running") else None

    def reset(self, task_config):
        if self.is_environment_used:
            self.machine.boot()
        if task_config.get("unreachable"):
            logging.getLogger("desktopenv.env").error("Environment setup failed, retrying (%d/%d)...", 5, 5)
        self.task, self.instruction, self.history = task_config, task_config["instruction"], []
        self.metric = METRICS.get(task_config["evaluator"]["func"])

    def step(self, action, pause=2):
        self.history.append(action)

    def evaluate(self):
        gave_up, evaluator = self.history[-1:] == ["FAIL"], self.task["evaluator"]
        if evaluator["func"] == "infeasible" or gave_up:
            return int(evaluator["func"] == "infeasible" and gave_up)
        listing = "".join(f"{path.name}\n" for path in self.machine.disk.iterdir() if self.machine.has("running"))
        return self.metric(listing, evaluator["expected"]["rules"])

    def close(self):
        self.machine.stop()


def stand_in():
    provide("desktop_env.desktop_env", DesktopEnv=DesktopEnv)


def real():
    import flask
    import numpy
    from PIL import Image
    from werkzeug.serving import make_server

    machine = Machine()
    os.environ.update(machine.environment())
    do_without(
        "pyatspi pydrive cv2 pandas openpyxl docx pptx odf fitz PyPDF2 pypdf pdfplumber borb skimage scipy librosa "
        "acoustid fastdtw imagehash easyocr mutagen formulas xmltodict tldextract pytesseract pygame docker "
        "chardet"
    )
    provide("pyautogui", screenshot=lambda: Image.open(io.BytesIO(PNG)), position=lambda: (0, 0))
    cursor = SimpleNamespace(getCursorImageArrayFast=lambda: numpy.zeros((1, 1, 4), "uint8"))
    provide("pyxcursor", Xcursor=lambda: cursor)
    app = runpy.run_path(os.path.abspath("desktop_env/server/main.py"))["app"]
    app.before_request(lambda: None if machine.has("running") else flask.abort(503))
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    provider = SimpleNamespace(
        start_emulator=lambda *_: boot(machine),
        stop_emulator=lambda _: machine.stop(),
        revert_to_snapshot=lambda *_: machine.stop(),
        get_ip_address=lambda _: f"127.0.0.1:{server.port}:0:0:0",
    )
    from desktop_env import desktop_env as module

    reset = module.DesktopEnv.reset

    def reset_unless_unreachable(env, task_config):
        if task_config.get("unreachable"):
            env.setup_controller.setup, module.time = lambda *_: False, SimpleNamespace(sleep=lambda _: None)
        return reset(env, task_config)

    module.DesktopEnv.reset = reset_unless_unreachable
    manager = SimpleNamespace(get_vm_path=lambda **_: "Ubuntu.qcow2")
    module.create_vm_manager_and_provider = lambda *_, **__: (manager, provider)
