import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import pytest
from django.contrib.auth.models import Group, User
from django.utils import timezone
from pydantic import BaseModel

from audit_app import recording
from audit_app.models import AuditEntry
from tests.conftest import SYSTEM
from tests.support.model import make_text_reply, make_tool_call_reply, merge_tool_call_replies
from tools_app.access.grants import revoke_permissions
from tools_app.kit import Caller, Card, Effect, Rows
from tools_app.models import Tool, ToolCall

pytestmark = pytest.mark.postgres


class Shipment(BaseModel):
    weight: Decimal
    sent: date


def test_sync_and_async_tools_accept_and_return_typed_values(sales, add_tool):
    @add_tool(read_only=True)
    def double(shipment: Shipment) -> Shipment:
        """Double it."""
        return Shipment(weight=shipment.weight * 2, sent=shipment.sent)

    @add_tool(read_only=True)
    async def whoami(caller: Caller) -> Rows:
        """Who asks."""
        return Rows.from_records([{"name": caller.user.username, "via": caller.entry_point}])

    shipment = {"weight": "1.10", "sent": "2026-03-01"}
    assert sales.get_tool_result("double", shipment=shipment) == shipment | {"weight": "2.20"}
    result = sales.get_tool_result("whoami")
    assert (result["columns"], result["rows"]) == (["name", "via"], [["sales_east", "api"]])
    assert sales.get_json(f"results/{result['id']}/") == result


def test_each_failure_has_its_own_error_code_and_turn_continues(sales, add_tool, model):
    release = threading.Event()

    @add_tool(read_only=True, time_limit=0.1)
    def slow() -> None:
        """Hang."""
        release.wait(30)

    @add_tool(read_only=True, time_limit=0.1)
    async def slow_async() -> None:
        """Hang."""
        await asyncio.sleep(30)

    @add_tool(read_only=True)
    def broken() -> None:
        """Crash."""
        sys.exit("password=hunter2")

    Tool.objects.filter(name="current_time").update(enabled=False)
    rejected_calls = [
        make_tool_call_reply("calculat"),
        make_tool_call_reply("calculate", sum="1"),
        make_tool_call_reply("current_time"),
    ]
    model.set_script(
        merge_tool_call_replies(
            *rejected_calls,
            make_tool_call_reply("slow"),
            make_tool_call_reply("slow_async"),
            make_tool_call_reply("broken"),
        ),
        make_text_reply("Oh."),
    )
    turn = sales.send_message()
    release.set()

    assert (turn["status"], turn["answer"]) == ("done", "Oh.")
    statuses = [call["status"] for call in turn["tool_calls"]]
    assert statuses == ["invalid", "invalid", "denied", "failed", "failed", "failed"]
    for reply, expected in zip(
        model.tool_replies,
        [
            ("unknown_tool", ": calculate"),
            ("invalid_arguments", "expression: Field required"),
            ("denied", "is disabled"),
            ("timeout", "0.1 seconds"),
            ("timeout", "0.1 seconds"),
            ("crashed", "tell the user"),
        ],
        strict=True,
    ):
        assert reply.startswith(f"Error ({expected[0]})") and expected[1] in reply
    entries = AuditEntry.objects.filter(trace_id=turn["turn"], action__startswith="call.")
    assert sorted(entry.outcome for entry in entries) == sorted(statuses)
    assert "hunter2" not in str([turn, model.tool_replies, list(entries.values())])


def test_superuser_has_only_role_grants(example):
    User.objects.create_superuser("root")
    root = example.create_api_client("root")
    assert root.call_tool("calculate", expression="1")["status"] == "denied"
    assert root.get_json("tools/")["results"] == []
    assert root.post("chat/", json={"message": "Hello"}).status_code == 403


@pytest.mark.parametrize(
    "revoke_access",
    [
        lambda user: user.groups.clear(),
        lambda user: User.objects.filter(pk=user.pk).update(is_active=False),
        lambda user: revoke_permissions(
            user.groups.get(), Tool.objects.filter(name="calculate"), SYSTEM
        ),
    ],
    ids=["role", "account", "grant"],
)
def test_revoked_permission_applies_to_next_call_on_open_websocket(
    example, add_tool, model, revoke_access
):
    @add_tool(read_only=True)
    def meanwhile(caller: Caller) -> None:
        """Stands for an administrator at work."""
        revoke_access(caller.user)

    calculate_reply = make_tool_call_reply("calculate", expression="1+1")
    model.set_script(
        calculate_reply, make_tool_call_reply("meanwhile"), calculate_reply, make_text_reply("Oh.")
    )
    with example.create_session_client("sales_east").open_socket() as socket:
        socket.send_message()
    assert model.tool_replies[0] == "2"
    assert model.tool_replies[2].startswith("Error (denied)")


