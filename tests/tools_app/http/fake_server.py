"""A fake HTTP API on a local port, which records the requests that it receives."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class FakeResponse:
    body: object = None
    status: int = 200
    headers: dict = field(default_factory=dict)


DISCONNECT = FakeResponse()


class FakeApiHandler(BaseHTTPRequestHandler):
    def handle_request(self):
        self.route, self.query = (
            urlsplit(self.path).path,
            dict(parse_qsl(urlsplit(self.path).query)),
        )
        self.text = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.json = (
            json.loads(self.text) if "json" in self.headers.get("Content-Type", "") else None
        )
        self.server.requests.append(self)
        response = self.server.routes.get(f"{self.command} {self.route}", FakeResponse({}, 404))
        response = response(self) if callable(response) else response
        if response is DISCONNECT:
            return
        response = response if isinstance(response, FakeResponse) else FakeResponse(response)
        content = (
            response.body
            if isinstance(response.body, bytes)
            else json.dumps(response.body).encode()
        )
        with suppress(ConnectionError):
            self.send_response(response.status)
            for name, value in response.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_request

    def log_message(self, *args):
        pass


@contextmanager
def run_fake_server():
    """Yield a running server, which appends each request to its `requests` list.

    Its `routes` maps "GET /path" to a body, a `FakeResponse`, or a function of the request.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), FakeApiHandler) as server:
        server.routes, server.requests = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def make_response_sequence(*responses):
    remaining = list(responses)
    return lambda request: remaining.pop(0)
