import threading
from datetime import timedelta

from django.contrib.auth.models import Group, User

from agentplatform.chat.models import Assistant, Turn
from agentplatform.core.leases import get_lease_expiry
from tests.support.model import (
    REFERENCE_SCRIPT,
    make_text_reply,
    make_tool_call_reply,
    merge_tool_call_replies,
)
from tools_app.database.models import TableAccessRule
from tools_app.models import Tool


def test_read_only_calls_run_concurrently_and_results_match_call_ids(sales, add_tool, model):
    barrier = threading.Barrier(3, timeout=4)

    @add_tool(read_only=True)
    def meet(word: str) -> str:
        """Wait for the others."""
        barrier.wait()
        return word

    model.set_script(
        merge_tool_call_replies(*(make_tool_call_reply("meet", word=word) for word in "abc")),
        make_text_reply("Met."),
    )
    assert sales.send_message()["answer"] == "Met."
    assistant_message, *tool_messages = model.last_messages[2:]
    assert [(message["tool_call_id"], message["content"]) for message in tool_messages] == [
        (call["id"], word)
        for call, word in zip(assistant_message["tool_calls"], "abc", strict=True)
    ]


def test_duplicate_call_id_and_invalid_tool_name_are_tolerated(sales, model):
    def make_step(name, expression):
        return {
            "tool_calls": [{"id": "x:0", "name": name, "arguments": {"expression": expression}}]
        }

    model.set_script(
        make_step("calculate", "1+1"),
        make_step("calculate", "2+2"),
        make_step("crm query", ""),
        make_text_reply("Ok"),
    )
    assert [call["result"] for call in sales.send_message()["tool_calls"]] == ["2", "4", None]
    assert model.last_messages[-2]["tool_calls"][0]["function"]["name"] == "unknown_tool"


def test_user_gets_an_answer_after_max_rounds(sales, model):
    Assistant.objects.update(max_rounds=2)
    tool_call = make_tool_call_reply("calculate", expression="1")
    model.set_script(tool_call, tool_call, make_text_reply("So far: 1."))
    assert sales.send_message()["answer"] == "So far: 1."
    assert [request.get("tool_choice") for request in model.recent_requests] == [None, None, "none"]

    model.set_script(tool_call, tool_call, tool_call)
    answer = sales.send_message()
    assert (answer["status"], len(answer["tool_calls"])) == ("done", 2)
    assert "stopped after 2 rounds" in answer["answer"]


def test_stored_conversation_is_replayed_unchanged(sales, model):
    model.set_script(make_tool_call_reply("calculate", expression="6*7"), make_text_reply("42."))
    first = sales.send_message("六乘七？")
    sent_messages = model.last_messages
    model.set_script(make_text_reply("Yes."))
    sales.send_message("Sure?", conversation=first["conversation"])
    added_messages = [{"role": "assistant", "content": "42."}, {"role": "user", "content": "Sure?"}]
    assert model.last_messages == sent_messages + added_messages
    assert [message["role"] for message in sent_messages].count("system") == 1


def test_system_prompt_names_only_permitted_resources(sales, finance, model):
    model.set_script(make_text_reply("Hello."))
    sales.send_message(), finance.send_message()
    sales_prompt, finance_prompt = (
        request["messages"][0]["content"] for request in model.recent_requests
    )
    for word in ("payments", "credit_limit"):
        assert word in finance_prompt and word not in sales_prompt
    assert "thank_you(name)" in sales_prompt and "华东" in sales_prompt


def test_assistant_restricts_tools_but_never_grants_them(example, admin, model):
    model.set_script(
        make_tool_call_reply("query_records", table="customers"), make_text_reply("No.")
    )
    answer = admin.send_message(assistant="storefront")
    assert "not available to this assistant" in answer["tool_calls"][0]["error"]

    Assistant.objects.get(name="storefront").tools.set(Tool.objects.all())
    assert (
        example.create_api_client("shopper").send_message()["tool_calls"][0]["status"] == "denied"
    )
    assert "query_records" not in str(model.recent_requests[-1]["tools"])


