"""End-to-end tests of what the audit log must record and what it must never contain."""

import json

import pytest
from django.contrib.auth.models import Group, User
from django.db import DatabaseError
from django.urls import reverse

from audit_app import recording
from audit_app.actions import Action
from audit_app.models import AuditEntry
from audit_app.verification import verify_chain
from templates_app.models import MailTemplate
from tests.agentplatform.test_admin import EMPTY_INLINES, get_admin_url
from tests.agentplatform.workflows.conftest import (
    save_workflow,
    start_workflow,
    wait_for_run_status,
)
from tests.agentplatform.workflows.test_schedules import MONTHLY_SCHEDULE
from tests.conftest import PASSWORD, SYSTEM
from tests.support.clients import Client
from tests.tools_app.mail.conftest import request_thank_you_email
from tools_app.access.grants import grant_permissions
from tools_app.database.models import DataSource
from tools_app.mail.models import OutboxMessage
from tools_app.models import ApprovalLevel, ApprovalRule, Tool, ToolCall


def get_latest_entry(action):
    return AuditEntry.objects.filter(action=action).latest("id")


def dump_audit_log():
    return str(list(AuditEntry.objects.values()))


def test_tool_calls_are_audited_for_every_outcome(sales):
    result = sales.get_tool_result("query_records", source="sales", table="customers", limit=2)
    entry = get_latest_entry("call.finished")
    assert (entry.actor, entry.entry_point, entry.outcome) == ("sales_east", "api", "ok")
    assert (entry.row_count, entry.arguments["table"]) == (2, "customers")
    assert "region" in entry.sql
    assert entry.duration_ms > 0
    assert result["rows"][0][result["columns"].index("email")] not in dump_audit_log()

    for tool, arguments in [
        ("my_orders", {}),
        ("query_records", {"source": "sales", "table": "payments"}),
        ("no_such_tool", {}),
        ("calculate", {}),
    ]:
        call = sales.post(f"tools/{tool}/call/", json=arguments).json()
        entry = AuditEntry.objects.get(target_id=call["id"])
        assert call["status"] in ("denied", "invalid")
        assert (entry.outcome, entry.reason) == (call["status"], call["error"])
        assert entry.arguments == arguments


def test_secrets_and_unaudited_arguments_are_redacted_in_rejected_calls(sales):
    sales.call_tool("write_file", name="a.txt", content="HIDDEN")
    sales.call_tool("write_file", name="a.txt", content=["HIDDEN"])
    sales.call_tool("calculate", deep=[{"private_key": "HIDDEN"}], password="HIDDEN")
    sales.call_tool("run_sql", access_token="HIDDEN")
    request_thank_you_email(sales, name="HIDDEN")
    assert dump_audit_log().count(recording.REDACTED) == 6
    assert "HIDDEN" not in dump_audit_log()


def test_unaudited_arguments_are_redacted_in_plans_and_plan_edits(sales):
    step = {"tool": "write_file", "arguments": {"name": "shown.txt", "content": "HIDDEN"}}
    sales.call_tool("propose_plan", title="Malformed", steps=json.dumps([step]))
    plan = sales.get_tool_result("propose_plan", title="Note", steps=[step])["run"]
    (proposed,) = get_latest_entry("record.added").details["steps"]
    assert proposed["arguments"] == "name = shown.txt\ncontent = [redacted]"

    edited = proposed | {"arguments": "name = edited.txt\ncontent = HIDDEN too"}
    sales.send_json(f"runs/{plan}/start/", {"steps": [edited]})
    wait_for_run_status(sales, plan, "done")
    assert "edited.txt" in str(get_latest_entry("run.started").details)
    assert "HIDDEN" not in dump_audit_log()


