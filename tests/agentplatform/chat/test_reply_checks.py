"""The turn runner gets a small model through its usual mistakes."""

import json

from django.contrib.auth.models import Group

from agentplatform.llm.models import Usage
from tests.conftest import SYSTEM
from tests.support.clients import extract_text
from tests.support.model import (
    REFERENCE_PROMPT,
    make_reply_sequence,
    make_sse_reply,
    make_text_reply,
    make_tool_call_reply,
    merge_tool_call_replies,
)
from tools_app.access.grants import revoke_permissions
from tools_app.database.models import TableAccessRule
from tools_app.models import Tool

COUNT_CALL = make_tool_call_reply("run_sql", sql="SELECT COUNT(*) FROM customers")
FAILING_CALL = make_tool_call_reply("run_sql", sql="SELECT revenue FROM customers")
DESCRIBED_CALL = "I would run:\n```sql\nSELECT COUNT(*) FROM customers\n```"
WARNING = "No data was read for this answer"


def get_tool_names(request):
    return [tool["function"]["name"] for tool in request["tools"]]


def list_tool_choices(model):
    return [request.get("tool_choice") for request in model.recent_requests]


def test_described_call_is_requested_again_and_its_text_is_retracted(sales, model):
    cut_off_reply = make_sse_reply({"content": "Use run_sql with"}, finish_reason="length")
    for description in (make_text_reply(DESCRIBED_CALL), cut_off_reply):
        model.reset()
        model.set_script(make_reply_sequence(description, COUNT_CALL), make_text_reply("Counted."))
        events = sales.stream_message()
        assert list_tool_choices(model) == [None, "required", None]
        assert extract_text(event for event in events if event.get("step") == 0) == ""
        steps = sales.get_last_turn(events[0]["conversation"])["steps"]
        assert [(step["text"], len(step["calls"])) for step in steps] == [("", 1), ("Counted.", 0)]
    assert Usage.objects.count() == 6


def test_first_reply_stands_if_the_required_call_fails_or_starts_an_unproposed_action(sales, model):
    email_call = make_tool_call_reply("send_email", template="thank_you", to=["kim@example.com"])
    for second_reply in ({"status": 400, "body": {}}, make_text_reply("No."), email_call):
        model.set_script(make_reply_sequence(make_text_reply(DESCRIBED_CALL), second_reply))
        turn = sales.send_message()
        assert (turn["status"], turn["answer"], turn["tool_calls"]) == ("done", DESCRIBED_CALL, [])


def test_ordinary_answers_are_not_requested_again(sales, model):
    for script in [
        [make_text_reply("I can calculate that, or use send_email if you like.")],
        [COUNT_CALL, make_text_reply(f"There are 31. {DESCRIBED_CALL}")],
        [FAILING_CALL, make_text_reply("The run_sql call found no such column.")],
    ]:
        model.reset()
        model.set_script(*script)
        assert sales.send_message()["answer"] == script[-1]["text"]
        assert list_tool_choices(model) == [None] * len(script)


def test_rejected_call_is_not_run_again(sales, model):
    respaced = make_tool_call_reply("run_sql", sql="SELECT revenue\nFROM  customers;")
    model.set_script(FAILING_CALL, respaced, COUNT_CALL, make_text_reply("Counted."))
    turn = sales.send_message()
    assert [call["status"] for call in turn["tool_calls"]] == ["invalid", "ok"]
    assert model.tool_replies[1].startswith("Error (repeated)")

    model.set_script(*(make_tool_call_reply("run_sql", sql=f"SELECT x{n}") for n in range(8)))
    turn = sales.send_message()
    assert len(turn["tool_calls"]) == 4 and "could not write a valid call" in turn["answer"]


