"""A proxy that stores a slow model's replies by request, so that a rerun sends only new ones."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests

RESULT_ID_PATTERN = re.compile(r"(?<=result=)r[a-z2-9]{11}")


class ReplyCache:
    def __init__(self, model_url, directory):
        self.model_url, self.directory = model_url, directory
        self.canned_reply_pattern = None  # A tool reply that matches is not sent to the model.
        directory.mkdir(parents=True, exist_ok=True)

    def fetch_reply(self, request):
        """Return the completion for `request`, whose random result ids are not part of the key."""
        last_message = request["messages"][-1]
        if self.canned_reply_pattern and self.canned_reply_pattern.match(last_message["content"]):
            return {"choices": [{"message": {"content": "Done."}, "finish_reason": "stop"}]}
        text = json.dumps(request | {"stream": False, "stream_options": None})
        result_ids = dict.fromkeys(RESULT_ID_PATTERN.findall(text))
        stable_ids = {old: f"r{index:x>2}kd7mq4tw9" for index, old in enumerate(result_ids, 2)}
        for result_id, stable_id in stable_ids.items():
            text = text.replace(result_id, stable_id)
        path = self.directory / f"{hashlib.sha256(text.encode()).hexdigest()}.json"
        if not path.exists():
            response = requests.post(f"{self.model_url}/chat/completions", json=json.loads(text))
            if not response.ok:
                return response.json()
            path.write_bytes(response.content)
        reply_text = path.read_text(encoding="utf-8")
        for result_id, stable_id in stable_ids.items():
            reply_text = reply_text.replace(stable_id, result_id)
        return json.loads(reply_text)

    @contextmanager
    def run_server(self):
        """Serve the cache as a streaming chat completions API, and yield its base URL."""
        cache = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                reply = cache.fetch_reply(request)
                for choice in reply.get("choices", ()):
                    choice["delta"] = choice.pop("message")
                self.send_response(200)
                self.end_headers()
                self.wfile.write(f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n".encode())

            def log_message(self, *arguments):
                """Log nothing."""

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield f"http://127.0.0.1:{server.server_port}/v1"
            server.shutdown()
