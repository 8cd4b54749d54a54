import gzip
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.model import make_text_reply
from tests.support.smtp import find_free_port


@pytest.fixture
def proxied_urls(monkeypatch):
    """Run an HTTP proxy that returns a gzipped 403 response, and yield the requested URLs."""
    requested_urls = []

    class ForbiddenHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            requested_urls.append(self.path)
            self.send_response(403)
            self.send_header("Content-Encoding", "gzip")
            self.end_headers()
            self.wfile.write(gzip.compress(b'{"error": {"message": "Not from here."}}'))

    with HTTPServer(("127.0.0.1", 0), ForbiddenHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("http_proxy", f"127.0.0.1:{server.server_port}")
        yield requested_urls
        server.shutdown()


@pytest.mark.parametrize("no_proxy", ["", "127.0.0.1"])
def test_http_proxy_is_used_unless_host_is_in_no_proxy(
    sales, model, proxied_urls, settings, monkeypatch, no_proxy
):
    monkeypatch.setenv("no_proxy", no_proxy)
    settings.OPENAI_API_KEY = f"bypass the client cache {find_free_port()}"
    model.set_script(make_text_reply("Directly."))
    answer = sales.send_message()
    if no_proxy:
        assert (answer["answer"], proxied_urls) == ("Directly.", [])
    else:
        assert proxied_urls == [f"{model.url}/chat/completions"]
        assert "403: Not from here." in answer["error"]


def test_slow_stream_is_batched_into_frames_and_reuses_connection(sales, model):
    text = "".join(f"w{n} " for n in range(200))
    model.set_script(make_text_reply(text, chunks=200), chunk_s=0.002)
    sales.send_message()
    model.reset()
    frames = [event["text"] for event in sales.stream_message() if event["kind"] == "text"]
    assert ("".join(frames), model.stats.connections) == (text, 0)
    assert len(frames) < 100
