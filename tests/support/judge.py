"""A judge's OpenAI-compatible server on a loopback port."""

import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

JUDGE_KEY = "judge-secret"


def grades(*scores, notes="Fair."):
    named = {f"criterion_{number}": score for number, score in enumerate(scores, 1)}
    return f"I read it.\n```json\n{json.dumps({'notes': notes, 'scores': named})}\n```"


def exhibits(request):
    """By title, as a judge that follows its instructions would tell them apart."""
    system, user = (message["content"] for message in request["messages"][:2])
    mark = re.search(r'"END (\w+)"', system)[1]
    return dict(re.findall(rf"^BEGIN {mark} ([^\n]*)\n(.*?)\nEND {mark}$", user, re.MULTILINE | re.DOTALL))


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(200, {"data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        replies = self.server.replies
        reply = replies.pop(0) if len(replies) > 1 else replies[0]
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, tuple):
            self._send(reply[0], {"error": {"message": reply[1]}})
        else:
            self._send(200, {"choices": [reply if isinstance(reply, dict) else {"message": {"content": reply}}]})

    def _send(self, status, body):
        allowed = self.headers["Authorization"] == f"Bearer {JUDGE_KEY}"
        with suppress(ConnectionError):
            self.send_response(status if allowed else 401)
            self.end_headers()
            self.wfile.write(
                json.dumps(body if allowed else {"error": f"bad {self.headers['Authorization']}"}).encode()
            )

    def log_message(self, *arguments):
        pass


@contextmanager
def running_judge(*replies):
    """Gives `replies` in turn, and repeats the last: text, a whole choice, (status, error), or a function of the
    request that returns one of these."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.replies, server.requests, server.models = list(replies), [], ["wise"]
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
