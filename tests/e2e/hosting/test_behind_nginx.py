"""Two servers with no shared directory, behind nginx, on PostgreSQL, Redis and S3."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from requests.adapters import HTTPAdapter
from websockets.exceptions import InvalidStatus

from tests.e2e.mail_merge_setup import create_recipients, make_email_address, prepare_merge
from tests.e2e.reference_scenario import assert_thank_you_emails_sent, get_top_customers
from tests.support.clients import Client, extract_text, extract_tool_calls
from tests.support.installation import Installation
from tests.support.model import (
    FINAL_ANSWER,
    REFERENCE_PROMPT,
    REFERENCE_SCRIPT,
    make_text_reply,
    make_tool_call_reply,
)
from tests.support.prerequisites import wait_until
from tests.support.servers import Nginx
from tests.support.smtp import MailServer, find_free_port

pytestmark = pytest.mark.full

LONG_REPLY = "".join(f"word{n} " for n in range(100))
EMAIL_COUNT = 300
PROBE_APP_SOURCE = '''
import time
from pathlib import Path
from django.contrib.auth.signals import user_login_failed
from tools_app.kit import tool

@tool(read_only=True)
def slow_tool() -> str:
    """Return when the test says so."""
    Path("entered").touch()
    while not Path("../unblock").exists():
        time.sleep(0.02)
    return "Lingered."

def record_client(request, **kwargs):
    Path("../client").write_text(f"{request.META['REMOTE_ADDR']} {request.scheme}")

user_login_failed.connect(record_client)
'''
SETUP_SCRIPT = """
from django.core.management import call_command
Tool.objects.filter(name="slow_tool").update(time_limit=120)
for name in ("admin", "finance", "manager", "sales_east"):
    print(name, end=" ")
    call_command("api_key", name)
