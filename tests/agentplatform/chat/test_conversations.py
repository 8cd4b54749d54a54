import pytest
from django.contrib.auth.models import Group, User

from agentplatform.chat.models import Assistant, Turn
from tests.conftest import SYSTEM
from tests.support.model import (
    REFERENCE_SCRIPT,
    make_reply_sequence,
    make_text_reply,
    make_tool_call_reply,
)
from tools_app.access.grants import ANSWER, grant_permissions, revoke_permissions
from tools_app.database.models import TableAccessRule
from tools_app.models import Result, Tool, ToolCall


def test_search_rename_export_and_delete(sales, finance, model):
    model.set_script(REFERENCE_SCRIPT[0], make_text_reply("![x](http://127.0.0.1/x) <img src=x>"))
    conversation = sales.send_message("First")["conversation"]
    other_conversation = sales.send_message("100% other")["conversation"]
    sales.send_message("About 华东 pumps", conversation=conversation)
    path = f"conversations/{conversation}/"

    def search_ids(query):
        return [
            result["id"]
            for result in sales.get("conversations/", params={"q": query}).json()["results"]
        ]

    assert (search_ids("PUMPS 华东"), search_ids("%"), search_ids("")) == (
        [conversation],
        [other_conversation],
        [conversation, other_conversation],
    )
    assert sales.patch(path, json={"title": " "}).status_code == 400
    sales.patch(path, json={"title": "Best ones"})
    exported = sales.get(f"{path}export/").text
    assert exported.startswith("# Best ones\n\n> First") and "example.com" in exported
    assert "![" not in exported and "<img" not in exported
    for response in (
        finance.delete(path),
        finance.patch(path, json={"title": "a"}),
        finance.get(f"{path}export/"),
    ):
        assert response.status_code == 404

    model.set_script(*REFERENCE_SCRIPT)
    sales.send_message(conversation=conversation)
    assert sales.delete(path).status_code == 204
    assert (search_ids(""), Result.objects.count(), sales.get_json("approvals/")["results"]) == (
        [other_conversation],
        1,
        [],
    )


def test_retry_regenerates_answer_without_rerunning_tools(sales, model):
    model.set_script(
        make_tool_call_reply("current_time"),
        make_reply_sequence({"status": 404}, make_text_reply("First."), make_text_reply("Second.")),
    )
    conversation = sales.send_message()["conversation"]
    answers = [sales.send_json(f"conversations/{conversation}/retry/")["answer"] for _ in range(2)]
    assert answers == ["First.", "Second."] and "First." not in str(model.last_messages)
    assert [step["text"] for step in sales.get_last_turn(conversation)["steps"]] == ["", "Second."]
    assert ToolCall.objects.count() == 1


def test_capabilities_follow_user_permissions(example, sales, finance):
    def list_capability_names(client, assistant="back_office"):
        capabilities = client.get_json(f"assistants/{assistant}/abilities/")
        return {item["name"] for items in capabilities.values() for item in items}

    assert {"payments", "overdue", "send_overdue_statements"} <= list_capability_names(
        finance
    ) - list_capability_names(sales)
    assert {"customers", "thank_you", "query_records"} <= list_capability_names(sales)
    assert sales.get("assistants/storefront/abilities/").status_code == 403


def test_rated_answer_in_admin_follows_reader_permissions(admin, sales, finance, model):
    model.set_script(REFERENCE_SCRIPT[0], make_text_reply("PLANTED"))
    turn = sales.send_message()["turn"]
    change_url = f"/admin/chat/turn/{turn}/change/"
    assert "PLANTED" not in admin.get(change_url).text
    assert finance.post(f"turns/{turn}/rating/", json={"rating": 1}).status_code == 404
    sales.post(f"turns/{turn}/rating/", json={"rating": -1, "comment": "Wrong month"})
    assert (
        "Wrong month" in admin.get("/admin/chat/turn/").text
        and "PLANTED" in admin.get(change_url).text
    )
    TableAccessRule.objects.filter(role__name="Administrators").delete()
    assert "PLANTED" not in admin.get(change_url).text


@pytest.fixture
def helpdesk(example):
    """Return a client that can take over back_office conversations but cannot read any data."""
    role = Group.objects.create(name="Helpdesk")
    role.user_set.add(User.objects.create_user("helpdesk"))
    grant_permissions(role, [Assistant.objects.get(name="back_office")], SYSTEM, ANSWER)
    grant_permissions(
        Group.objects.get(name="Sales"), Tool.objects.filter(name="ask_for_person"), SYSTEM
    )
    return example.create_api_client("helpdesk")


def test_handover_allows_staff_replies_until_handed_back(sales, finance, helpdesk, model):
    model.set_script(make_text_reply("Hello."))
    conversation = sales.send_message("Hi")["conversation"]
    path = f"handovers/{conversation}/"
    assert helpdesk.get(path).status_code == 404
    model.set_script(
        REFERENCE_SCRIPT[0],
        make_tool_call_reply("ask_for_person"),
        make_text_reply("PLANTED. A person will come."),
    )
    sales.send_message("Help", conversation=conversation)
    assert [item["user"] for item in helpdesk.get_json("handovers/")["results"]] == ["sales_east"]
    assert (finance.get_json("handovers/")["results"], finance.get(path).status_code) == ([], 404)

    model.reset()
    assert (
        sales.send_message("Anyone?", conversation=conversation)["answer"] == ""
        and not model.stats.requests
    )
    snapshot = helpdesk.get_json(path)
    assert [(turn["question"], turn["answer"]) for turn in snapshot["turns"]] == [
        ("Hi", "Hello."),
        ("Help", ""),
        ("Anyone?", ""),
    ]
    assert "PLANTED" not in str(snapshot)
    for message in ("I am here.", "Try again."):
        assert helpdesk.post(f"{path}reply/", json={"message": message}).status_code == 204
    assert sales.get_last_turn(conversation)["steps"][0]["author"] == "helpdesk"

    helpdesk.post(f"{path}back/")
    assert helpdesk.get(path).status_code == 404
    model.set_script(make_text_reply("Back."))
    assert sales.send_message(conversation=conversation)["answer"] == "Back."
    assert (
        "Try again." in model.last_messages[-2]["content"]
        and model.last_messages[-3]["role"] == "user"
    )


def test_handover_is_rejected_when_assistant_has_no_staff(sales, model):
    for role in Group.objects.all():
        revoke_permissions(role, Assistant.objects.all(), SYSTEM, ANSWER)
    model.set_script(make_text_reply("Hello."))
    assert (
        sales.post(f"conversations/{sales.send_message()['conversation']}/person/").status_code
        == 403
    )
    assert Turn.objects.get().conversation.handover == ""
