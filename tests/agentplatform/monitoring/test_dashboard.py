from datetime import timedelta

import pytest
from django.contrib.auth.models import Permission, User
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from agentplatform.llm.models import Usage
from tests.support.model import make_text_reply
from tests.tools_app.mail.conftest import request_thank_you_email, send_approved_email
from tools_app.access.quotas import get_start_of_day
from tools_app.models import Tool, ToolCall

END_OF_YESTERDAY = get_start_of_day() - timedelta(seconds=1)


def create_tool_calls(tool, count, error_code="", **fields):
    fields |= {"user": User.objects.get(username="finance"), "tool": tool, "error_code": error_code}
    ToolCall.objects.bulk_create(ToolCall(**fields) for _ in range(count))


def create_usage(model, cost, **fields):
    tokens = {"prompt_tokens": 1000, "completion_tokens": 200, "is_estimate": False}
    Usage.objects.create(model=model, cost=cost, **tokens | fields)


@pytest.fixture
def load_dashboard(site, client):
    def get_context(username="admin"):
        client.force_login(User.objects.get(username=username))
        return client.get("/admin/").context

    return get_context


def get_chart_bars(context):
    return {
        c.name: [(bar.label, bar.size, bar.note) for bar in c.top_bars] for c in context["charts"]
    }


def test_charts_aggregate_todays_records(load_dashboard, sales, smtp):
    create_tool_calls("run_sql", 5)
    create_tool_calls("run_sql", 2, "timeout")
    create_tool_calls("calculate", 1, "timeout")
    create_tool_calls("calculate", 1, "cancelled")
    create_tool_calls("invented", 9, "unknown_tool")
    create_tool_calls("get_record", 50, "crashed", created_at=END_OF_YESTERDAY)
    (
        create_usage("large", 2),
        create_usage("large", 1),
        create_usage("small", 0),
        create_usage("old", 9, at=END_OF_YESTERDAY),
    )
    smtp.rcpt_responses["b@example.com"] = "550 No"
    sales.wait_for_delivery(send_approved_email(sales))
    request_thank_you_email(sales), request_thank_you_email(sales)
    chart_bars = get_chart_bars(load_dashboard())
    assert [bar[:2] for bar in chart_bars.pop("approvals")] == [("send_email", 2)]
    assert chart_bars == {
        "tools": [("run_sql", 7, "2 errors"), ("send_email", 3, ""), ("calculate", 2, "1 error")],
        "errors": [("No such tool", 9, ""), ("Timed out", 3, "most in run_sql")],
        "spend": [("large", 3, "2,400 tokens"), ("small", 0, "1,200 tokens")],
        "dead": [("Refused by the mail server", 1, "")],
    }


def test_spend_chart_shows_tokens_without_prices(load_dashboard, example):
    create_usage("local", 0)
    assert get_chart_bars(load_dashboard())["spend"] == [("local", 1200, "no price set")]


@pytest.mark.parametrize(
    ("permission", "expected_charts"),
    [
        ("view_mailtemplate", []),
        ("view_auditentry", ["tools", "errors", "approvals"]),
        ("view_usage", ["spend"]),
        ("view_outboxmessage", ["dead"]),
    ],
)
def test_staff_see_only_charts_they_have_permission_for(
    load_dashboard, permission, expected_charts
):
    clerk = User.objects.create(username="clerk", is_staff=True)
    clerk.user_permissions.add(Permission.objects.get(codename=permission))
    context = load_dashboard("clerk")
    assert (list(get_chart_bars(context)), context["steps"]) == (expected_charts, [])


def test_approver_sees_only_tools_they_can_approve(load_dashboard, sales):
    User.objects.filter(username="manager").update(is_staff=True)
    request_thank_you_email(sales)
    tomorrow = timezone.now() + timedelta(days=1)
    create_tool_calls("calculate", 1, status="waiting_approval", deadline=tomorrow)
    assert [bar[0] for bar in get_chart_bars(load_dashboard("manager"))["approvals"]] == [
        "send_email"
    ]
    assert len(get_chart_bars(load_dashboard())["approvals"]) == 2


def test_query_count_is_constant_and_bars_are_capped_at_ten(load_dashboard, example):
    def count_queries():
        with CaptureQueriesContext(connection) as captured:
            load_dashboard()
        return len(captured)

    load_dashboard()
    initial_count = count_queries()
    for index, tool in enumerate(Tool.objects.all()):
        create_tool_calls(tool.name, 3, f"code_{index}")
        create_usage(tool.name, 1)
    assert count_queries() == initial_count
    assert len(get_chart_bars(load_dashboard())["tools"]) == 10


def test_checklist_starts_incomplete_and_expires_after_30_days(load_dashboard):
    User.objects.create_superuser("admin")
    assert [step.is_done for step in load_dashboard()["steps"]] == [False] * 6
    User.objects.update(date_joined=timezone.now() - timedelta(days=31))
    assert load_dashboard()["steps"] == []


def test_checklist_is_hidden_after_last_step(load_dashboard, sales, model, smtp):
    assert [step.title for step in load_dashboard()["steps"] if not step.is_done] == [
        "Ask a first question"
    ]
    model.set_script(make_text_reply("Hello."))
    sales.send_message()
    assert load_dashboard()["steps"] == []
