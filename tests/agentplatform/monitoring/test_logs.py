import json
import logging
import os
import re
import subprocess

import pytest
from django.contrib.auth.models import User

from agentplatform.accounts.api_keys import create_api_key
from agentplatform.core import tasks
from agentplatform.core.request_id import add_request_id
from agentplatform.core.task_engine import PERIODIC_QUEUE
from tests.agentplatform.test_mcp import McpClient
from tests.conftest import SYSTEM
from tests.support.clients import Client
from tests.support.installation import Installation
from tests.support.model import make_text_reply, make_tool_call_reply
from tests.support.prerequisites import wait_until

logger = logging.getLogger(__name__)
GENERATED_ID_PATTERN = re.compile("[0-9a-f]{32}")


@tasks.task(PERIODIC_QUEUE)
def log_from_job():
    logger.warning("In a job")


@pytest.fixture
def collect_request_ids(add_tool, caplog):
    """Yield a function that returns the request ids logged by a tool, the executor and a job."""

    @add_tool(read_only=True)
    def log_and_crash() -> str:
        """Log, start a job, and crash."""
        logger.warning("In a tool")
        log_from_job.enqueue()
        raise RuntimeError

    def collect_ids():
        def get_records():
            return [
                r for r in caplog.records if r.name in (__name__, "tools_app.execution.executor")
            ]

        wait_until(lambda: len(get_records()) == 3)
        request_ids = {record.request_id for record in get_records()}
        caplog.clear()
        return request_ids

    caplog.handler.addFilter(add_request_id)
    yield collect_ids
    caplog.handler.removeFilter(add_request_id)


def test_request_id_propagates_to_turn_tools_and_jobs(collect_request_ids, sales, model):
    model.set_script(make_tool_call_reply("log_and_crash"), make_text_reply("Sorry."))
    response = sales.post("chat/", json={"message": "Go."})
    assert collect_request_ids() == {response.headers["X-Request-ID"]}


def test_each_websocket_message_and_mcp_call_gets_new_request_id(
    collect_request_ids, example, sales, model
):
    model.set_script(make_tool_call_reply("log_and_crash"), make_text_reply("Sorry."))
    mcp_client = McpClient(
        example.base_url, create_api_key(User.objects.get(username="sales_east"), SYSTEM)
    )
    request_ids = []
    with sales.open_socket() as socket:
        for send_request in [
            socket.send_message,
            lambda: mcp_client.call_tool("log_and_crash"),
        ] * 2:
            send_request()
            request_ids += collect_request_ids()
    assert len(set(request_ids)) == len(request_ids) == 4 and all(
        map(GENERATED_ID_PATTERN.fullmatch, request_ids)
    )


@pytest.mark.parametrize("path", ["/healthz", "/nowhere/", "/mcp", "/static/icon.svg"])
def test_proxy_request_id_is_kept_only_if_well_formed(site, path):
    def get_response_id(provided_id):
        return (
            Client(site.base_url)
            .get(path, headers={"X-Request-ID": provided_id})
            .headers["X-Request-ID"]
        )

    assert get_response_id("edge-1.0123_abc") == "edge-1.0123_abc"
    for provided_id in ["", "short", "x" * 65, 'say "hello" {}', "caféteria"]:
        assert GENERATED_ID_PATTERN.fullmatch(get_response_id(provided_id))


@pytest.mark.full
def test_server_logs_json_without_url_secrets(tmp_path):
    with Installation(tmp_path, AGENTPLATFORM_LOG_REQUESTS="true").run_server("serve") as site:
        response = Client(site.base_url).get("/files/a-signed-token/?key=private")
        log_line = wait_until(lambda: re.search(r"^\{.*\}$", site.log, re.M))[0]
    expected = {"level": "INFO", "route": "/files/<str:token>/", "status": response.status_code}
    expected["request_id"] = response.headers["X-Request-ID"]
    assert expected.items() < json.loads(log_line).items()
    assert not re.search("a-signed-token|private", site.log)


@pytest.mark.full
def test_log_format_is_text_on_terminal_and_json_on_pipe(tmp_path):
    site = Installation(tmp_path)
    script = (
        "import logging\ntry: 1 / 0\nexcept Exception: logging.getLogger('dbos').exception('Oh')"
    )
    record = json.loads(site.run("shell", "-c", script).stderr)
    assert record["message"] == "Oh" and record["exception"].endswith("division by zero")

    master_fd, slave_fd = os.openpty()
    command = [*site.program, "shell", "-c", script]
    subprocess.run(command, env=site.environment, stderr=slave_fd, check=True, timeout=120)
    assert b" ERROR dbos [-] Oh\r\nTraceback" in os.read(master_fd, 1000)
    os.close(master_fd)
    os.close(slave_fd)
