"""A stored effect can outlive its class. If it fails validation, only its own call fails."""

from datetime import timedelta

import pytest
from django.utils import timezone

from audit_app.models import AuditEntry
from tests.support.model import make_text_reply, make_tool_call_reply
from tests.tools_app.mail.conftest import request_thank_you_email
from tools_app.definitions.registry import registry
from tools_app.kit import Card, Effect
from tools_app.models import ToolCall

pytestmark = pytest.mark.postgres

TOOL_CHANGED_TEXT = "The tool has changed since this was prepared"


class Purchase(Effect, frozen=True):
    price: int

    def card(self):
        return Card(title=f"Buy for {100 // self.price} each")

    def commit(self, caller):
        return "Bought."


class PurchaseWithCurrency(Purchase, frozen=True):
    currency: str


@pytest.fixture
def add_required_field(add_tool):
    """Register `buy`, and return a function that replaces it with an incompatible version."""

    @add_tool()
    def buy(price: int) -> Purchase:
        """Buy."""
        return Purchase(price=price)

    def deploy_version():
        del registry["buy"]

        @add_tool()
        def buy(price: int) -> PurchaseWithCurrency:
            """Buy."""
            return PurchaseWithCurrency(price=price, currency="CNY")

    return deploy_version


def list_approval_ids(client):
    return {call["id"] for call in client.get_json("approvals/")["results"]}


def test_unreadable_effect_fails_its_call_only(example, sales, model, add_required_field):
    model.set_script(make_tool_call_reply("buy", price=5), make_text_reply("It failed."))
    turn, overdue_purchase = sales.send_message(), sales.call_tool("buy", price=5)
    (purchase,) = turn["tool_calls"]
    overdue_email, email = request_thank_you_email(sales), request_thank_you_email(sales)
    overdue_ids = [overdue_purchase["id"], overdue_email["id"]]
    ToolCall.objects.filter(pk__in=overdue_ids).update(deadline=timezone.now() - timedelta(hours=1))
    add_required_field()
    new_purchase = sales.call_tool("buy", price=5)
    assert {email["id"], new_purchase["id"]} <= list_approval_ids(sales)

    example.run_periodic_tasks()
    failed = sales.get_json(f"calls/{purchase['id']}/")
    assert failed["status"] == "failed" and TOOL_CHANGED_TEXT in failed["error"]
    assert (
        TOOL_CHANGED_TEXT in AuditEntry.objects.filter(target_id=purchase["id"]).latest("id").reason
    )
    assert sales.wait_for_turn_end(turn["conversation"])["answer"] == "It failed."
    assert [sales.get_json(f"calls/{pk}/")["status"] for pk in overdue_ids] == ["expired"] * 2
    assert list_approval_ids(sales) == {email["id"], new_purchase["id"]}
    assert sales.approve_call(new_purchase)["result"] == "Bought."


def test_approving_an_unreadable_effect_does_not_commit_it(sales, add_required_field):
    finished = sales.approve_call(sales.call_tool("buy", price=5))
    waiting = sales.call_tool("buy", price=5)
    add_required_field()
    outcome = sales.approve_call(waiting)
    assert outcome["status"] == "failed" and TOOL_CHANGED_TEXT in outcome["error"]
    assert sales.get_json(f"calls/{finished['id']}/")["result"] == "Bought."


def test_card_that_raises_does_not_break_the_inbox(sales, add_required_field):
    broken, working = sales.call_tool("buy", price=0), sales.call_tool("buy", price=5)
    cards = {call["id"]: call["card"] for call in sales.get_json("approvals/")["results"]}
    assert cards[working["id"]]["title"] == "Buy for 20 each"
    assert cards[broken["id"]]["facts"] == {"price": "0"}
    assert "could not be built" in cards[broken["id"]]["warnings"][0]


def test_call_stored_without_an_effect_does_not_get_default_values(sales, add_tool):
    class DefaultPurchase(Purchase, frozen=True):
        price: int = 1

    @add_tool()
    def buy(price: int) -> str:
        """Buy."""

    waiting = sales.call_tool("buy", price=5)
    del registry["buy"]

    @add_tool(name="buy")
    def prepare_purchase(price: int) -> DefaultPurchase:
        """Buy."""

    assert TOOL_CHANGED_TEXT in sales.approve_call(waiting)["error"]
