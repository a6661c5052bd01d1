"""The commands that type on Android. `input text` knows only ASCII, so ADB Keyboard types wherever it is installed."""

import base64
import re
import shlex

KEYBOARD = "com.android.adbkeyboard"
NO_KEYBOARD = 97
PAUSE_S = 1
"""The wait for the keyboard to reach the focused field."""
MAX_COMMANDS = 20
"""The most `input` commands in one action. Each can take a second to start, and the action has a deadline."""

# `ime list` is denied on some phones, so the package is looked for. The phone itself restores its owner's keyboard,
# so that happens even if the connection is lost or Clawtree is killed.
_THROUGH_KEYBOARD = f"""
pm path {KEYBOARD} >/dev/null || exit {NO_KEYBOARD}
ours={KEYBOARD}/.AdbIME
current() {{ settings get secure default_input_method; }}
usual=$(current) || exit
enabled=$(settings get secure enabled_input_methods)
restore() {{
  case "$enabled" in *"$ours"*) ;; *) ime disable $ours >/dev/null 2>&1 ;; esac
  [ "$(current)" = "$usual" ] || case "$usual" in */*) ime set "$usual" ;; *) ime reset ;; esac >/dev/null || exit 1
}}
if [ "$usual" != $ours ]; then
  trap '' HUP PIPE
  trap restore EXIT
  {{ ime enable $ours; ime set $ours; }} >/dev/null 2>&1
  [ "$(current)" = $ours ] || exit {NO_KEYBOARD}
  sleep "$pause"
fi
am broadcast -a ADB_INPUT_B64 --es msg "$text" >/dev/null
"""


def through_keyboard(text: str) -> str:
    """Return the script that types through ADB Keyboard. It exits with `NO_KEYBOARD` if that is unavailable."""
    return f"text={base64.b64encode(text.encode()).decode()} pause={PAUSE_S}{_THROUGH_KEYBOARD}"


def as_key_presses(text: str) -> str | None:
    """Return the `input` commands that type a text, or `None` if it is not ASCII or has too many lines."""
    if not re.fullmatch(r"[ -~\n\t]*", text):
        return None
    keys = {"\n": "input keyevent KEYCODE_ENTER", "\t": "input keyevent KEYCODE_TAB"}
    # `input text` reads `%s` as a space.
    pieces = list(filter(None, re.split(r"([\n\t])|(?<=%)(?=s)", text)))
    if len(pieces) > MAX_COMMANDS:
        return None
    return " && ".join(keys.get(piece) or f"input text {shlex.quote(piece.replace(' ', '%s'))}" for piece in pieces)
