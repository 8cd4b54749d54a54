import json
import re
from dataclasses import replace
from uuid import NAMESPACE_URL, uuid5

import pytest
from django.contrib.auth.models import User
from websockets.exceptions import ConnectionClosed

from agentplatform.accounts import api_keys
from agentplatform.accounts.api_keys import ApiKeyAuthentication, create_api_key
from agentplatform.accounts.models import ApiKey
from agentplatform.workflows.models import Schedule, WorkflowRun
from audit_app.models import AuditEntry
from tests.agentplatform.test_mcp import McpClient
from tests.agentplatform.workflows.conftest import start_workflow, wait_for_run_status
from tests.agentplatform.workflows.test_schedules import MONTHLY_SCHEDULE
from tests.conftest import SYSTEM
from tests.support.clients import Client, extract_tool_calls
from tests.support.model import make_text_reply, make_tool_call_reply
from tools_app.access.principal import Principal
from tools_app.exceptions import Invalid
from tools_app.execution import approvals
from tools_app.models import ApprovalRule, ToolCall

KEYS_PATH = "/accounts/keys/"
QUERY_ARGUMENTS = {"source": "sales", "table": "customers"}
EMAIL_ARGUMENTS = {"template": "thank_you", "to": ["kim@example.com"], "data": {"name": "Kim"}}
WORKFLOW_NAME = "thank_top_customers"


def create_scoped_key(*tools, username="sales_east"):
    return create_api_key(User.objects.get(username=username), SYSTEM, tools=tools)


@pytest.fixture
def make_scoped_client(example):
    return lambda *tools, **options: Client(example.base_url, create_scoped_key(*tools, **options))


def list_tool_names(client):
    return [tool["name"] for tool in client.get_json("tools/")["results"]]


def test_user_creates_and_revokes_own_api_key(example):
    browser = example.create_session_client("sales_east")
    for invalid_fields in ({"tools": "my_orders"}, {}, {"name": "", "every_tool": "on"}):
        assert "errorlist" in browser.post(KEYS_PATH, data={"name": "Sums"} | invalid_fields).text
    form = {"name": "<b>Sums", "tools": "calculate"}
    secret = re.search(r'id="key">(\w+)', browser.post(KEYS_PATH, data=form).text)[1]
    key_client = Client(example.base_url, secret)
    assert list_tool_names(key_client) == ["calculate"]
    page = browser.post(KEYS_PATH, data=form).text
    assert "already have a key" in page and "&lt;b&gt;Sums" in page and "Last used" in page
    assert secret not in page + str([*ApiKey.objects.values(), *AuditEntry.objects.values()])

    revoke_path = f"{KEYS_PATH}{ApiKey.objects.get().pk}/revoke/"
    assert example.create_session_client("finance").post(revoke_path).status_code == 404
    browser.post(revoke_path)
    assert key_client.get("tools/").status_code == 401
    assert AuditEntry.objects.get(action="record.deleted").actor == "sales_east"


def test_api_key_cannot_create_another_key(sales):
    sales.get("/accounts/login/")
    assert "/accounts/login/" in sales.post(KEYS_PATH, data={"name": "x", "every_tool": "on"}).url
    assert ApiKey.objects.count() == 1


def test_unknown_tool_in_key_scope_is_rejected(example):
    with pytest.raises(Invalid, match="calculate"):
        create_scoped_key("calculat")


def test_api_key_authentication_takes_one_query(example, django_assert_num_queries):
    key = create_scoped_key("calculate")
    ApiKeyAuthentication().authenticate_credentials(key)
    with django_assert_num_queries(1):
        user, _principal = ApiKeyAuthentication().authenticate_credentials(key)
    assert user.date_joined == User.objects.get(username="sales_east").date_joined


def test_key_scope_applies_to_rest_mcp_chat_and_websocket(example, make_scoped_client, model):
    key_client = make_scoped_client("calculate")
    assert key_client.call_tool("calculate", expression="1+1")["status"] == "ok"
    assert key_client.call_tool("query_records", **QUERY_ARGUMENTS)["status"] == "denied"
    mcp_client = McpClient(example.base_url, create_scoped_key("calculate"))
    assert list(mcp_client.list_tools()) == ["calculate"]
    assert (
        mcp_client.call_tool("query_records", **QUERY_ARGUMENTS).structured_content["status"]
        == "denied"
    )

    model.set_script(
        make_tool_call_reply("query_records", **QUERY_ARGUMENTS), make_text_reply("No.")
    )
    assert key_client.send_message()["tool_calls"][0]["status"] == "denied"
    with key_client.open_socket() as socket:
        assert extract_tool_calls(socket.send_message())[0]["status"] == "denied"


