"""The phone behind every stand-in: a launcher and a notes app, with its state in a file. Standard library only."""

import json
import os
import struct
import time
import zlib

NOTES, LAUNCHER = "com.example.notes", "com.example.launcher"
STATUS_BAR = 30
USUAL_KEYBOARD = "com.example.keys/.Ime"
FRESH = {
    "app": LAUNCHER,
    "draft": "",
    "focused": False,
    "saved": [],
    "size": [360, 780],
    "packages": [NOTES, "com.android.adbkeyboard"],
    "keyboard": USUAL_KEYBOARD,
    "keyboards": [USUAL_KEYBOARD],
    "quirks": [],
}


class Phone:
    """Within `with`, changes to `state` are saved."""

    def __init__(self, folder):
        self.folder = str(folder)

    def __enter__(self):
        self.state = self.read()
        self._before = json.dumps(self.state)
        return self

    def __exit__(self, *_):
        if json.dumps(self.state) != self._before:
            self.write(self.state)

    def read(self):
        with open(f"{self.folder}/state.json") as file:
            return json.load(file)

    def write(self, state):
        with open(draft := f"{self.folder}/state.{time.monotonic_ns()}", "w") as file:
            json.dump(state, file)
        os.replace(draft, f"{self.folder}/state.json")

    def wipe(self):
        os.makedirs(self.folder, exist_ok=True)
        self.write(FRESH)
        open(f"{self.folder}/events", "w").close()

    def change(self, **changes):
        self.write(self.read() | changes)

    def note(self, *event):
        with open(f"{self.folder}/events", "a") as file:
            file.write(json.dumps(event) + "\n")

    def events(self, *kinds):
        with open(f"{self.folder}/events") as file:
            return [event for event in map(json.loads, file) if event[0] in kinds]

    def has(self, quirk):
        return quirk in self.state["quirks"]

    def widgets(self):
        """Each has a text, a description and a box."""
        if self.state["app"] != NOTES:
            return [("Notes", "", (30, 60, 120, 150))]
        saved = [(f"Saved: {text}", "", (0, 240, 300, 270)) for text in self.state["saved"][-1:]]
        return [(self.state["draft"], "Title", (30, 60, 330, 120)), ("Save", "", (210, 150, 330, 210)), *saved]

    def tap(self, x, y):
        self.note("tap", x, y)
        hit = next((each for each in self.widgets() if _within(each[2], x, y)), ("", ""))
        self.state["focused"] = hit[1] == "Title"
        if hit[:2] == ("Notes", ""):
            self.open(NOTES)
        elif hit[:2] == ("Save", ""):
            self.state |= {"saved": [*self.state["saved"], self.state["draft"]], "draft": ""}

    def slide(self, *points):
        self.note(*(("hold", *points[:2]) if points[:2] == points[2:] else ("slide", *points)))

    def type(self, text):
        self.state["draft"] += text * self.state["focused"]

    def press(self, *keys):
        self.note("key", "+".join(keys))
        if keys in (("home",), ("back",)):
            self.open(LAUNCHER)

    def open(self, app):
        self.state |= {"app": app, "focused": False}

    def follow(self, url):
        if known := url.startswith("notes:"):
            self.note("link", url)
            self.open(NOTES)
        return known

    def stop(self, *, clear=False):
        self.state |= {"app": LAUNCHER, "draft": "", "focused": False} | ({"saved": []} if clear else {})

    def png(self):
        """Its status bar is never the same twice."""
        width, height = self.state["size"]
        rows = [bytes([0, *[240] * width])] * height
        rows[:STATUS_BAR] = [b"\0" + os.urandom(width)] * STATUS_BAR
        for text, description, (left, top, right, bottom) in self.widgets():
            ink = zlib.crc32(f"{text}{description}{self.state['focused']}".encode()).to_bytes(4) * width
            rows[top:bottom] = [rows[top][: left + 1] + ink[: right - left] + rows[top][right + 1 :]] * (bottom - top)
        header = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
        chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(b"".join(rows), 1), b"IEND"]
        framed = b"".join((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks)
        return (b"\x89PNG\r\n\x1a\n" + framed)[: -20 if self.has("cut screenshot") else None]

    def uiautomator_xml(self):
        nodes = "".join(
            f'<node text="{_escaped(text)}" content-desc="{description}" class="android.view.View" '
            f'package="{self.state["app"]}" focused="{str(self.state["focused"]).lower()}" bounds="{bounds(box)}" />'
            for text, description, box in self.widgets()
        )
        return f"<?xml version='1.0' encoding='UTF-8' standalone='yes' ?><hierarchy rotation=\"0\">{nodes}</hierarchy>"


def bounds(box):
    return "[{},{}][{},{}]".format(*box)


def _within(box, x, y):
    return box[0] <= x < box[2] and box[1] <= y < box[3]


def _escaped(text):
    return "".join(f"&#{ord(each)};" if each in '<>&"\n\t' or ord(each) > 0xFFFF else each for each in text)
