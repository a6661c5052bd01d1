"""An OpenAI-compatible server on a loopback port."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(200, {"data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.times.append(time.monotonic())
        self.server.requests.append(request)
        answer = self.server.answer(request)
        if isinstance(answer, tuple):
            self._send(answer[0], {"error": {"message": answer[1]}}, *answer[2:])
        else:
            self.server.answered.append(request)
            self._send(200, answer)

    def _send(self, status, body, headers=()):
        if (given := self.headers["Authorization"]) != f"Bearer {self.server.key}":
            status, body = 401, {"error": f"bad {given}"}
        with suppress(ConnectionError):
            self.send_response(status)
            for header in dict(headers).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def running_chat_server(key, model, answer):
    """`answer(request)` gives a whole body, or (status, error) with any headers."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.key, server.models, server.answer = key, [model], answer
        server.requests, server.answered, server.times = [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
