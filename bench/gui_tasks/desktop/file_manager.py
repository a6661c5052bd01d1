"""The desktop's file manager. The system's Python runs it in an xterm, which reports the mouse.

It lists its labelled boxes, in the window's pixels, in the file that its argument names.
"""

import codecs
import fcntl
import json
import os
import re
import select
import struct
import sys
import termios
import tty
from contextlib import suppress

_INPUT = re.compile(r"\x1b\[<(\d+);(\d+);(\d+)([Mm])|\x1b[\[O][0-9;]*.|.", re.DOTALL)
_TITLE = "97;44;1"
_BUTTON = "97;100"
_CHOSEN = "97;44"
_FIELD = "30;107"
_PLAIN = "0"
_FIRST_ROW = 6
_ROWS = 22


class FileManager:
    """The file manager's state: the chosen file, the open prompt, the search text and the scroll position."""

    def __init__(self) -> None:
        self.chosen = ""
        self.mode = ""
        self.typed = ""
        self.search = ""
        self.top = 0

    def layout(self) -> list[tuple[int, int, str, str]]:
        """Return the row, column, text and style of each label."""
        names = sorted(name for name in os.listdir() if self.search.lower() in name.lower())
        self.chosen = self.chosen if self.chosen in names else ""
        self.top = max(0, min(self.top, len(names) - _ROWS))
        labels = [(0, 0, " Files".ljust(40), _TITLE)]
        if self.mode == "Delete":
            labels += [(2, 1, "Delete it?", _PLAIN), (2, 14, "  Yes  ", _BUTTON), (2, 23, "  No  ", _BUTTON)]
        elif self.mode:
            labels.append((2, 1, f"Name, then Enter: {self.typed[-19:]}_", _PLAIN))
        else:
            labels += [(2, 1, " Rename ", _BUTTON), (2, 11, " Delete ", _BUTTON), (2, 21, " New folder ", _BUTTON)]
        labels.append((4, 1, f" {self.search or 'Search'}".ljust(38), _FIELD))
        for row, name in enumerate(names[self.top : self.top + _ROWS], _FIRST_ROW):
            labels.append((row, 1, f" {name}".ljust(38), _CHOSEN if name == self.chosen else _PLAIN))
        labels.append((_FIRST_ROW + _ROWS + 1, 0, " Preview".ljust(40), _TITLE))
        if os.path.isfile(self.chosen):
            with suppress(OSError), open(self.chosen, errors="replace") as file:
                lines = file.read(2000).splitlines()[:8]
                labels += [(row, 1, line, _PLAIN) for row, line in enumerate(lines, _FIRST_ROW + _ROWS + 3)]
        return labels

    def click(self, row: int, column: int) -> None:
        for top, left, text, _ in self.layout():
            if (
                top == row
                and (row == 2 or _FIRST_ROW <= row < _FIRST_ROW + _ROWS)
                and left <= column < left + len(text)
            ):
                self.press(text.strip(), is_file=row != 2)

    def press(self, label: str, is_file: bool) -> None:
        if is_file:
            self.chosen = label
            self.mode = ""
        elif label in ("Yes", "No") and self.mode == "Delete":
            self.mode = ""
            if label == "Yes":
                remove = os.rmdir if os.path.isdir(self.chosen) else os.remove
                remove(self.chosen)
        elif label == "New folder" or (label in ("Rename", "Delete") and self.chosen):
            self.mode = label
            self.typed = ""

    def key(self, key: str) -> None:
        if key in ("\r", "\x1b"):
            mode = self.mode
            self.mode = ""
            if key == "\r" and mode == "New folder":
                os.mkdir(self.typed)
            elif key == "\r" and mode == "Rename" and not os.path.lexists(self.typed):
                os.rename(self.chosen, self.typed)
        elif self.mode:
            self.typed = edited(self.typed, key)
        else:
            self.search = edited(self.search, key)

    def handle(self, event: re.Match[str]) -> None:
        """Apply a key, a click or a turn of the wheel."""
        if event[4] is None:
            self.key(event[0])
        elif (event[1], event[4]) == ("0", "M"):
            self.click(int(event[3]) - 1, int(event[2]) - 1)
        else:
            self.top += {"64": -1, "65": 1}.get(event[1], 0)


def edited(text: str, key: str) -> str:
    if key in ("\x7f", "\b"):
        return text[:-1]
    return text + key if key.isprintable() else text


def draw(labels: list[tuple[int, int, str, str]], boxes_path: str) -> None:
    rows, columns, width, height = struct.unpack("4H", fcntl.ioctl(1, termios.TIOCGWINSZ, bytes(8)))
    cell_width = width // columns
    cell_height = height // rows
    screen = "\x1b[2J"
    boxes = []
    for row, column, text, style in labels:
        text = "".join(letter if letter.isprintable() else "?" for letter in text)
        end = min(column + len(text), columns)
        screen += f"\x1b[{row + 1};{column + 1}H\x1b[{style}m{text[: end - column]}\x1b[0m"
        boxes.append(
            [text.strip(), [column * cell_width, row * cell_height, end * cell_width, (row + 1) * cell_height]]
        )
    os.write(1, screen.encode())
    with open(f"{boxes_path}.new", "w") as file:
        json.dump(boxes, file)
    os.replace(f"{boxes_path}.new", boxes_path)


def main() -> None:
    tty.setraw(0)
    os.write(1, b"\x1b[?7l\x1b[?25l\x1b[?1000h\x1b[?1006h")
    manager = FileManager()
    shown = None
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    while True:
        labels = manager.layout()
        if labels != shown:
            draw(labels, sys.argv[1])
            shown = labels
        if select.select([0], [], [], 0.1)[0]:
            data = os.read(0, 65536)
            if not data:
                return
            for event in _INPUT.finditer(decoder.decode(data)):
                with suppress(OSError):
                    manager.handle(event)


if __name__ == "__main__":
    main()