def test_workflow_values_bound_to_unaudited_arguments_are_redacted(example, sales):
    email_step = {
        "tool": "send_email",
        "arguments": "template = thank_you\nto = $to\ndata.name = $who",
    }
    name = save_workflow(sales, email_step, parameters=[{"name": "to"}, {"name": "who"}]).json()[
        "name"
    ]
    grant_permissions(Group.objects.get(name="Sales"), Tool.objects.filter(name=name), SYSTEM)
    values = {"to": "kim@example.com", "who": "HIDDEN"}
    start_workflow(sales, name, **values)
    sales.get_tool_result(name, **values)
    sales.send_json("schedules/", MONTHLY_SCHEDULE | {"workflow": name, "values": values})
    redacted_values = values | {"who": recording.REDACTED}
    actions = [
        entry.action
        for entry in AuditEntry.objects.order_by("id")
        if entry.arguments == redacted_values
    ]
    assert actions == ["run.started", "run.started", "call.finished", "record.added"]
    assert "HIDDEN" not in dump_audit_log()


def test_approval_delivery_and_download_entries_survive_user_deletion(example, sales, smtp):
    sales.post(f"calls/{request_thank_you_email(sales)['id']}/reject/")
    call = request_thank_you_email(sales, to=["a@example.com"])
    sales.wait_for_delivery(sales.approve_call(call))
    file = f"calls/{call['id']}/files/{call['card']['files'][0]['id']}/"
    sales.get(file)
    link = sales.send_json(f"{file}link/")["url"]
    Client(example.base_url).get(link[link.index("/files/") :])
    example.run_periodic_tasks()
    User.objects.get(username="sales_east").delete()

    entries = AuditEntry.objects.filter(actor="sales_east").order_by("id")
    assert sorted(entries.values_list("action", "outcome", "entry_point")) == [
        ("call.approved", "", "api"),
        ("call.finished", "ok", "api"),
        ("call.rejected", "rejected", "api"),
        *[("call.requested", "waiting_approval", "api")] * 2,
        ("file.downloaded", "", "api"),
        ("file.downloaded", "", "link"),
        ("mail.settled", "sent", "system"),
    ]
    assert verify_chain() == AuditEntry.objects.count()


def test_logins_and_failures_are_audited_without_submitted_credentials(example):
    example.create_session_client("finance")
    assert get_latest_entry("user.signed_in").actor == "finance"
    for name in ("finance", PASSWORD):
        client = Client(example.base_url)
        client.get("/accounts/login/")
        client.post("/accounts/login/", data={"username": name, "password": "HIDDEN"})
    failures = AuditEntry.objects.filter(action="user.sign_in_failed").order_by("id")
    assert [entry.target for entry in failures] == ["finance", ""]
    assert PASSWORD not in dump_audit_log()
    assert "HIDDEN" not in dump_audit_log()


@pytest.mark.parametrize("page", ["/accounts/password/", "/admin/password_change/"])
def test_own_password_change_is_audited(admin, page):
    form = dict.fromkeys(["new_password1", "new_password2"], "HIDDEN 1234")
    admin.post(page, data=form | {"old_password": PASSWORD})
    assert User.objects.get(username="admin").check_password("HIDDEN 1234")
    entry = get_latest_entry("record.changed")
    assert (entry.actor, entry.target) == ("admin", "admin")
    assert entry.details == {"password": recording.REDACTED}


def test_membership_attribute_and_password_changes_are_audited(admin):
    form = {"username": "kim", "password1": "HIDDEN 1234", "password2": "HIDDEN 1234"}
    admin.post(get_admin_url(User, "add"), data=EMPTY_INLINES | form)
    kim, role = User.objects.get(username="kim"), Group.objects.get(name="Sales")
    assert get_latest_entry("record.added").target == "kim"
    admin.post(f"/admin/auth/user/{kim.pk}/password/", data=form)
    assert get_latest_entry("record.changed").details == {"password": recording.REDACTED}
    assert "HIDDEN" not in dump_audit_log()

    form = EMPTY_INLINES | {"username": "kim", "is_active": "on", "attributes-TOTAL_FORMS": 1}
    form |= {"attributes-0-name": "region", "attributes-0-value": "West"}
    admin.post(get_admin_url(User, "change", kim.pk), data=form | {"groups": role.pk})
    attribute, user = AuditEntry.objects.filter(target="kim", actor="admin").order_by("-id")[:2]
    assert user.details == {"groups": ["", "Sales"]}
    assert attribute.details[0]["value"] == ["", "West"]

    form |= {"attributes-INITIAL_FORMS": 1, "attributes-0-id": kim.attributes.get().pk}
    admin.post(get_admin_url(User, "change", kim.pk), data=form | {"attributes-0-DELETE": "on"})
    attribute, user = AuditEntry.objects.filter(target="kim", actor="admin").order_by("-id")[:2]
    assert user.details == {"groups": ["Sales", ""]}
    assert attribute.details == [{"attribute": "region = West", "DELETE": ["", "True"]}]