def test_key_scope_applies_to_resumed_turn(make_scoped_client, sales, model):
    key_client = make_scoped_client("send_email")
    model.set_script(
        make_tool_call_reply("send_email", **EMAIL_ARGUMENTS),
        make_tool_call_reply("query_records", **QUERY_ARGUMENTS),
        make_text_reply("Done."),
    )
    for approver in (key_client, sales):
        response = key_client.send_message()
        assert approver.approve_call(response["tool_calls"][0])["status"] == "ok"
        turn = key_client.wait_for_turn_end(response["conversation"])
        assert [c["status"] for step in turn["steps"] for c in step["calls"]] == ["ok", "denied"]


def test_scoped_key_cannot_access_work_outside_its_scope(make_scoped_client, sales, model):
    key_client = make_scoped_client("send_email")
    model.set_script(
        make_tool_call_reply("send_email", **EMAIL_ARGUMENTS), make_text_reply("Done.")
    )
    response = sales.send_message()
    conversation_id, call_id = response["conversation"], response["tool_calls"][0]["id"]
    run_id = start_workflow(sales)["id"]
    for path in (
        f"conversations/{conversation_id}/",
        f"conversations/{conversation_id}/export/",
        f"calls/{call_id}/",
    ):
        assert key_client.get(path).status_code == 404, path
    for path in (
        *(f"conversations/{conversation_id}/{action}/" for action in ("retry", "stop")),
        *(f"calls/{call_id}/{action}/" for action in ("approve", "reject", "cancel")),
        *(f"runs/{run_id}/{action}/" for action in ("start", "resume", "stop")),
    ):
        assert key_client.post(path).status_code == 404, path
    assert (
        key_client.post(
            "chat/", json={"message": "Go", "conversation": conversation_id}
        ).status_code
        == 404
    )
    assert key_client.get_json("approvals/")["results"] == []
    with key_client.open_socket() as socket:
        socket.send("watch", conversation=conversation_id)
        assert socket.receive_event()["kind"] == "error"
    assert len(sales.get_json("approvals/")["results"]) == 2


def test_scoped_key_cannot_act_as_second_approver(make_scoped_client):
    ApprovalRule.objects.create(past=0)
    call = make_scoped_client("send_email").call_tool("send_email", **EMAIL_ARGUMENTS)
    manager = make_scoped_client("send_email", username="manager")
    assert manager.post(f"calls/{call['id']}/approve/").status_code == 404


def test_idempotency_key_does_not_replay_result_outside_key_scope(make_scoped_client, sales):
    key_client = make_scoped_client("calculate")
    sales.headers["Idempotency-Key"] = key_client.headers["Idempotency-Key"] = "monday"
    assert sales.call_tool("query_records", **QUERY_ARGUMENTS)["status"] == "ok"
    assert key_client.call_tool("query_records", **QUERY_ARGUMENTS)["status"] == "denied"


def test_key_scope_applies_to_workflow_steps(make_scoped_client, sales):
    query_tool = start_workflow(sales)["recipe"]["steps"][0]["tool"]
    assert (
        make_scoped_client(query_tool, "send_email")
        .post(f"workflows/{WORKFLOW_NAME}/run/")
        .status_code
        == 403
    )
    key_client = make_scoped_client(WORKFLOW_NAME, query_tool)
    endpoint_run_id = start_workflow(key_client)["id"]
    tool_run_id = key_client.get_tool_result(WORKFLOW_NAME)["run"]
    for run in (endpoint_run_id, tool_run_id):
        assert wait_for_run_status(key_client, run)["calls"]["letters"]["status"] == "denied"
        key_client.send_json(f"runs/{run}/resume/")
        assert wait_for_run_status(key_client, run)["calls"]["letters"]["status"] == "denied"

    key_client = make_scoped_client(WORKFLOW_NAME, query_tool, "send_email")
    run = start_workflow(key_client)
    key_client.approve_call(run["calls"]["letters"])
    wait_for_run_status(key_client, run["id"], "done")


def test_edited_plan_cannot_exceed_key_scope(make_scoped_client, model):
    step = {"name": "one", "tool": "calculate", "arguments": {"expression": "1"}}
    model.set_script(
        make_tool_call_reply("propose_plan", title="Sum", steps=[step]), make_text_reply("There.")
    )
    key_client = make_scoped_client("propose_plan", "calculate")
    run_id = key_client.send_message(plan=True)["tool_calls"][0]["result"]["run"]
    edited_plan = {
        "steps": [step | {"tool": "query_records", "arguments": json.dumps(QUERY_ARGUMENTS)}]
    }
    assert "not available" in key_client.post(f"runs/{run_id}/start/", json=edited_plan).text
    assert key_client.post(f"runs/{run_id}/start/").status_code == 200


