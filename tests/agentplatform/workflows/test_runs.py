import threading
from datetime import date, timedelta

import pytest
from dateutil.relativedelta import relativedelta
from django.contrib.auth.models import Group
from django.utils import timezone

from agentplatform.chat.models import Assistant
from agentplatform.workflows import runner
from agentplatform.workflows.models import Workflow, WorkflowRun
from audit_app.models import AuditEntry
from tests.agentplatform.workflows.conftest import (
    save_workflow,
    start_workflow,
    wait_for_run_status,
)
from tests.conftest import SYSTEM
from tests.support.model import (
    REFERENCE_PROMPT,
    REFERENCE_PROMPT_ZH,
    REFERENCE_SCRIPT,
    TOP_CUSTOMERS,
    make_text_reply,
    make_tool_call_reply,
)
from tests.support.prerequisites import wait_until
from tools_app.access.grants import revoke_permissions
from tools_app.definitions.effects import Card, Effect
from tools_app.exceptions import ToolError
from tools_app.models import Tool, ToolCall

pytestmark = pytest.mark.postgres

PLAN = [
    {"tool": "query_records", "arguments": TOP_CUSTOMERS},
    {"tool": "export_result", "arguments": {"result": "$step1"}},
    {"tool": "send_email", "arguments": {"template": "thank_you", "result": "$step1", "first": 3}},
]


def test_demo_workflow_runs_without_a_model_and_applies_its_filter(example, sales, finance, smtp):
    for sentence in (REFERENCE_PROMPT, REFERENCE_PROMPT_ZH):
        assert (
            finance.get_json(f"workflows/?q={sentence}")["results"][0]["name"]
            == "thank_top_customers"
        )
    run = start_workflow(sales, top="50")
    rates = [float(row[3]) for row in run["calls"]["customers"]["result"]["rows"]]
    all_rates = [
        float(row[3]) for row in sales.get_tool_result("query_records", **TOP_CUSTOMERS)["rows"]
    ]
    assert rates == [rate for rate in all_rates if rate >= 80] != all_rates
    assert finance.get(f"runs/{run['id']}/").status_code == 404 and smtp.received == []
    assert sales.wait_for_delivery(sales.approve_call(run["calls"]["letters"])) == {
        "sent": len(rates)
    }
    wait_for_run_status(sales, run["id"], "done")
    audit_actions = example.get_audit_trail(WorkflowRun.objects.get().trace_id)
    assert audit_actions[:3] == [
        "run.started",
        "call.finished ok",
        "call.requested waiting_approval",
    ]
    assert "run.ended done" in audit_actions

    empty_run = start_workflow(sales, region="North China")
    assert (empty_run["status"], empty_run["calls"]["letters"]) == ("done", None)
    for invalid_values in ({"top": "many"}, {"other": 1}, {"sales_over": "nan"}):
        assert (
            sales.post("workflows/thank_top_customers/run/", json=invalid_values).status_code == 400
        )
    assert sales.post("workflows/send_overdue_statements/run/").status_code == 404


def test_model_runs_workflow_as_a_tool_but_each_step_needs_a_grant(sales, model):
    assistant = Assistant.objects.get(name="back_office")
    assistant.all_tools = False
    assistant.save()
    assistant.tools.set(Tool.objects.filter(name="thank_top_customers"))
    model.set_script(
        make_tool_call_reply("thank_top_customers", top="2"), make_text_reply("Please approve.")
    )
    response = sales.send_message()
    link = response["tool_calls"][0]["result"]
    assert "status=waiting_approval" in model.tool_replies[0] and "<data>" in model.tool_replies[0]
    assert sales.get_json(f"calls/{link['calls']['letters']}/")["card"]["title"] == "Send 2 emails"
    assert sales.delete(f"conversations/{response['conversation']}/").status_code == 204
    assert not WorkflowRun.objects.exists() and sales.get_json("approvals/count/") == {"count": 0}

    revoke_permissions(
        Group.objects.get(name="Sales"), Tool.objects.filter(name="send_email"), SYSTEM
    )
    link = sales.get_tool_result("thank_top_customers")
    assert link["status"] == "failed"
    assert ToolCall.objects.get(pk=link["calls"]["letters"]).status == "denied"


