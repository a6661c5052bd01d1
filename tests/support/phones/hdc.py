"""A stand-in for hdc, from its source. Each folder in `STAND_IN_PHONES` is a phone. It always exits with 0."""

import os
import sys

from shell import sandbox


def main(phones, words):
    attached = sorted(name for name in os.listdir(phones) if not os.path.exists(f"{phones}/{name}/unplugged"))
    match words:
        case ["list", "targets"]:
            print("\r\n".join(attached) or "[Empty]")
        case ["-t", target, *_] if target not in attached:
            print("[Fail]Not match target founded, check connect-key please")
        case ["-t", target, "shell", *rest]:
            # The host puts quotes around each word with a space, and the phone takes one outer pair off.
            command = " ".join(f'"{word}"' if " " in word else word for word in rest).strip()
            command = command[1:-1] if command[0] == command[-1] == '"' else command
            os.dup2(1, 2)
            os.spawnvp(os.P_WAIT, "bwrap", [*sandbox(f"{phones}/{target}"), "sh", "-c", command])
        case ["-t", target, "file", "send", local, remote]:
            transfer(local, f"{phones}/{target}{remote}")
        case ["-t", target, "file", "recv", remote, local]:
            transfer(f"{phones}/{target}{remote}", local)
        case _:
            print("Unknown operation command...")


def transfer(source, target):
    try:
        with open(source, "rb") as reader, open(target, "wb") as writer:
            print(f"FileTransfer finish, Size:{writer.write(reader.read())}, File count = 1, time:1ms rate:1.00kB/s")
    except OSError as error:
        print(f"[Fail]Error opening file: {error.strerror}")


if __name__ == "__main__":
    main(os.environ["STAND_IN_PHONES"], sys.argv[1:])
