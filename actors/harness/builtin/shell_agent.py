"""A minimal agent: it runs the fenced command in each reply, and sends back what that printed.

It runs in the sandbox on the system's Python, with the task on standard input, and knows nothing of Clawtree.
"""

from __future__ import annotations

import http.client
import json
import os
import re
import select
import signal
import subprocess
import sys
import time
from collections import namedtuple
from urllib.parse import urlsplit

Profile = namedtuple("Profile", "system command_timeout_s output_bytes ends_on_silence")
_FORMAT = "You work in a Linux shell. Reply with one bash command in a fenced block, like this:\n```bash\nls -l\n```"
_LOOP = (
    "You will see its output, and can then send the next one. Each command starts anew in the task's folder. "
    "When the task is done, reply with a short summary and no fenced block."
)
PROFILES = {
    "brief": Profile(_FORMAT, command_timeout_s=10, output_bytes=300, ends_on_silence=True),
    "small": Profile(f"{_FORMAT}\n{_LOOP}", command_timeout_s=120, output_bytes=2_000, ends_on_silence=False),
    "full": Profile(f"{_FORMAT}\n{_LOOP}", command_timeout_s=120, output_bytes=16_000, ends_on_silence=False),
}
FENCE = re.compile(r"```(?:bash|sh|shell)?[ \t]*\n(.*?)```", re.DOTALL)


def run(command: str, profile: Profile) -> str:
    """Return the start of the output, and a note of anything that went wrong."""
    try:
        process = subprocess.Popen(
            ["bash", "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        return f"(the command could not start: {error})"
    assert process.stdout is not None
    output = b""
    notes = []
    deadline = time.monotonic() + profile.command_timeout_s
    with process.stdout as pipe:
        while time.monotonic() < deadline:
            ended = process.poll() is not None  # A background job may hold the pipe open for ever.
            if select.select([pipe], [], [], 0 if ended else 0.1)[0]:
                data = pipe.read(1 << 16)
                output = (output + data)[: profile.output_bytes + 1]
                if not data:
                    break
            elif ended:
                break
    if len(output) > profile.output_bytes:
        notes.append("(output cut)")
    try:
        if process.wait(max(deadline - time.monotonic(), 0)):
            notes.append(f"(exit code {process.returncode})")
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        notes.append(f"(stopped after {profile.command_timeout_s} s)")
    return "\n".join([output[: profile.output_bytes].decode(errors="replace").strip(), *notes]).strip()


def main() -> None:
    model = sys.argv[1]
    profile = PROFILES[sys.argv[2]]
    url = urlsplit(os.environ.pop("OPENAI_BASE_URL"))
    key = os.environ.pop("OPENAI_API_KEY")
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    connection = http.client.HTTPConnection(url.netloc)
    task = sys.stdin.buffer.read().decode()
    messages = [{"role": "system", "content": profile.system}, {"role": "user", "content": task}]
    while True:
        connection.request(
            "POST", f"{url.path}/chat/completions", json.dumps({"model": model, "messages": messages}), headers
        )
        response = connection.getresponse()
        body = json.load(response)
        if response.status != 200:
            sys.exit(body["error"]["message"])
        reply = body["choices"][0]["message"]["content"] or ""
        block = FENCE.search(reply)
        if not block:
            return
        output = run(block[1], profile)
        if not output and profile.ends_on_silence:
            return
        messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": output or "(no output)"}]


if __name__ == "__main__":
    main()
