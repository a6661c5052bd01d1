"""A harness with one tool."""

import json
import os
import subprocess
import sys
from urllib.request import Request, urlopen

TOOL = {"name": "bash", "description": "Run.", "parameters": {"properties": {"command": {"type": "string"}}}}
HEADERS = {"Authorization": f"Bearer {os.environ['KEY']}", "Content-Type": "application/json"}

messages = [{"role": "system", "content": "Use the tool."}, {"role": "user", "content": sys.argv[1]}]
while True:
    body = json.dumps({"model": "any", "messages": messages, "tools": [{"type": "function", "function": TOOL}]})
    with urlopen(Request(f"{os.environ['URL']}/v1/chat/completions", body.encode(), HEADERS)) as response:
        reply = json.load(response)["choices"][0]["message"]
    if not reply.get("tool_calls"):
        break
    (call,) = reply["tool_calls"]
    command = json.loads(call["function"]["arguments"])["command"]
    output = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": output}]
