"""HTTP and websocket clients for a running site."""

import json
import re
import ssl
from contextlib import contextmanager

import requests
from websockets.sync.client import connect

from tests.support.prerequisites import wait_until

TIMEOUT_SECONDS = 60


class Client(requests.Session):
    """A session that resolves URLs against `base_url` and uses an API key or a login cookie."""

    def __init__(self, base_url, key=None):
        super().__init__()
        self.base_url, self.trust_env = base_url, False
        if key:
            self.headers["Authorization"] = f"Bearer {key}"

    def request(self, method, url, **options):
        url = url if url.startswith("/") else f"/api/v1/{url}"
        self.headers["X-CSRFToken"] = self.cookies.get("csrftoken", "")
        return super().request(
            method, self.base_url + url, **{"timeout": TIMEOUT_SECONDS} | options
        )

    def authenticate(self, username, password):
        self.get("/accounts/login/")
        self.post("/accounts/login/", data={"username": username, "password": password})
        assert "sessionid" in self.cookies
        return self

    def get_json(self, url):
        response = self.get(url)
        assert response.status_code == 200, response.text
        return response.json()

    def send_json(self, url, body=None):
        response = self.post(url, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def call_tool(self, tool, /, **arguments):
        return self.send_json(f"tools/{tool}/call/", arguments)

    def get_tool_result(self, tool, /, **arguments):
        call = self.call_tool(tool, **arguments)
        assert call["status"] == "ok", call["error"]
        return call["result"]

    def approve_call(self, call):
        return self.send_json(f"calls/{call['id']}/approve/")

    def wait_for_delivery(self, call, timeout_seconds=TIMEOUT_SECONDS):
        """Wait until none of the call's emails is queued, and return their counts by status."""

        def get_card():
            return self.get_json(f"calls/{call['id']}/")["card"]

        wait_until(lambda: not get_card()["in_progress"], timeout_seconds)
        return get_card()["progress"]

    def send_message(self, message="Please.", **options):
        return self.send_json("chat/", {"message": message, **options})

    def stream_message(self, message="Please.", **options):
        response = self.post("chat/", json={"message": message, "stream": True, **options})
        assert response.headers["Content-Type"] == "text/event-stream"
        return [json.loads(data) for data in re.findall(rb"^data: (.*)$", response.content, re.M)]

    def get_last_turn(self, conversation_id):
        return self.get_json(f"conversations/{conversation_id}/")["turns"][-1]

    def wait_for_turn_end(self, conversation_id):
        wait_until(
            lambda: (
                self.get_last_turn(conversation_id)["status"]
                in ("done", "failed", "stopped", "interrupted")
            )
        )
        return self.get_last_turn(conversation_id)

    @contextmanager
    def open_socket(self, **headers):
        auth_headers = {
            "Origin": self.base_url,
            "Cookie": f"sessionid={self.cookies.get('sessionid')}",
        }
        if "Authorization" in self.headers:
            auth_headers = {"Authorization": self.headers["Authorization"]}
        url = self.base_url.replace("http", "ws") + "/ws/chat/"
        request_headers = {name: value for name, value in (auth_headers | headers).items() if value}
        tls = ssl.create_default_context() if url.startswith("wss") else None
        if tls:  # With TLS 1.3, this client's reader and writer threads can hang the handshake.
            tls.maximum_version = ssl.TLSVersion.TLSv1_2
        options = {
            "additional_headers": request_headers,
            "ssl": tls,
            "proxy": None,
            "max_size": None,
        }
        with connect(url, **options) as connection:
            yield ChatSocket(connection)


class ChatSocket:
    def __init__(self, connection):
        self.connection = connection

    def send(self, kind, **fields):
        self.connection.send(json.dumps({"kind": kind, **fields}))

    def receive_event(self):
        return json.loads(self.connection.recv(TIMEOUT_SECONDS))

    def receive_until(self, predicate):
        events = [self.receive_event()]
        while not predicate(events[-1]):
            events.append(self.receive_event())
        return events

    def receive_until_paused(self):
        return self.receive_until(
            lambda e: e["kind"] == "error" or e.get("status", "running") != "running"
        )

    def send_message(self, message="Please.", **options):
        self.send("ask", message=message, **options)
        return self.receive_until_paused()


def extract_text(events):
    text = ""
    for event in events:
        if event["kind"] == "text":
            text = text * event["append"] + event["text"]
    return text


def extract_tool_calls(events):
    return list({e["call"]["id"]: e["call"] for e in events if e["kind"] == "call"}.values())
