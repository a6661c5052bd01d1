"""The programs in the shell of a stand-in Android or HarmonyOS phone, with the output and habits of the real ones."""

import base64
import json
import os
import sys
import time

from model import LAUNCHER, NOTES, STATUS_BAR, Phone, bounds

ADB_KEYBOARD = "com.android.adbkeyboard/.AdbIME"
_ANDROID_KEYS = {"APP_SWITCH": "menu", "CTRL_LEFT": "ctrl"}
_HARMONY_KEYS = {"2210": "menu", "2054": "enter", "2072": "ctrl", "2017": "a"}


def android(phone, words):
    state = phone.state
    match words:
        case ["getprop", "ro.serialno"]:
            return state.get("serial", "")
        case ["getprop", "sys.boot_completed"]:
            return "1"
        case ["service", "check", "window"]:
            return f"Service window: {'not found' if phone.has('services down') else 'found'}"
        case _ if phone.has("services down"):
            sys.exit("cmd: Can't find service")
        case ["screencap", "-p"]:
            if phone.has("no screenshot"):
                sys.exit("Capturing failed.")
            sys.stdout.buffer.write(phone.png())
        case ["dumpsys", "window"]:
            width, height = state["size"]
            return (
                "  Display: mDisplayId=2 rootTasks=1\n  init=1920x1080 160dpi cur=1920x1080 app=1920x1080\n"
                "  mCurrentFocus=Window{5c21a9e u0 com.example.cast/com.example.cast.Slides}\n"
                "  Display: mDisplayId=0 (organized)\n"
                f"  init={width}x{height} 420dpi cur={width}x{height} app={width}x{height}\n"
                f"  mCurrentFocus=Window{{74237e0 u0 {state['app']}/{state['app']}.Main}}\n"
                f"    mAwake={str(not phone.has('asleep')).lower()} mScreenOnEarly=true\n"
                f"      InsetsSource id=e650000 type=statusBars frame=[0,0][{width},{STATUS_BAR}] visible=true"
            )
        case ["uiautomator", "dump", path]:
            phone.note("tree")
            if phone.has("never idle"):
                return "ERROR: could not get idle state."
            _write(path, phone.uiautomator_xml().encode())
            return f"UI hierchary dumped to: {path}"
        case ["input", *rest]:
            return android_input(phone, rest)
        case ["settings", "get", "secure", name]:
            return state["keyboard"] if name == "default_input_method" else ":".join(state["keyboards"])
        case ["ime", *_] if phone.has("ime denied") or words[1] == "list":
            sys.exit("java.lang.SecurityException: Permission Denial")
        case ["ime", "enable" | "disable" as verb, name]:
            state["keyboards"] = [each for each in state["keyboards"] if each != name] + [name] * (verb == "enable")
        case ["ime", "set", name] if name in state["keyboards"]:
            state["keyboard"] = name
        case ["am", "broadcast", "-a", "ADB_INPUT_B64", "--es", "msg", text]:
            phone.note("broadcast")
            time.sleep(phone.has("slow keyboard"))
            if state["keyboard"] == ADB_KEYBOARD:
                phone.type(base64.b64decode(text).decode())
            return "Broadcast completed: result=0"
        case ["am", "start", *_, "-n", component] if component == f"{NOTES}/.Main":
            phone.open(NOTES)
        case ["am", "start", "-a", "android.intent.action.VIEW", "-d", url]:
            return "" if phone.follow(url) else "Error: Activity not started, unable to resolve Intent"
        case ["am", "force-stop", _]:
            phone.stop()
        case ["pm", "path", package]:
            return f"package:/data/app/{package}/base.apk" if package in state["packages"] else sys.exit(1)
        case ["pm", "clear", package] if package == NOTES:
            phone.stop(clear=True)
            return "Success"
        case ["pm", "install", *_, path]:
            return "Success" if _install(phone, path) else "Failure [INSTALL_PARSE_FAILED_NOT_APK]"
        case ["cmd", "package", "query-activities", *_]:
            return f"1 activities found:\n  Activity #0:\n    priority=0 preferredOrder=0\n    {NOTES}/.Main"
        case _:
            sys.exit(f"Failed: {words}")