def test_non_json_values_are_converted_and_secrets_are_redacted(sales, add_tool):
    @add_tool(read_only=True)
    def awkward(api_key: str) -> list:
        """Return what JSON dislikes."""
        return ["a\0b\ud800", float("nan"), 2**53 + 1, Decimal("1234.50"), b"\xff\0"]

    expected = ["a\ufffdb\ufffd", "NaN", "9007199254740993", "1234.50", "[2 bytes]"]
    assert sales.get_tool_result("awkward", api_key="hunter2\0") == expected
    assert AuditEntry.objects.get(target="awkward", outcome="ok").arguments == {
        "api_key": "[redacted]"
    }


def test_long_reply_is_truncated_for_the_model_only(sales, add_tool, model):
    @add_tool(read_only=True)
    def essay() -> str:
        """Go on and on."""
        return "x" * 2000

    Tool.objects.filter(name="essay").update(reply_limit=500, description="Write an essay.")
    model.set_script(make_tool_call_reply("essay"), make_text_reply("Long."))
    assert sales.send_message()["tool_calls"][0]["result"] == "x" * 2000
    assert model.tool_replies[0].count("x") == 500
    definitions = {t["function"]["name"]: t["function"] for t in model.recent_requests[-1]["tools"]}
    assert definitions["essay"]["description"] == "Write an essay."


@pytest.fixture
def refunds(add_tool):
    refunded_amounts = []

    @add_tool()
    def refund(amount: Decimal) -> str:
        """Pay money back."""
        refunded_amounts.append(amount)
        return "Refunded."

    return refunded_amounts


def test_effect_runs_once_under_concurrent_approvals(sales, refunds):
    call = sales.call_tool("refund", amount="12.50")
    assert (call["status"], call["card"]["facts"]) == ("waiting_approval", {"amount": "12.50"})
    assert refunds == []
    with ThreadPoolExecutor(6) as pool:
        responses = pool.map(sales.post, [f"calls/{call['id']}/approve/"] * 6)
    assert sorted(response.status_code for response in responses) == [200, *[409] * 5]
    assert refunds == [Decimal("12.50")]
    assert sales.get_json(f"calls/{call['id']}/")["result"] == "Refunded."


def test_rejected_expired_and_revoked_calls_never_run(example, sales, finance, refunds):
    rejected, expired, revoked = (sales.call_tool("refund", amount=1) for _ in range(3))
    assert finance.post(f"calls/{rejected['id']}/approve/").status_code == 404
    assert sales.send_json(f"calls/{rejected['id']}/reject/")["status"] == "rejected"
    ToolCall.objects.filter(pk=expired["id"]).update(deadline=timezone.now())
    for call in (rejected, expired):
        assert sales.post(f"calls/{call['id']}/approve/").status_code == 409
    example.run_periodic_tasks()
    assert sales.get_json(f"calls/{expired['id']}/")["status"] == "expired"

    Group.objects.get(name="Sales").user_set.clear()
    assert sales.approve_call(revoked)["status"] == "denied"
    assert refunds == []


def test_audit_failure_prevents_effect_and_result(sales, refunds, monkeypatch):
    call = sales.call_tool("refund", amount=1)
    monkeypatch.setattr(recording, "record_entry", lambda *args, **fields: 1 / 0)
    assert sales.post(f"calls/{call['id']}/approve/").status_code == 500
    assert sales.post("tools/calculate/call/", json={"expression": "1"}).status_code == 500
    assert refunds == []
    assert sales.get_json(f"calls/{call['id']}/")["status"] == "waiting_approval"


def test_prepared_effect_keeps_its_original_values(sales, add_tool):
    price = [Decimal("9.90")]

    class Purchase(Effect, frozen=True):
        price: Decimal

        def card(self):
            return Card(title=f"Buy at {self.price}")

        async def commit(self, caller):
            return f"{caller.approved_by} paid {self.price}"

    @add_tool()
    def buy() -> Purchase:
        """Buy at today's price."""
        return Purchase(price=price[0])

    call = sales.call_tool("buy")
    price[0] *= 100
    assert call["card"]["title"] == "Buy at 9.90"
    assert sales.approve_call(call)["result"] == "sales_east paid 9.90"


def test_call_interrupted_by_process_crash_is_not_rerun(example, sales, refunds):
    call = sales.call_tool("refund", amount=1)
    ToolCall.objects.filter(pk=call["id"]).update(status="running", deadline=timezone.now())
    example.run_periodic_tasks()
    assert "may or may not" in sales.get_json(f"calls/{call['id']}/")["error"]
    assert refunds == []


def test_current_time_uses_requested_or_user_timezone(sales):
    assert sales.get_tool_result("current_time", timezone="asia/shanghai")["time"].endswith(
        "+08:00"
    )
    assert "Asia/Shanghai" in sales.call_tool("current_time", timezone="Shanghai")["error"]
    User.objects.get(username="sales_east").attributes.create(name="timezone", value="Asia/Tokyo")
    assert sales.get_tool_result("current_time")["timezone"] == "Asia/Tokyo"
