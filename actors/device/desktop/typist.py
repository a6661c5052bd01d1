"""Types text on an X display. The system's Python runs it in a sandbox, with the text as its input.

xdotool gives a key to a character that the keyboard lacks only for a moment, so a busy program reads the wrong one.
This gives each such character a media key for good.
"""

import ctypes
import subprocess
import sys
import time

SPARE_KEYS = range(140, 200)


def bind(letters: list[str]) -> None:
    """Map each of these characters to one of the spare keys."""
    x11 = ctypes.CDLL("libX11.so.6")
    x11.XOpenDisplay.restype = ctypes.c_void_p
    display = ctypes.c_void_p(x11.XOpenDisplay(None))
    if not display:
        sys.exit("the display cannot be opened")
    symbols = [code if code < 256 else 0x1000000 + code for code in map(ord, letters) for _ in range(2)]
    x11.XChangeKeyboardMapping(display, SPARE_KEYS[0], 2, (ctypes.c_ulong * len(symbols))(*symbols), len(letters))
    x11.XCloseDisplay(display)


def keystrokes(text: str, letters: list[str]) -> None:
    """Type a text, whose characters beyond ASCII are listed in `letters`."""
    names = {"\n": "Return", "\t": "Tab"} | {letter: str(key) for letter, key in zip(letters, SPARE_KEYS)}  # noqa: B905
    if letters:
        bind(letters)
    keys = [names.get(letter, hex(ord(letter))) for letter in text]
    subprocess.run(["xdotool", "key", "--delay", "2", *keys], check=True)


def main() -> None:
    letters: list[str] = []
    text = ""
    for letter in sys.stdin.buffer.read().decode():
        if letter not in "\n\t" and (letter < " " or "\x7f" <= letter < "\xa0"):
            continue
        if not letter.isascii() and letter not in letters:
            if len(letters) == len(SPARE_KEYS):
                keystrokes(text, letters)
                time.sleep(1)
                text = ""
                letters = []
            letters.append(letter)
        text += letter
    if text:
        keystrokes(text, letters)


if __name__ == "__main__":
    main()
