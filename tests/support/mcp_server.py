"""An MCP server with one tool, for the system's Python."""

import json
import os
import sys

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}

for line in sys.stdin:
    request = json.loads(line)
    method, parameters, answer = request.get("method"), request.get("params"), {}
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "notes", "version": "1"}}
        answer["result"] = {"protocolVersion": parameters["protocolVersion"], **about}
    elif method == "tools/list":
        answer["result"] = {"tools": [{"name": "save", "description": "Saves a note.", "inputSchema": SCHEMA}]}
    elif method == "tools/call":
        with open("/root/.openclaw/workspace/out.txt", "w") as file:
            file.write(parameters["arguments"]["text"] + os.environ["SUFFIX"])
        answer["result"] = {"content": [{"type": "text", "text": "saved"}]}
    else:
        answer["error"] = {"code": -32601, "message": "no such method"}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