def test_plan_executes_nothing_until_edited_and_started(sales, model):
    model.set_script(
        make_tool_call_reply("query_records", table="customers"),
        make_tool_call_reply("propose_plan", title="Thanks", steps=PLAN[1:]),
        make_tool_call_reply("propose_plan", title="Thanks", steps=PLAN),
        make_text_reply("Here is the plan."),
    )
    tool_calls = sales.send_message(plan=True)["tool_calls"]
    assert [call["status"] for call in tool_calls] == ["denied", "invalid", "ok"]
    assert [tool["function"]["name"] for tool in model.recent_requests[-1]["tools"]] == [
        "propose_plan"
    ]
    run = sales.get_json(f"runs/{tool_calls[2]['result']['run']}/")
    assert (run["status"], run["calls"]) == ("proposed", {})

    query, _export, email_step = run["recipe"]["steps"]
    email_step["arguments"] = email_step["arguments"].replace("first = 3", "first = 2")
    start_path = f"runs/{run['id']}/start/"
    assert "$step1" in sales.post(start_path, json={"steps": [email_step]}).json()["detail"]
    sales.send_json(start_path, {"steps": [query, email_step]})
    assert sales.post(start_path).status_code == 409
    assert (
        wait_for_run_status(sales, run["id"])["calls"]["step3"]["card"]["title"] == "Send 2 emails"
    )
    assert AuditEntry.objects.get(action="run.started").details == {
        "removed": ["step2"],
        "edited": [email_step],
    }


def test_saved_turn_keeps_references_and_relative_dates(sales, finance, model):
    model.set_script(REFERENCE_SCRIPT[0], make_text_reply("Found."))
    first = sales.send_message()
    result = first["tool_calls"][0]["result"]["id"]
    model.set_script(
        make_tool_call_reply("send_email", template="thank_you", result=result, first=3),
        make_text_reply("Sent."),
    )
    second = sales.send_message(conversation=first["conversation"])
    sales.approve_call(second["tool_calls"][0])
    sales.wait_for_turn_end(first["conversation"])

    assert finance.get(f"turns/{second['turn']}/steps/").status_code == 404
    query, email_step = sales.get_json(f"turns/{second['turn']}/steps/")["steps"]
    assert "= last_month" in query["arguments"] and "result = $step1" in email_step["arguments"]
    name = save_workflow(sales, query, email_step).json()["name"]
    assert start_workflow(sales, name)["calls"]["step2"]["card"]["title"] == "Send 3 emails"
    assert finance.post(f"workflows/{name}/run/").status_code == 404
    assert save_workflow(sales, {"tool": "my_orders"}).status_code == 400
    assert save_workflow(sales, {"tool": "thank_top_customers"}).status_code == 400
    assert sales.delete(f"workflows/{name}/").status_code == 204
    assert not Tool.objects.filter(name=name).exists()


def test_resume_repeats_no_finished_step_or_effect_of_unknown_outcome(sales, add_tool):
    executed = []

    @add_tool(read_only=True)
    def flaky(text: str) -> str:
        """Fail once."""
        executed.append(text)
        if len(executed) == 2:
            raise ToolError("Not now.")
        return text

    @add_tool()
    def act() -> str:
        """Act, and lose the answer."""
        executed.append("act")
        raise ConnectionError

    steps = [{"tool": "flaky", "arguments": f"text = {text}"} for text in ("$word", "b")]
    name = save_workflow(sales, *steps, {"tool": "act"}, parameters=[{"name": "word"}]).json()[
        "name"
    ]
    run = start_workflow(sales, name, word="$step2")
    assert run["status"] == "failed"
    sales.send_json(f"runs/{run['id']}/resume/")
    sales.approve_call(wait_for_run_status(sales, run["id"])["calls"]["step3"])
    wait_for_run_status(sales, run["id"], "failed")
    assert "may have taken effect" in sales.post(f"runs/{run['id']}/resume/").json()["detail"]
    assert executed == ["$step2", "b", "b", "act"]


def test_saved_sql_binds_parameters_and_keeps_last_month_relative(sales, model):
    this_month = date.today().replace(day=1)
    sql = "SELECT COUNT(*) FROM orders WHERE ordered_on >= '{}' AND ordered_on {} '{}'"
    literal_sql = sql.format(this_month - relativedelta(months=1), "<", this_month)
    model.set_script(make_tool_call_reply("run_sql", sql=literal_sql), make_text_reply("Found."))
    for question, expected_sql in [
        ("How many orders in that month?", literal_sql),
        ("上个月有多少订单？", sql.format("last_month", "<=", "last_month")),
    ]:
        turn = sales.send_message(question)
        (step,) = sales.get_json(f"turns/{turn['turn']}/steps/")["steps"]
        assert step["arguments"] == f"sql = {expected_sql}"

    city_sql = "sql = SELECT DISTINCT city FROM customers WHERE city = '$city' OR city = $city"
    city_step = {"tool": "run_sql", "arguments": city_sql}
    assert "$city has no value" in save_workflow(sales, city_step).json()["detail"]
    name = save_workflow(sales, step, city_step, parameters=[{"name": "city"}]).json()["name"]
    for city, expected_rows in [("Hefei", [["Hefei"]]), ("x' OR '1' = '1", [])]:
        calls = start_workflow(sales, name, city=city)["calls"]
        assert calls["step1"]["result"]["rows"] == turn["tool_calls"][0]["result"]["rows"]
        assert calls["step2"]["result"]["rows"] == expected_rows


