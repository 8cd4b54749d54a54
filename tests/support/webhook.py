"""A fake webhook endpoint that records POST requests."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.posts.append((self.path, body))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.response_body)

    def log_message(self, *arguments):
        pass


@contextmanager
def run_webhook_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        server.posts, server.response_body = [], b"ok"
        server.url = f"http://127.0.0.1:{server.server_port}/hook?token=hunter2"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