def test_rejected_approval_is_reported_to_the_model(sales, model):
    model.set_script(*REFERENCE_SCRIPT)
    answer = sales.send_message()
    sales.send_json(f"calls/{answer['tool_calls'][1]['id']}/reject/")
    assert sales.wait_for_turn_end(answer["conversation"])["status"] == "done"
    assert model.tool_replies[-1].startswith("Error (rejected)")


def test_turn_resumes_once_after_all_calls_are_decided(sales, model):
    email_call = make_tool_call_reply(
        "send_email", template="thank_you", to="a@example.com", data={"name": "A"}
    )
    model.set_script(merge_tool_call_replies(email_call, email_call), make_text_reply("Both."))
    answer = sales.send_message()
    sales.approve_call(answer["tool_calls"][0])
    assert sales.get_last_turn(answer["conversation"])["status"] == "waiting_approval"
    sales.approve_call(answer["tool_calls"][1])
    assert sales.wait_for_turn_end(answer["conversation"])["answer"] == "Both."
    assert model.stats.requests == 2


def test_new_message_cancels_pending_approval(sales, model):
    model.set_script(*REFERENCE_SCRIPT)
    first = sales.send_message()
    model.set_script(make_text_reply("Fine."))
    assert sales.send_message("No, wait.", conversation=first["conversation"])["answer"] == "Fine."
    assert model.tool_replies[-1].startswith("Error (cancelled)")
    assert sales.post(f"calls/{first['tool_calls'][1]['id']}/approve/").status_code == 409


def test_turn_with_expired_lease_is_interrupted_and_unblocks_conversation(example, sales, model):
    model.set_script(make_text_reply("Hello."))
    conversation = sales.send_message()["conversation"]
    Turn.objects.update(status="running")
    example.run_periodic_tasks()
    response = sales.post("chat/", json={"message": "Hello?", "conversation": conversation})
    assert response.status_code == 409

    Turn.objects.update(lease_expires_at=get_lease_expiry() - timedelta(minutes=1))
    example.run_periodic_tasks()
    assert "restarted" in sales.get_last_turn(conversation)["error"]
    assert sales.send_message(conversation=conversation)["status"] == "done"


def test_reduced_permissions_withhold_data_and_derived_answers(sales, model):
    model.set_script(REFERENCE_SCRIPT[0], make_text_reply("The best is PLANTED."))
    first = sales.send_message()
    conversation, (query,) = first["conversation"], first["tool_calls"]
    model.set_script(make_text_reply("As I said: PLANTED."))
    sales.send_message(conversation=conversation)
    email_call = sales.call_tool("send_email", template="thank_you", result=query["result"]["id"])

    user = User.objects.get(username="sales_east")
    user.attributes.create(name="region", value="West China")
    user.groups.add(Group.objects.get(name="Shoppers"))
    assert "PLANTED" in sales.get_last_turn(conversation)["answer"], "added roles withhold nothing"

    access_rule = TableAccessRule.objects.get(role__name="Sales", table__name="monthly_sales")
    access_rule.columns["email"] = "partial"
    access_rule.save()
    model.set_script(make_text_reply("Hello."))
    sales.send_message(conversation=conversation)
    visible = [
        sales.get_json(f"conversations/{conversation}/"),
        sales.get_json(f"calls/{query['id']}/"),
        sales.get_json("approvals/"),
        model.last_messages,
    ]
    assert "PLANTED" not in str(visible) and "@" not in str(visible)
    assert [turn["withheld"] for turn in visible[0]["turns"]] == [True, True, False]
    assert sales.get(f"results/{query['result']['id']}/").status_code == 403
    assert sales.approve_call(email_call)["status"] == "denied"
