import time

import pytest
from django.contrib.auth.models import Group, Permission, User
from starlette.responses import HTMLResponse, RedirectResponse

from audit_app.admin_mixins import get_change_url
from audit_app.models import AuditEntry
from tests.support.model import make_text_reply, make_tool_call_reply
from tests.tools_app.mcp.fake_server import TOKEN, run_fake_crm
from tools_app.mcp.models import RemoteTool, Server
from tools_app.models import Tool, ToolCall
from tools_app.notifications.models import Notification


@pytest.fixture
def crm(admin):
    with run_fake_crm() as crm:
        form = {"name": "crm", "url": crm.url, "new_secret": TOKEN, "_read_tools": ""}
        assert "3 new" in admin.post("/admin/mcp/server/add/", data=form).text
        yield crm


both_protocols = pytest.mark.parametrize("is_legacy", [False, True], ids=["current", "handshake"])


def get_remote_tool(name):
    return RemoteTool.objects.get(tool__name=name)


def submit_review(admin, name, **fields):
    form = {"enabled": "on", "roles": Group.objects.get(name="Sales").pk}
    form["revision"] = get_remote_tool(name).tool.revision
    return admin.post(get_change_url(get_remote_tool(name)), data=form | fields)


def resync_tools(admin, crm, **fields):
    form = {"url": crm.url, "_read_tools": ""} | fields
    return admin.post(get_change_url(Server.objects.get()), data=form).text


def get_tool_state(name):
    return (
        get_remote_tool(name).tool.enabled,
        get_remote_tool(name).read_only,
        get_remote_tool(name).state,
    )


def get_audit_actions(site, call):
    return site.get_audit_trail(ToolCall.objects.get(pk=call["id"]).trace_id)


def test_imported_tools_are_disabled_and_ignore_read_only_hints(crm, admin, sales):
    names = ["crm_contacts", "crm_notes_add", "crm_report"]
    assert [tool.name for tool in Tool.objects.filter(provider="mcp")] == names
    assert {get_tool_state(name) for name in names} == {(False, False, "new")}
    assert sales.call_tool("crm_contacts", city="Oslo")["status"] == "denied"
    submit_review(admin, "crm_contacts")
    assert sales.call_tool("crm_contacts", city="Oslo")["status"] == "waiting_approval"
    assert TOKEN not in f"{Server.objects.values()[0]} {list(AuditEntry.objects.values())}"
    assert TOKEN not in admin.get(get_change_url(Server.objects.get())).text


@both_protocols
def test_read_runs_immediately_and_write_requires_approval(
    crm, is_legacy, example, admin, sales, model
):
    crm.is_legacy = is_legacy
    submit_review(admin, "crm_contacts", read_only="on")
    submit_review(admin, "crm_notes_add")
    model.set_script(
        make_tool_call_reply("crm_contacts", city="上海"),
        make_tool_call_reply("crm_notes_add", text="Hi"),
        make_text_reply("Done."),
    )
    turn = sales.send_message()
    read_call, write_call = turn["tool_calls"]
    assert read_call["result"]["rows"] == [["Kim", "上海"], ["李雷", "上海"]]
    assert (write_call["card"]["facts"], crm.notes) == ({"text": "Hi"}, [])
    assert sales.approve_call(write_call)["result"] == "Noted."
    assert sales.wait_for_turn_end(turn["conversation"])["answer"] == "Done."
    assert crm.notes == ["Hi"]
    assert get_audit_actions(example, write_call)[-2:] == ["call.approved", "call.finished ok"]


@both_protocols
def test_remote_tool_is_denied_timed_out_and_audited(
    crm, is_legacy, example, admin, sales, finance
):
    crm.is_legacy = is_legacy
    submit_review(admin, "crm_report", read_only="on")
    assert sales.get_tool_result("crm_report", size=3) == "xxx"
    request_count = len(crm.tokens)
    assert get_audit_actions(example, finance.call_tool("crm_report")) == ["call.denied denied"]
    assert get_audit_actions(example, sales.call_tool("crm_report", size="big")) == [
        "call.finished invalid"
    ]
    assert len(crm.tokens) == request_count

    Tool.objects.filter(name="crm_report").update(time_limit=0.5)
    started_at, slow_call = time.monotonic(), sales.call_tool("crm_report", seconds=30)
    assert time.monotonic() - started_at < 3
    assert (slow_call["error_code"], get_audit_actions(example, slow_call)) == (
        "timeout",
        ["call.finished failed"],
    )


def test_resync_disables_only_changed_or_removed_tools(crm, admin):
    for name in ("crm_contacts", "crm_notes_add", "crm_report"):
        submit_review(admin, name, read_only="on")
    assert "0 new, 0 changed, 0 no longer" in resync_tools(admin, crm)
    crm.redefine_notes_tool()
    crm.server.remove_tool("report")
    assert "0 new, 1 changed, 1 no longer" in resync_tools(admin, crm)
    assert get_tool_state("crm_contacts") == (True, True, "reviewed")
    assert get_tool_state("crm_notes_add") == (False, False, "changed")
    assert get_tool_state("crm_report") == (False, False, "gone")
    assert "no longer offers" in submit_review(admin, "crm_report").text
    assert Notification.objects.count() == 2