def test_figures_without_data_are_marked(sales, model):
    def is_marked(*steps, message="Please.", **options):
        model.set_script(*steps[:-1], make_text_reply(steps[-1]))
        turn = sales.send_message(message, **options)
        assert sales.get_last_turn(turn["conversation"])["answer"] == turn["answer"]
        return WARNING in turn["answer"]

    assert is_marked("Sales were 1,456,600.")
    assert is_marked("上个月销售额为50万。")
    assert is_marked(FAILING_CALL, "You have twelve customers.")
    assert is_marked(FAILING_CALL, make_tool_call_reply("calculate", expression="6*7"), "It is 42.")
    assert not is_marked(FAILING_CALL, "I could not find the top 3.", message="The top 3?")
    assert not is_marked("1. Today is January 10, 2027.\n2. Order S5004 is due 2027-02-01 09:30.")
    assert not is_marked(COUNT_CALL, "There are 31.")
    empty_call = make_tool_call_reply("run_sql", sql="SELECT AVG(id) FROM customers WHERE id > 900")
    assert is_marked(empty_call, "The average is 17.5.")
    assert not is_marked(empty_call, "0 customers have an id over 900.")

    model.set_script(make_tool_call_reply("run_sql", sql="SELECT 1456600"), make_text_reply("Yes."))
    conversation = sales.send_message()["conversation"]
    assert not is_marked("It was 1,456,600.", conversation=conversation)
    assert is_marked("It was 456,600.", conversation=conversation)


def test_claim_to_have_sent_an_email_is_contradicted_unless_one_was_approved(sales, model):
    def is_contradicted(answer, message=REFERENCE_PROMPT):
        model.set_script(COUNT_CALL, make_text_reply(answer))
        return "No email was sent for this message" in sales.send_message(message)["answer"]

    assert is_contradicted("I have sent them the letter.")
    assert is_contradicted("Done. The letters have been successfully emailed!")
    assert is_contradicted("感谢信已向三位客户发送。", "给前三名客户发感谢信")
    assert not is_contradicted("No letters were sent, because nobody qualifies.")
    assert not is_contradicted("31 invoices were sent.", "How many invoices went out?")

    email = {"template": "thank_you", "to": ["kim@example.com"], "data": {"name": "Kim"}}
    model.set_script(make_tool_call_reply("send_email", **email), make_text_reply("It was sent."))
    turn = sales.send_message("Send Kim a letter.")
    sales.approve_call(turn["tool_calls"][-1])
    assert sales.wait_for_turn_end(turn["conversation"])["answer"] == "It was sent."


def test_waiting_workflow_is_neither_repeated_nor_reported_as_done(sales, model):
    calls = merge_tool_call_replies(make_tool_call_reply("thank_top_customers"), COUNT_CALL)
    model.set_script(calls, make_text_reply("The letters have been sent."))
    assert "still waiting for approval" in sales.send_message(REFERENCE_PROMPT)["answer"]
    assert "for send_email" not in model.last_messages[-1]["content"]


def test_first_request_is_short_and_later_ones_extend_it(sales, model):
    model.set_script(COUNT_CALL, make_text_reply("Counted."))
    sales.send_message(REFERENCE_PROMPT)
    first, second = model.recent_requests
    del first["authorization"]  # A header, which the scripted server records with the body.
    assert len(json.dumps(first, ensure_ascii=False, separators=",:").encode()) <= 5600
    assert "query_records" not in get_tool_names(first)
    assert get_tool_names(second) == [*get_tool_names(first), "export_result", "make_chart"]
    assert second["tools"][:-2] == first["tools"] and second["messages"][:2] == first["messages"]

    revoke_permissions(Group.objects.get(name="Sales"), Tool.objects.filter(name="run_sql"), SYSTEM)
    sales.send_message()
    assert "query_records" in get_tool_names(model.recent_requests[-1])
    assert "related columns: customer.*" in model.last_messages[0]["content"]