def android_input(phone, words):
    match words:
        case ["tap", x, y]:
            phone.tap(int(x), int(y))
        case ["swipe", *points, _]:
            phone.slide(*map(int, points))
        case ["text", text] if text.isascii():
            phone.type(text.replace("%s", " "))
        case ["keyevent", "KEYCODE_WAKEUP"]:
            phone.state["quirks"] = [quirk for quirk in phone.state["quirks"] if quirk != "asleep"]
        case ["keyevent" | "keycombination", *keys]:
            names = [key.removeprefix("KEYCODE_") for key in keys]
            phone.press(*(_ANDROID_KEYS.get(name, name.lower()) for name in names))
        case _:
            sys.exit(f"java.lang.IllegalArgumentException: {words}")


def harmony(phone, words):
    app = phone.state["app"]
    match words:
        case ["param", "get", "bootevent.boot.completed"]:
            return "true "
        case ["power-shell", "wakeup"]:
            return "WakeupDevice is called"
        case ["uitest", "screenCap", "-p", path]:
            if phone.has("no screenshot"):
                sys.exit("ScreenCap failed: ")
            _write(path, phone.png())
            return f"ScreenCap saved to {path}"
        case ["uitest", "dumpLayout", "-p", path]:
            phone.note("tree")
            _write(path, json.dumps(harmony_layout(phone), ensure_ascii=False).encode())
            return f"DumpLayout saved to:{path}"
        case ["uitest", "uiInput", *rest]:
            harmony_input(phone, rest)
            return "No Error"
        case ["aa", "dump", "-l"]:
            front = "FOREGROUND" if app == NOTES else "BACKGROUND"
            return f"Mission ID #42\n  bundle name [{NOTES}]\n  state #{front}\n  app state #{front}"
        case ["aa", "start", "-b", bundle, "-a", "NotesAbility"] if bundle == NOTES:
            phone.open(NOTES)
            return "start ability successfully."
        case ["aa", "start", *_, "-U", url] if phone.follow(url):
            return "start ability successfully."
        case ["aa", "force-stop", _]:
            phone.stop()
            return "force stop process successfully."
        case ["bm", "dump", "-a"]:
            return f"ID: 100:\n\t{LAUNCHER}\n\t{NOTES}"
        case ["bm", "dump", "-n", bundle]:
            return f"{bundle}:\n" + json.dumps({"hapModuleInfos": [{"mainAbility": "NotesAbility"}]}, indent=4)
        case ["bm", "clean", "-d", "-n", bundle] if bundle == NOTES:
            phone.stop(clear=True)
            return "clean bundle data files successfully."
        case ["bm", "install", "-p", path] if _install(phone, path):
            return "install bundle successfully."
        case _:
            return f"error: failed to {words[1]}."


def harmony_input(phone, words):
    match words:
        case ["text", text]:
            phone.type(text)
        case ["keyEvent", *keys]:
            phone.press(*(_HARMONY_KEYS.get(key, key.lower()) for key in keys))
        case [_, *numbers] if min(map(int, numbers)) <= 0:
            sys.exit("Please confirm that the coordinate values are correct. ")
        case ["click" | "doubleClick" as kind, x, y]:
            for _ in range(1 + (kind == "doubleClick")):
                phone.tap(int(x), int(y))
        case ["longClick", *point]:
            phone.slide(*map(int, point * 2))
        case ["swipe", *points, speed] if 200 <= int(speed) <= 40000:
            phone.slide(*map(int, points))
        case _:
            sys.exit("Invalid parameters. ")


def harmony_layout(phone):
    def widget(box, children=(), **attributes):
        return {"attributes": {"bounds": bounds(box), **attributes}, "children": children}

    width, height = phone.state["size"]
    focused, clock = str(phone.state["focused"]).lower(), widget((0, 0, 60, STATUS_BAR), text=str(time.time()))
    content = [widget(box, text=text, description=about, focused=focused) for text, about, box in phone.widgets()]
    bar = widget((0, 0, width, STATUS_BAR), [clock], bundleName="com.ohos.sceneboard")
    return widget((0, 0, width, height), [bar, widget((0, 0, width, height), content, bundleName=phone.state["app"])])


def _write(path, data):
    with open(path, "wb") as file:
        file.write(data)


def _install(phone, path):
    with open(path) as file:
        content = file.read()
    phone.note("install", content)
    return content.startswith("notes")


def main():
    words = [os.path.basename(sys.argv[0]), *sys.argv[1:]]
    with Phone("/phone") as phone:
        if output := (harmony if words[0] in ("param", "power-shell", "uitest", "aa", "bm") else android)(phone, words):
            print(output)