def test_changed_definition_is_detected_before_a_call(crm, example, admin, sales):
    submit_review(admin, "crm_notes_add", read_only="on")
    crm.redefine_notes_tool()
    call = sales.call_tool("crm_notes_add", text="Hi")
    assert (get_tool_state("crm_notes_add"), crm.notes) == ((False, False, "changed"), [])
    assert get_audit_actions(example, call) == ["record.changed", "call.denied denied"]


def test_approval_is_bound_to_the_definition_fingerprint(crm, admin, sales):
    submit_review(admin, "crm_notes_add")
    first, second = (sales.call_tool("crm_notes_add", text=text) for text in "ab")
    crm.redefine_notes_tool()
    assert sales.approve_call(first)["status"] == "denied"
    submit_review(admin, "crm_notes_add")
    assert sales.approve_call(second)["status"] == "denied"
    assert sales.approve_call(sales.call_tool("crm_notes_add", text="c"))["status"] == "ok"
    assert crm.notes == ["published c"]


def test_stale_review_form_cannot_enable_a_changed_tool(crm, admin):
    stale_revision = get_remote_tool("crm_notes_add").tool.revision
    crm.redefine_notes_tool()
    resync_tools(admin, crm)
    assert "Reload it" in submit_review(admin, "crm_notes_add", revision=stale_revision).text
    assert get_tool_state("crm_notes_add") == (False, False, "changed")


def test_changing_the_url_clears_the_token_and_disables_tools(crm, admin):
    submit_review(admin, "crm_contacts", read_only="on")
    with run_fake_crm() as other_server:
        assert "rejected the bearer token" in resync_tools(admin, other_server)
        assert set(other_server.tokens) == {None}
    assert get_tool_state("crm_contacts") == (False, False, "changed")


def test_tool_admin_can_disable_but_not_enable_a_remote_tool(crm, example, admin):
    User.objects.create_user("editor", is_staff=True).user_permissions.set(Permission.objects.all())
    editor = example.create_session_client("editor")
    url = get_change_url(get_remote_tool("crm_notes_add").tool)

    def save_and_get_enabled(client, **fields):
        assert client.post(url, data={"time_limit": 9, "reply_limit": 900} | fields).history
        return get_remote_tool("crm_notes_add").tool.enabled

    submit_review(admin, "crm_notes_add")
    assert save_and_get_enabled(editor, enabled="on") and not save_and_get_enabled(editor)
    submit_review(admin, "crm_notes_add")
    crm.redefine_notes_tool()
    resync_tools(admin, crm)
    assert not save_and_get_enabled(editor, enabled="on") and not save_and_get_enabled(
        admin, enabled="on"
    )
    assert get_change_url(get_remote_tool("crm_notes_add")) in admin.get(url).text


@both_protocols
def test_upstream_error_reaches_the_model_but_not_the_audit_log(
    crm, is_legacy, admin, sales, model
):
    crm.is_legacy = is_legacy
    submit_review(admin, "crm_contacts", read_only="on")
    model.set_script(
        make_tool_call_reply("crm_contacts", city="Atlantis"),
        make_tool_call_reply("crm_contacts", city="?"),
        make_text_reply("No."),
    )
    assert [call["status"] for call in sales.send_message()["tool_calls"]] == ["failed", "failed"]
    locked_reply, invalid_params_reply = model.tool_replies
    assert "Kim's record is locked" in locked_reply and "Name a city" in invalid_params_reply
    assert TOKEN not in invalid_params_reply and invalid_params_reply.count("</data>") == 1
    audit_log = str(list(AuditEntry.objects.values()))
    assert "reported an error" in audit_log and "Kim" not in audit_log


def test_oversized_and_non_mcp_responses_give_clear_errors(crm, admin, sales):
    submit_review(admin, "crm_report", read_only="on")
    assert "more than 4 MB" in sales.call_tool("crm_report", size=5_000_000)["error"]
    with run_fake_crm() as other_server:
        for crm.response_override in (
            HTMLResponse("<p>Sign in"),
            RedirectResponse(other_server.url),
        ):
            assert "invalid MCP response" in sales.call_tool("crm_report")["error"]
        assert other_server.tokens == []
    assert get_tool_state("crm_report") == (True, True, "reviewed")


def test_colliding_or_long_names_get_unique_local_names(crm, admin):
    for name in ("notes_add", "n" * 100, "n" * 101):
        crm.server.add_tool(lambda: "", name=name)
    assert "3 new" in resync_tools(admin, crm)
    assert max(len(tool.name) for tool in Tool.objects.filter(provider="mcp")) == 64


def test_only_administrators_edit_and_server_deletion_removes_tools(crm, example, admin):
    User.objects.create_user("editor", is_staff=True).user_permissions.set(Permission.objects.all())
    editor, url = example.create_session_client("editor"), get_change_url(Server.objects.get())
    assert submit_review(editor, "crm_contacts", read_only="on").status_code == 403
    assert editor.post(url, data={"url": crm.url}).status_code == 403
    assert editor.get(url).status_code == 200
    admin.post(url.replace("change", "delete"), data={"post": "yes"})
    assert not Tool.objects.filter(provider="mcp").exists()