def test_prompt_values_follow_each_users_policy(sales, finance, model):
    def get_prompt(client, message):
        client.send_message(message)
        return "\n".join(message["content"] for message in model.last_messages)

    model.set_script(make_text_reply("Yes."))
    (_id, name), *_rows = finance.get_tool_result(
        "run_sql", sql="SELECT id, name FROM customers WHERE city = 'Beijing'"
    )["rows"]
    assert f"customers.name = '{name}'" in get_prompt(finance, f"Who is {name.lower()}?")
    prompt = get_prompt(sales, f"Who is {name.lower()}?")
    assert "CREATE VIEW monthly_sales" in prompt and "REFERENCES customers(id)" in prompt
    assert "'Hangzhou'" in prompt and "ordered_on DATE, -- 20" in prompt
    assert not any(text in prompt for text in ("Beijing", "1380000", "credit_limit"))

    unrelated = sales.send_message()["conversation"]
    model.set_script(make_text_reply("Your customers are in hangzhou."))
    quoting = sales.send_message()["conversation"]
    rule = TableAccessRule.objects.get(role__name="Sales", table__name="customers")
    del rule.columns["city"]
    rule.save()
    assert [sales.get_last_turn(key)["withheld"] for key in (unrelated, quoting)] == [False, True]
    assert "Hangzhou'" not in get_prompt(sales, "Please.")


def test_email_is_prepared_despite_a_small_models_slips(sales, model):
    query = make_tool_call_reply("run_sql", sql="SELECT name, email FROM customers LIMIT 2")
    email = {"template": "thank_you", "to": ["name1", "name2"]}
    rows = sales.get_tool_result("run_sql", **query["tool_calls"][0]["arguments"])["rows"]
    copied_cells = {"to": [row[1] for row in rows], "variables": {"name": rows[0][0]}}
    other_recipient = {"to": [rows[0][1], "kim@example.com"]}
    model.set_script(
        merge_tool_call_replies(query, make_tool_call_reply("send_email", **email, result="top")),
        make_tool_call_reply("send_email", **email, result="$RESULT", to_column="name"),
        make_tool_call_reply("send_email", **email | other_recipient, result="$RESULT"),
        make_tool_call_reply("send_email", **email | copied_cells, result="$RESULT"),
    )
    calls = sales.send_message(REFERENCE_PROMPT)["tool_calls"]
    assert [call["status"] for call in calls] == ["ok", "invalid", "invalid", "waiting_approval"]
    assert calls[1]["error"] == "Set to_column to the column of email addresses: email."
    previews = calls[3]["card"]["previews"]
    assert [
        name in preview["text"] for (name, _email), preview in zip(rows, previews, strict=True)
    ] == [True, True]
    assert 'for send_email, with result="r' in model.recent_requests[1]["messages"][-1]["content"]
    assert model.last_messages[1]["content"].endswith("AND sales > 500000 ...)")


def test_model_is_reminded_to_send_only_if_email_is_the_verb(sales, model):
    model.set_script(COUNT_CALL, make_text_reply("Counted."))
    expected = {"Email the best three.": True, "给他们发邮件": True, "Who has no email?": False}
    for message, is_reminded in expected.items():
        sales.send_message(message)
        assert ("for send_email" in model.last_messages[-1]["content"]) == is_reminded

    model.set_script(COUNT_CALL, make_text_reply('{"template": "thank_you", "result": "r1"}'))
    sales.send_message("Email the best three.")
    assert list_tool_choices(model)[-1] == "required"


def test_email_headers_are_offered_only_when_the_user_mentions_one(sales, model):
    model.set_script(make_text_reply("Yes."))
    for message, is_offered in [("Thank Kim.", False), ("Thank Kim, and cc Lee.", True)]:
        sales.send_message(message)
        assert ("reply_to" in json.dumps(model.recent_requests[-1])) == is_offered


def test_resumed_turn_can_quote_its_earlier_calls(sales, model):
    email_call = make_tool_call_reply(
        "send_email", template="thank_you", to=["kim@example.com"], data={"name": "Kim"}
    )
    model.set_script(COUNT_CALL, email_call, make_text_reply(DESCRIBED_CALL))
    turn = sales.send_message()
    sales.approve_call(turn["tool_calls"][-1])
    assert sales.wait_for_turn_end(turn["conversation"])["answer"] == DESCRIBED_CALL
