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


class DesktopEnv:
    def __init__(self, provider_name, path_to_vm, action_space, cache_dir, headless, require_a11y_tree):
        self.machine, self.is_environment_used, self.user_simulator = Machine(), False, None
        self.machine.boot()
        self.controller = SimpleNamespace(get_screenshot=self.machine.screenshot, execute_python_command=self._execute)

    def _execute(self, command):
        return self.machine.run(command) if self.machine.has("running") else None

    def reset(self, task_config):
        if self.is_environment_used:
            self.machine.boot()
        if task_config.get("unreachable"):
            logging.getLogger("desktopenv.env").error("Environment setup failed, retrying (%d/%d)...", 5, 5)
        self.task, self.instruction, self.history = task_config, task_config["instruction"], []
        if reply := task_config.get("user_simulator"):
            self.user_simulator = SimpleNamespace(respond=lambda question: reply)

    def step(self, action, pause=2):
        self.history.append(action)

    def evaluate(self):
        gave_up, evaluator = self.history[-1:] == ["FAIL"], self.task["evaluator"]
        if evaluator["func"] == "infeasible" or gave_up:
            return int(evaluator["func"] == "infeasible" and gave_up)
        listing = "".join(f"{path.name}\n" for path in self.machine.disk.iterdir() if self.machine.has("running"))
        score = float(listing == evaluator["expected"]["rules"]["expected"])
        return {"score": score} if isinstance(self.task, TaskClass) else score

    def close(self):
        self.machine.stop()


class TaskClass(dict):
    def get_phases(self):
        return self.get("phases")


def load_task_from_file(path):
    with open(path) as file:
        return TaskClass(json.load(file))


def stand_in():
    provide("desktop_env.desktop_env", DesktopEnv=DesktopEnv)
    provide("task_loader", load_task_from_file=load_task_from_file)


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
        start_emulator=lambda *_: machine.boot(),
        stop_emulator=lambda _: machine.stop(),
        revert_to_snapshot=lambda *_: machine.stop(),
        get_ip_address=lambda _: f"127.0.0.1:{server.port}:0:0:0",
    )
    import desktop_env.providers

    manager = SimpleNamespace(get_vm_path=lambda **_: "Ubuntu.qcow2")
    desktop_env.providers.create_vm_manager_and_provider = lambda *_, **__: (manager, provider)