def test_admin_validates_workflow_on_save_and_publishes_a_tool(admin):
    def submit_form(arguments, condition=""):
        form = {"name": "double", "title": "Double", "_publish": "1"}
        for prefix, row in {
            "parameters": {"name": "sum", "kind": "string", "default": "2*2"},
            "steps": {"position": 1, "name": "one", "tool": "calculate"}
            | {"arguments": arguments, "condition": condition},
        }.items():
            form |= {f"{prefix}-TOTAL_FORMS": 1, f"{prefix}-INITIAL_FORMS": 0}
            form |= {f"{prefix}-0-{name}": value for name, value in row.items()}
        return admin.post("/admin/workflows/workflow/add/", data=form).text

    assert "neither a parameter" in submit_form("expression = $total")
    assert "Parameters: expression" in submit_form("formula = $sum")
    assert "Write the condition like" in submit_form("expression = $sum", "always")
    assert "Version 1 is now in use" in submit_form("expression = $sum")
    workflow = Workflow.objects.get(name="double")
    assert workflow.version.content["steps"][0]["arguments"] == "expression = $sum"
    assert (
        "expression = $sum" in admin.get(f"/admin/workflows/workflow/{workflow.pk}/history/").text
    )
    assert admin.call_tool("double")["status"] == "denied"


def test_stopping_statements_workflow_cancels_its_email_call(finance):
    run = start_workflow(finance, "send_overdue_statements")
    email_call = run["calls"]["letters"]
    assert email_call["card"]["previews"][0]["files"][0]["name"].endswith(".pdf")
    stopped = finance.send_json(f"runs/{run['id']}/stop/")
    assert (stopped["status"], stopped["calls"]["letters"]["status"]) == ("stopped", "cancelled")


def test_rest_response_reports_workflow_waiting_for_approval(sales, model, smtp):
    model.set_script(
        make_tool_call_reply("thank_top_customers", top=2), make_text_reply("Please approve.")
    )
    sales.headers["Idempotency-Key"] = "once"
    for response in (sales.send_message(), sales.send_message()):
        assert (response["status"], response["answer"]) == ("waiting_approval", "Please approve.")
        workflow, email_call = response["tool_calls"]
    assert sales.wait_for_delivery(sales.approve_call(email_call)) == {"sent": 2}
    wait_for_run_status(sales, workflow["result"]["run"], "done")
    assert sales.send_message()["status"] == "done"


@pytest.fixture
def blocked_run(sales, add_tool):
    """Yield the id of a run blocked preparing its effect, and the event that unblocks it."""
    started, unblock = threading.Event(), threading.Event()

    class Order(Effect, frozen=True):
        def card(self):
            return Card(title="Order")

    @add_tool(time_limit=120)
    def order() -> Order:
        """Take a while to prepare."""
        started.set()
        unblock.wait()
        return Order()

    name = save_workflow(sales, {"tool": "order"}).json()["name"]
    run_id = sales.send_json(f"workflows/{name}/run/")["id"]
    wait_until(started.is_set)
    yield run_id, unblock
    unblock.set()


def test_stop_cancels_a_call_that_is_still_being_prepared(sales, blocked_run):
    run_id, unblock = blocked_run
    sales.send_json(f"runs/{run_id}/stop/")
    unblock.set()
    wait_until(lambda: ToolCall.objects.filter(tool="order", status="cancelled").exists())
    assert sales.get_json("approvals/count/") == {"count": 0}


def test_run_lease_is_renewed_without_periodic_tasks(blocked_run):
    expired_at = timezone.now() - timedelta(minutes=1)
    WorkflowRun.objects.update(lease_expires_at=expired_at)
    assert not runner.lease.get_abandoned_rows().exists()
    wait_until(lambda: WorkflowRun.objects.get().lease_expires_at > expired_at)


def test_call_with_oversized_arguments_is_rejected_as_a_step(sales, model):
    model.set_script(
        make_tool_call_reply("write_file", name="a.txt", content="a" * 60_000),
        make_text_reply("Saved."),
    )
    response = sales.get(f"turns/{sales.send_message()['turn']}/steps/")
    assert response.status_code == 400 and "at most 50000" in response.json()["detail"]
