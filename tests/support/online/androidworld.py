"""AndroidWorld: `server/android_server.py`, or the real one over a scripted adb. A tap at (5, 5) turns Wi-Fi on."""

import runpy
import sys
from types import SimpleNamespace

from tests.support.online.machine import SIZE, Machine
from tests.support.online.modules import do_without

PIXELS = [[[x, y, 200] for x in range(SIZE[0])] for y in range(SIZE[1])]
FIELDS = {"action_type", "index", "x", "y", "text", "direction", "goal_status", "app_name", "keycode", "clear_text"}


def running():
    if not Machine().has("running"):
        raise RuntimeError("the emulator is gone")
    return Machine()


def stand_in():
    from fastapi import FastAPI

    app, initialized = FastAPI(), set()

    @app.get("/health")
    @app.post("/reset")
    def succeed():
        return {"status": "success"}

    @app.get("/suite/reinitialize")
    def reinitialize(n_task_combinations: int, seed: int):
        initialized.clear()

    @app.post("/task/initialize")
    def initialize(task_type: str, task_idx: int):
        assert (task_type, task_idx) not in initialized
        initialized.add((task_type, task_idx))
        (running().disk / "wifi").unlink(missing_ok=True)

    @app.post("/task/tear_down")
    def tear_down(task_type: str, task_idx: int):
        initialized.discard((task_type, task_idx))

    @app.get("/task/goal")
    def goal(task_type: str, task_idx: int):
        return {"goal": "Turn wifi on."}

    @app.get("/task/score")
    def score(task_type: str, task_idx: int):
        assert (task_type, task_idx) in initialized
        return {"score": float(running().has("disk/wifi"))}

    @app.get("/screenshot")
    def screenshot(wait_to_stabilize: bool):
        return running() and {"pixels": PIXELS}

    @app.post("/execute_action")
    def execute_action(action: dict):
        assert FIELDS.issuperset(action) and action.get("app_name") != "Nonesuch"
        running().log(action)
        if action == {"action_type": "click", "x": 5, "y": 5}:
            running().switch("disk/wifi")

    serve(app)


def real():
    do_without("cv2 matplotlib pandas pydub IPython portpicker pygame")
    import numpy
    from android_env.proto.adb_pb2 import AdbResponse
    from android_world.env import env_launcher, interface

    def adb(request):
        machine, words = running(), " ".join(request.generic.args)
        if "Nonesuch" in words:
            raise RuntimeError("monkey aborted")
        if (request.tap.x, request.tap.y) == (5, 5):
            machine.switch("disk/wifi")
        if "wifi disable" in words:
            (machine.disk / "wifi").unlink(missing_ok=True)
        output = str(int(machine.has("disk/wifi"))) if "wifi_on" in words else "Does not exist"
        return AdbResponse(status=AdbResponse.OK, generic=AdbResponse.GenericResponse(output=output.encode()))

    class Env(interface.AsyncAndroidEnv):
        logical_screen_size = SIZE

        def get_state(self, wait_to_stabilize=False):
            return running() and SimpleNamespace(pixels=numpy.array(PIXELS, "uint8"), ui_elements=[])

        def execute_action(self, action):
            super().execute_action(action)
            running().log(action.as_dict())

    interface._process_timestep = lambda timestep: None
    controller = SimpleNamespace(execute_adb_call=adb, reset=lambda: None, close=lambda: None)
    env_launcher.load_and_setup_env = lambda **_: Env(controller)
    serve(runpy.run_path("server/android_server.py")["app"])


def serve(app):
    import socket

    import uvicorn

    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([socket.socket(fileno=int(sys.argv[-1]))])
    sys.exit()