def test_template_grant_and_policy_changes_are_audited(admin):
    role = Group.objects.get(name="Shoppers")
    form = EMPTY_INLINES | {"name": "hello", "weight": 1, "subject": "Hi", "html": "Hi"}
    admin.post(get_admin_url(MailTemplate, "add"), data=form | {"roles": role.pk})
    page = get_admin_url(MailTemplate, "change", MailTemplate.objects.get(name="hello").pk)
    admin.post(page, data=form | {"html": "Bye", "_publish": ""})
    entries = AuditEntry.objects.filter(target="hello", actor="admin").order_by("id")
    assert [entry.action for entry in entries] == [
        *("record.added", "grant.added"),
        *("record.changed", "grant.removed", "version.published"),
    ]
    assert entries[2].details["html"] == ["<p>Hi</p>", "<p>Bye</p>"]

    access_url = reverse("admin:database_datasource_access", args=[DataSource.objects.get().pk])
    admin.post(f"{access_url}?role={role.pk}", data={"allow_all": ""})
    entry = get_latest_entry("policy.changed")
    assert (entry.actor, entry.details["role"]) == ("admin", "Shoppers")


@pytest.fixture
def fail_audit_insert(monkeypatch):
    original_insert = recording.insert_instance

    def set_failing_action(action):
        def insert_entry(entry):
            if entry.action == action:
                raise DatabaseError("disk full")
            return original_insert(entry)

        monkeypatch.setattr(recording, "insert_instance", insert_entry)

    return set_failing_action


@pytest.mark.parametrize("action", [Action.CALL_REQUESTED, Action.CALL_APPROVED])
@pytest.mark.parametrize(
    "approval_level", [ApprovalLevel.REQUESTER, ApprovalLevel.NONE], ids=["approved", "waived"]
)
def test_effect_does_not_run_if_its_audit_insert_fails(
    example, sales, add_tool, fail_audit_insert, action, approval_level
):
    recorded_actions = []

    @add_tool()
    def pay() -> str:
        """Pay."""
        entries = AuditEntry.objects.filter(target="pay").order_by("id")
        recorded_actions.append(list(entries.values_list("action", flat=True)))
        return "Paid."

    def call_and_approve():
        response = sales.post("tools/pay/call/", json={})
        if response.ok and approval_level == ApprovalLevel.REQUESTER:
            response = sales.post(f"calls/{response.json()['id']}/approve/")
        return response.status_code

    ApprovalRule.objects.create(tool=Tool.objects.get(name="pay"), need=approval_level)
    fail_audit_insert(action)
    assert call_and_approve() == 500
    example.run_periodic_tasks()
    assert recorded_actions == []
    assert not ToolCall.objects.exclude(status="waiting_approval").exists()

    fail_audit_insert(None)
    assert call_and_approve() == 200
    ((*_earlier, requested, approved),) = recorded_actions
    assert {requested, approved} == {"call.requested", "call.approved"}


def test_no_email_is_queued_and_no_row_returned_if_audit_insert_fails(
    example, sales, smtp, fail_audit_insert
):
    call = request_thank_you_email(sales)
    fail_audit_insert(Action.CALL_APPROVED)
    assert sales.post(f"calls/{call['id']}/approve/").status_code == 500
    example.run_periodic_tasks()
    assert set(OutboxMessage.objects.values_list("state", flat=True)) == {"held"}

    fail_audit_insert(Action.CALL_FINISHED)
    query = {"source": "sales", "table": "customers"}
    response = sales.post("tools/query_records/call/", json=query)
    assert response.status_code == 500
    assert "@example" not in response.text
