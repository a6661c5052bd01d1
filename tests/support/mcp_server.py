"""An MCP server with one tool, for the system's Python. Given a port, it speaks HTTP, and shows its note at /note."""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


def answer_to(request, note, suffix):
    method = request.get("method")
    parameters = request.get("params")
    answer = {}
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "notes", "version": "1"}}
        answer["result"] = {"protocolVersion": parameters["protocolVersion"], **about}
    elif method == "tools/list":
        answer["result"] = {"tools": [{"name": "save", "description": "Saves a note.", "inputSchema": SCHEMA}]}
    elif method == "tools/call":
        Path(note).write_text(parameters["arguments"]["text"] + suffix)
        answer["result"] = {"content": [{"type": "text", "text": "saved"}]}
    else:
        answer["error"] = {"code": -32601, "message": "no such method"}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}) if "id" in request else ""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/note":
            self.reply(200, Path("note").read_text() if os.path.exists("note") else "")
        else:
            self.reply(405, "")

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = answer_to(request, "note", f" {self.headers['X-Suffix']}")
        self.reply(200 if answer else 202, answer)

    def reply(self, status, text):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())


if sys.argv[1:]:
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
for line in sys.stdin:
    if answer := answer_to(json.loads(line), "/root/.openclaw/workspace/out.txt", os.environ["SUFFIX"]):
        print(answer, flush=True)