"""


class Cluster:
    def __init__(self, directory, nginx, smtp, environment):
        self.directory, self.nginx, self.smtp = directory, nginx, smtp
        self.one, self.two = self.servers = [
            Installation(directory / name, **environment) for name in ("one", "two")
        ]
        self.ports = dict(zip(self.servers, nginx.upstream_ports, strict=True))

    def start(self, servers, *options):
        for server in servers:
            server.start("serve", self.ports[server], *options)
        for server in servers:
            server.wait_until_serving()

    def create_client(self, username=None):
        client = Client(self.nginx.url, self.api_keys.get(username))
        client.verify, client.headers["Origin"] = str(self.nginx.ca_path), self.nginx.url
        return client

    def create_direct_client(self, server, username=None):
        client = self.create_client(username)
        client.base_url = f"http://127.0.0.1:{self.ports[server]}"
        return client

    def get_upstream_server(self, response):
        port = int(response.headers["X-Served-By"].rpartition(":")[2])
        return self.servers[self.nginx.upstream_ports.index(port)]

    def route_next_request(self, server):
        """Advance nginx's round robin so that server receives the next request.

        nginx alternates only after it has found both servers to be up.
        """
        client = self.create_client()

        def get_next_two_servers():
            return [self.get_upstream_server(client.get("/healthz")) for _ in range(2)]

        assert wait_until(lambda: len(set(get_next_two_servers())) == 2, 60)
        if self.get_upstream_server(client.get("/healthz")) is server:
            client.get("/healthz")

    def open_socket(self, server, client, stack):
        self.route_next_request(server)
        socket = stack.enter_context(client.open_socket())
        assert self.get_upstream_server(socket.connection.response) is server
        return socket

    def start_merge(self):
        call = prepare_merge(self.create_client("finance"))
        self.create_direct_client(self.one, "manager").approve_call(call)
        wait_until(lambda: len(self.smtp.received) > 20, 60)
        return call

    def assert_delivered_once(self, call, max_unknown=0):
        progress = self.create_client("finance").wait_for_delivery(call)
        expected = {make_email_address(n) for n in range(EMAIL_COUNT)} - self.rejected_addresses
        received, unknown_count = Counter(self.smtp.recipients), progress.get("unknown", 0)
        assert set(received.values()) == {1} and received.keys() <= expected
        assert len(expected) - len(received) <= unknown_count <= max_unknown
        assert progress["sent"] >= len(expected) - unknown_count


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory, create_shared_environment, redis, model_server):
    directory = tmp_path_factory.mktemp("cluster")
    (directory / "probe").mkdir()
    (directory / "probe/__init__.py").touch()
    (directory / "probe/tools.py").write_text(PROBE_APP_SOURCE)
    with (
        Nginx([find_free_port(), find_free_port()]) as nginx,
        MailServer() as smtp,
        ExitStack() as stack,
    ):
        environment = create_shared_environment() | {
            "REDIS_URL": redis.url,
            "EMAIL_URL": smtp.url,
            "AGENTPLATFORM_URL": nginx.url,
            "AGENTPLATFORM_PROXIES": "127.0.0.1",
            "AGENTPLATFORM_APPS": "probe",
            "PYTHONPATH": str(directory),
            "OPENAI_BASE_URL": model_server.url,
            "OPENAI_MODEL": "scripted",
        }
        cluster = Cluster(directory, nginx, smtp, environment)
        for server in cluster.servers:
            stack.callback(lambda server=server: (server.process.kill(), server.process.wait()))
        # Start both servers concurrently on an empty database: only one may run the migrations.
        cluster.one.start("demo", cluster.ports[cluster.one])
        cluster.start([cluster.two])
        cluster.one.wait_until_serving()
        cluster.passwords = cluster.one.passwords
        cluster.rejected_addresses = create_recipients(cluster.one, smtp, EMAIL_COUNT)
        output = cluster.one.run("shell", "-v0", "-c", SETUP_SCRIPT).stdout
        cluster.api_keys = dict(map(str.split, output.splitlines()))
        yield cluster


@pytest.fixture
def cluster(shared_cluster, model, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(shared_cluster.nginx.ca_path))
    shared_cluster.start(
        [server for server in shared_cluster.servers if server.process.poll() is not None]
    )
    shared_cluster.smtp.received.clear()
    for marker_name in ("unblock", "one/entered"):
        (shared_cluster.directory / marker_name).unlink(missing_ok=True)
    return shared_cluster


@pytest.fixture
def exit_stack():
    with ExitStack() as stack:
        yield stack


def test_chat_on_one_server_and_watch_and_approve_on_the_other(cluster, model, exit_stack):
    client = cluster.create_client().authenticate("sales_east", cluster.passwords["sales_east"])
    requester = cluster.open_socket(cluster.one, client, exit_stack)
    watcher = cluster.open_socket(cluster.two, client, exit_stack)
    model.set_script(*REFERENCE_SCRIPT)
    events = requester.send_message(REFERENCE_PROMPT)
    watcher.send("watch", conversation=events[0]["conversation"])
    assert watcher.receive_event()["turns"][0]["status"] == "waiting_approval"

    email_call = extract_tool_calls(events)[-1]
    cluster.route_next_request(cluster.two)
    assert (
        cluster.get_upstream_server(client.post(f"calls/{email_call['id']}/approve/"))
        is cluster.two
    )
    assert (
        extract_text(requester.receive_until_paused())
        == extract_text(watcher.receive_until_paused())
        == FINAL_ANSWER
    )
    assert client.wait_for_delivery(email_call) == {"sent": 3}
    expected = get_top_customers(cluster.one.directory / "data/example_sales.sqlite3")[:3]
    cluster.smtp.received.sort(key=lambda message: [[e] for _, e in expected].index(message[0]))
    assert_thank_you_emails_sent(cluster.smtp, expected)
    assert "Traceback" not in cluster.one.log + cluster.two.log


def test_file_uploaded_to_one_server_is_readable_on_the_other(cluster):
    # Exceeds nginx's default request body limit of 1 MB.
    sales, content = cluster.create_client("sales_east"), "Terms of sale. " * 100_000
    cluster.route_next_request(cluster.one)
    file = sales.post("files/", files={"file": ("terms.txt", content)}).json()
    response = sales.post("tools/read_file/call/", json={"file": file["id"]})
    assert (
        cluster.get_upstream_server(response) is cluster.two and "Terms of sale." in response.text
    )
    assert not list(cluster.directory.glob("*/data/files"))


def test_forwarded_headers_are_trusted_only_from_the_proxy(cluster):
    def get_reported_client(client):
        adapter = HTTPAdapter()
        adapter.init_poolmanager(1, 1, source_address=("127.0.0.2", 0))
        client.mount(client.base_url, adapter)
        client.headers.update({"X-Forwarded-For": "192.0.2.7", "X-Forwarded-Proto": "https"})
        client.headers["Cookie"] = f"csrftoken={'a' * 32}"
        form = {"username": "nobody", "password": "wrong", "csrfmiddlewaretoken": "a" * 32}
        client.post("/accounts/login/", data=form)
        return (cluster.directory / "client").read_text()

    assert get_reported_client(cluster.create_client()) == "127.0.0.2 https"
    assert get_reported_client(cluster.create_direct_client(cluster.one)) == "127.0.0.2 http"


def test_watchers_receive_events_after_redis_restarts(cluster, model, redis, exit_stack):
    sales = cluster.create_client("sales_east")
    requester = cluster.open_socket(cluster.one, sales, exit_stack)
    early_watcher, late_watcher = (
        cluster.open_socket(cluster.two, sales, exit_stack) for _ in range(2)
    )
    model.set_script(make_text_reply("Hello."))
    conversation_before = requester.send_message()[0]["conversation"]
    early_watcher.send("watch", conversation=conversation_before)
    early_watcher.receive_event()

    redis.stop()
    conversation_during = requester.send_message()[0]["conversation"]
    late_watcher.send("watch", conversation=conversation_during)
    assert late_watcher.receive_event()["turns"][0]["answer"] == "Hello."
    redis.start()

    model.set_script(make_text_reply(LONG_REPLY, chunks=100), chunk_s=0.01)
    for watcher, conversation in [
        (early_watcher, conversation_before),
        (late_watcher, conversation_during),
    ]:

        def has_received_reply(watcher=watcher, conversation=conversation):
            assert extract_text(requester.send_message(conversation=conversation)) == LONG_REPLY
            events = []
            with pytest.raises(TimeoutError):
                while True:
                    events.append(json.loads(watcher.connection.recv(0.5)))
            return extract_text(events) == LONG_REPLY

        wait_until(has_received_reply, 60)


def test_merge_and_turn_survive_a_postgresql_crash(cluster, model, postgres, exit_stack):
    sales, admin = cluster.create_client("sales_east"), cluster.create_client("admin")
    # Fill the connection pools with connections that the crash will invalidate.
    with ThreadPoolExecutor(32) as executor:
        list(executor.map(lambda _: cluster.create_client("admin").get_json("tools/"), range(96)))
    model.set_script(make_tool_call_reply("slow_tool"), make_text_reply("Done."))
    socket = cluster.open_socket(cluster.one, admin, exit_stack)
    socket.send("ask", message="Take your time.", assistant="back_office")
    wait_until((cluster.directory / "one/entered").exists, 60)
    call = cluster.start_merge()

    postgres.stop()
    assert len(cluster.smtp.received) < EMAIL_COUNT - len(cluster.rejected_addresses)
    (cluster.directory / "unblock").touch()
    time.sleep(3)
    postgres.start()

    assert [sales.get("approvals/").status_code for _ in range(4)] == [200] * 4
    assert extract_text(socket.receive_until_paused()) == "Done."
    # An email's status is unknown only if the crash occurred between the query that claimed it and
    # that query's response.
    cluster.assert_delivered_once(call, max_unknown=2)


def test_emails_stay_queued_while_file_storage_is_down(cluster, minio):
    sales = cluster.create_client("sales_east")
    call = sales.call_tool(
        "send_email", template="thank_you", to=["k@example.com"], data={"name": "K"}
    )
    minio.stop()
    try:
        assert sales.post(f"calls/{call['id']}/approve/").ok
        wait_until(lambda: "EndpointConnectionError" in cluster.one.log + cluster.two.log, 60)
    finally:
        minio.start()
    assert sales.wait_for_delivery(call) == {"sent": 1}


def test_other_server_finishes_merge_after_sigkill(cluster):
    call = cluster.start_merge()
    cluster.one.process.kill()
    cluster.one.process.wait()
    assert len(cluster.smtp.received) < EMAIL_COUNT - len(cluster.rejected_addresses)
    cluster.assert_delivered_once(call, max_unknown=1)


def test_sigterm_drains_requests_and_nginx_fails_over(cluster, model, exit_stack):
    admin = cluster.create_client("admin")
    direct_client = cluster.create_direct_client(cluster.one, "admin")
    idle_socket = cluster.open_socket(cluster.one, admin, exit_stack)
    model.set_script(make_tool_call_reply("slow_tool"), make_text_reply("Done."))
    exit_stack.callback((cluster.directory / "unblock").touch)
    future = ThreadPoolExecutor().submit(
        cluster.create_direct_client(cluster.one, "admin").send_message, assistant="back_office"
    )
    wait_until((cluster.directory / "one/entered").exists, 60)
    call = cluster.start_merge()

    cluster.one.process.terminate()
    wait_until(lambda: direct_client.get("/healthz").json()["status"] == "draining")
    rejected = direct_client.post("chat/", json={"message": "One more."})
    assert rejected.status_code == direct_client.get("/healthz").status_code == 503
    assert [event["kind"] for event in idle_socket.send_message()] == ["error"]
    with pytest.raises(InvalidStatus), direct_client.open_socket():
        pass
    responses = [admin.post("tools/calculate/call/", json={"expression": "6*7"}) for _ in range(6)]
    assert {
        (cluster.get_upstream_server(response), response.json()["result"]) for response in responses
    } == {(cluster.two, "42")}

    (cluster.directory / "unblock").touch()
    assert future.result()["answer"] == "Done."
    assert cluster.one.process.wait(60) == 0
    assert "Traceback" not in cluster.one.log
    cluster.assert_delivered_once(call)


def test_drain_timeout_interrupts_a_running_turn(shared_cluster, model):
    server = shared_cluster.one
    server.process.kill()
    server.process.wait()
    for marker_name in ("unblock", "one/entered"):
        (shared_cluster.directory / marker_name).unlink(missing_ok=True)
    shared_cluster.start([server], "--drain-seconds=1")
    model.set_script(make_tool_call_reply("slow_tool"))
    with shared_cluster.create_direct_client(server, "admin").open_socket() as socket:
        socket.send("ask", message="Take your time.", assistant="back_office")
        wait_until((shared_cluster.directory / "one/entered").exists, 60)
        server.process.terminate()
        assert socket.receive_until_paused()[-1]["status"] == "interrupted"
    assert server.process.wait(60) == 1 and "Drain timed out" in server.log
