"""Tests of the /mcp endpoint, with the official SDK as the client."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from io import StringIO

import httpx2
import mcp
import pytest
from django.contrib.auth.models import User
from django.core.management import call_command
from mcp.client.streamable_http import streamable_http_client
from websockets.exceptions import InvalidStatus

from agentplatform.accounts.api_keys import create_api_key
from audit_app.models import AuditEntry
from tests.conftest import SYSTEM
from tests.support.clients import Client
from tools_app.models import Tool

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


class McpClient:
    def __init__(self, base_url, key, mode="auto"):
        self.base_url, self.key, self.mode = base_url, key, mode

    def run(self, action):
        async def run_session():
            headers = {"Authorization": f"Bearer {self.key}"}
            async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http:
                transport = streamable_http_client(f"{self.base_url}/mcp", http_client=http)
                async with mcp.Client(transport, mode=self.mode) as client:
                    return await action(client)

        # Use a new thread: Playwright may have left an event loop running on this one.
        with ThreadPoolExecutor() as pool:
            return pool.submit(asyncio.run, run_session()).result()

    def list_tools(self):
        return {tool.name: tool for tool in self.run(lambda client: client.list_tools()).tools}

    def call_tool(self, tool, /, **arguments):
        return self.run(lambda client: client.call_tool(tool, arguments))


@pytest.fixture
def mcp_key(example):
    return create_api_key(User.objects.get(username="sales_east"), SYSTEM, for_mcp=True)


@pytest.fixture
def mcp_client(example, mcp_key):
    return McpClient(example.base_url, mcp_key)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_client_sees_only_the_users_tools_and_rows(mcp_client, sales, mode):
    mcp_client.mode = mode
    tools = mcp_client.list_tools()
    assert list(tools) == [tool["name"] for tool in sales.get_json("tools/")["results"]]
    assert "my_orders" not in tools
    assert tools["query_records"].annotations.read_only_hint
    assert not tools["send_email"].annotations.read_only_hint
    assert any("monthly_sales" in tool.description for tool in tools.values())

    query = {"source": "sales", "table": "customers"}
    response = mcp_client.call_tool("query_records", **query)
    result = response.structured_content["result"]
    assert result["rows"] == sales.get_tool_result("query_records", **query)["rows"] != []
    assert response.content[0].text.startswith(f"result={result['id']}")


def test_denied_invalid_and_timed_out_calls_are_audited(mcp_client, add_tool):
    @add_tool(read_only=True, time_limit=0.1)
    async def time_out() -> None:
        """Take a while."""
        await asyncio.sleep(30)

    responses = [mcp_client.call_tool("my_orders"), mcp_client.call_tool("calculate")]
    responses += [mcp_client.call_tool("time_out"), mcp_client.call_tool("no_such_tool")]
    assert all(response.is_error for response in responses)
    codes = [response.structured_content["error_code"] for response in responses]
    assert codes == ["denied", "invalid_arguments", "timeout", "unknown_tool"]
    entries = AuditEntry.objects.filter(entry_point="mcp", actor="sales_east").order_by("id")
    assert [entry.outcome for entry in entries] == ["denied", "invalid", "failed", "invalid"]
    Tool.objects.filter(name="time_out").update(enabled=False)
    assert "time_out" not in mcp_client.list_tools()


def test_write_needs_approval_and_mcp_key_cannot_approve(example, mcp_client, mcp_key, add_tool):
    orders = []

    @add_tool()
    def order(units: int) -> None:
        """Order pumps."""
        orders.append(units)

    response = mcp_client.call_tool("order", units=2)
    assert "must approve this under Approvals on the chat page" in response.content[0].text
    call, key_client = response.structured_content, Client(example.base_url, mcp_key)
    for client in (key_client, Client(example.base_url, mcp_key.removeprefix("mcp_"))):
        assert client.post(f"calls/{call['id']}/approve/").status_code == 401
    assert "only on /mcp" in key_client.post("chat/", json={"message": "Approve it"}).text
    with pytest.raises(InvalidStatus), key_client.open_socket():
        pass
    assert (call["status"], orders) == ("waiting_approval", [])

    session_client = example.create_session_client("sales_east")
    (waiting_call,) = session_client.get_json("approvals/")["results"]
    assert (session_client.approve_call(waiting_call)["status"], orders) == ("ok", [2])


def test_file_result_is_returned_as_a_link(example, mcp_client, settings):
    settings.LOCAL_URL = example.base_url
    query_call = mcp_client.call_tool(
        "query_records", source="sales", table="regions"
    ).structured_content
    response = mcp_client.call_tool(
        "export_result", result=query_call["result"]["id"], format="csv"
    )
    link = response.structured_content["link"]
    assert link in response.content[0].text
    assert "East China" in Client(example.base_url).get(link.removeprefix(example.base_url)).text


def test_api_key_command_creates_rest_and_mcp_keys_valid_for_mcp(example):
    for options, rest_status in (([], 200), (["--mcp"], 401)):
        call_command("api_key", "finance", *options, stdout=(output := StringIO()))
        key = output.getvalue().strip()
        assert "send_overdue_statements" in McpClient(example.base_url, key).list_tools()
        assert Client(example.base_url, key).get("tools/").status_code == rest_status


def test_invalid_key_origin_host_or_body_is_rejected(example, mcp_key, admin):
    def get_status_code(client, body=PING, **headers):
        accept = {"Accept": "application/json, text/event-stream"}
        return client.post("/mcp", json=body, headers=accept | headers).status_code

    key_client = Client(example.base_url, mcp_key)
    assert get_status_code(key_client) == 200
    assert get_status_code(key_client, Origin="https://other.example") == 403
    assert get_status_code(key_client, Host="other.example") == 403
    assert get_status_code(key_client, ["no", "message"]) == 400
    assert get_status_code(key_client, "x" * 3_000_000) == 413
    assert get_status_code(admin) == get_status_code(Client(example.base_url, "wrong")) == 401
    User.objects.get(username="sales_east").api_keys.all().delete()
    assert get_status_code(key_client) == 401
