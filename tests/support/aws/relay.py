"""An HTTP relay in front of an S3 server, which fails or delays the requests that a test picks."""

import http.client
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REFUSE = "answer 403, and pass nothing on"
REFUSE_AFTERWARDS = "pass it on, and answer 403"
HANG_UP = "close the connection"
_REFUSAL = b"<Error><Code>AccessDenied</Code><Message>The relay refuses</Message></Error>"


class Relay(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream_port = upstream_port
        self.rule = None
        """Takes a method and a path, may wait, and returns one of the failures above or nothing."""
        self.passed = []
        """The method and path of each request that the server has answered."""


@contextmanager
def running_relay(upstream_port):
    with Relay(upstream_port) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        rule = self.server.rule
        failure = rule and rule(self.command, self.path)
        if failure == HANG_UP:
            self.close_connection = True
            return
        if failure != REFUSE:
            answer = self.pass_on(body)
        if failure:
            answer = 403, {"Content-Length": len(_REFUSAL)}, _REFUSAL
        with suppress(ConnectionError):
            self.answer(*answer)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def pass_on(self, body):
        headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream_port, timeout=60)) as upstream:
            upstream.request(self.command, self.path, body, headers)
            response = upstream.getresponse()
            answer = response.status, dict(response.headers), response.read()
        self.server.passed.append((self.command, self.path))
        return answer

    def answer(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