def test_routes_that_could_bypass_key_scope_are_denied(example, make_scoped_client):
    admin = example.create_api_client("admin")
    schedule_path = f"schedules/{admin.send_json('schedules/', MONTHLY_SCHEDULE)['id']}/"
    call = admin.call_tool("query_records", **QUERY_ARGUMENTS)
    key_client = make_scoped_client(WORKFLOW_NAME, "query_records", username="admin")
    for method, path in [
        *(
            ("POST", path)
            for path in ("schedules/", f"{schedule_path}run/", "workflows/", "bounces/")
        ),
        ("POST", f"calls/{call['id']}/standing/"),
        ("PATCH", schedule_path),
        ("PUT", "attachments/manual/"),
        *(("GET", path) for path in ("conversations/", "runs/", "handovers/")),
        ("GET", f"results/{call['result']['id']}/"),
    ]:
        assert (
            "limited to some tools" in key_client.request(method, path, json=MONTHLY_SCHEDULE).text
        ), path


def test_deactivation_stops_keys_sessions_sockets_and_schedules(example, admin, sales, finance):
    browser = example.create_session_client("sales_east")
    user = User.objects.get(username="sales_east")
    sales.send_json("schedules/", MONTHLY_SCHEDULE)
    mcp_client = Client(example.base_url, create_api_key(user, SYSTEM, for_mcp=True))
    with (
        sales.open_socket() as key_socket,
        browser.open_socket() as session_socket,
        finance.open_socket() as other_socket,
    ):
        file = {"file": ("leavers.csv", "username,active\nsales_east,no")}
        preview = admin.post("/admin/auth/user/import/", files=file).text
        fingerprint = re.search(r'name="seen" value="(\w+)', preview)[1]
        admin.post("/admin/auth/user/import/", data={"seen": fingerprint})
        Schedule.objects.update(next_at=user.date_joined)
        example.run_periodic_tasks()
        for socket in (key_socket, session_socket):
            with pytest.raises(ConnectionClosed, match="4401"):
                socket.receive_event()
        other_socket.send("nonsense")
        assert other_socket.receive_event()["kind"] == "error"
    responses = sales.get("tools/"), browser.get("tools/"), mcp_client.post("/mcp", json={})
    assert {response.status_code for response in responses} == {401}
    assert Schedule.objects.get().next_at is None and not WorkflowRun.objects.exists()


def test_key_scope_applies_after_user_is_reloaded(sales):
    call_id = sales.call_tool("send_email", **EMAIL_ARGUMENTS)["id"]
    key = create_scoped_key("calculate")
    user, principal = ApiKeyAuthentication().authenticate_credentials(key)
    reloaded_user = User.objects.get(pk=user.pk)
    assert vars(user).keys() == vars(reloaded_user).keys()
    assert approvals.get_visible_call(Principal(reloaded_user, scope=None), call_id)
    with pytest.raises(ToolCall.DoesNotExist):
        approvals.get_visible_call(replace(principal, user=reloaded_user), call_id)


def test_turn_views_check_key_scope_without_route_allowlist(
    make_scoped_client, sales, model, monkeypatch
):
    monkeypatch.setattr(api_keys, "SCOPED_KEY_ROUTES", re.compile(".*"))
    model.set_script(make_tool_call_reply("calculate", expression="1+1"), make_text_reply("2"))
    turn_path = f"turns/{sales.send_message()['turn']}"
    key_client = make_scoped_client("calculate")
    assert key_client.post(f"{turn_path}/rating/", json={"rating": 1}).status_code == 404
    assert key_client.get(f"{turn_path}/steps/").status_code == 404
    assert sales.post(f"{turn_path}/rating/", json={"rating": 1}).status_code == 204
    assert sales.get(f"{turn_path}/steps/").status_code == 200


def test_idempotent_id_is_derived_from_user_scope_and_key(make_scoped_client):
    response = make_scoped_client("calculate").post(
        "tools/calculate/call/", json={"expression": "1+1"}, headers={"Idempotency-Key": "a"}
    )
    user_id = User.objects.get(username="sales_east").pk
    assert response.json()["id"] == str(uuid5(NAMESPACE_URL, f"{user_id} ['calculate'] a"))
