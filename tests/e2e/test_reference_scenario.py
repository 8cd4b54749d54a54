"""The reference scenario through each interface. Only the model is scripted."""

import pytest

from agentplatform.demo.seed import sales_data
from audit_app.models import AuditEntry
from tests.e2e.reference_scenario import assert_thank_you_emails_sent, get_top_customers
from tests.support.clients import extract_text, extract_tool_calls
from tests.support.installation import Installation
from tests.support.model import (
    FINAL_ANSWER,
    REFERENCE_PROMPT,
    REFERENCE_PROMPT_ZH,
    REFERENCE_SCRIPT,
    make_text_reply,
    make_tool_call_reply,
)
from tests.support.prerequisites import get_dataset_path


@pytest.mark.parametrize(
    "sentence", [REFERENCE_PROMPT, REFERENCE_PROMPT_ZH], ids=["english", "chinese"]
)
def test_scenario_over_rest(example, sales, model, smtp, sentence):
    model.set_script(*REFERENCE_SCRIPT)
    expected = get_top_customers(sales_data.get_database_path())

    response = sales.send_message(sentence)
    query_call, email_call = response["tool_calls"]
    assert response["status"] == email_call["status"] == "waiting_approval"
    region = "East China" if sentence == REFERENCE_PROMPT else "华东"
    note = (
        "(First find the recipients with one run_sql call: SELECT name, email, sales, "
        f"collection_rate FROM monthly_sales WHERE region = '{region}' "
        "AND month = 'last_month' AND sales > 500000 ...)"
    )
    assert model.last_messages[1] == {"role": "user", "content": f"{sentence}\n{note}"}
    assert [tuple(row[:2]) for row in query_call["result"]["rows"]] == expected
    assert [preview["to"] for preview in email_call["card"]["previews"]] == [
        e for _, e in expected[:3]
    ]
    assert [call["id"] for call in sales.get_json("approvals/")["results"]] == [email_call["id"]]
    assert smtp.received == []

    assert sales.approve_call(email_call)["status"] == "ok"
    assert sales.wait_for_delivery(email_call) == {"sent": 3}
    assert_thank_you_emails_sent(smtp, expected[:3])
    assert sales.wait_for_turn_end(response["conversation"])["answer"] == FINAL_ANSWER
    assert example.get_audit_trail(response["turn"]) == [
        "turn.started",
        "call.finished ok",
        "call.requested waiting_approval",
        "call.approved",
        "call.finished ok",
        *["mail.settled sent"] * 3,
    ]
    audit_text = str(list(AuditEntry.objects.filter(trace_id=response["turn"]).values()))
    assert "monthly_sales" in audit_text
    assert not any(value in audit_text for customer in expected for value in customer)


def test_scenario_over_sse(sales, model, smtp):
    model.set_script(*REFERENCE_SCRIPT)
    events = sales.stream_message(REFERENCE_PROMPT)
    assert events[-1]["status"] == "waiting_approval"

    email_call = extract_tool_calls(events)[-1]
    sales.approve_call(email_call)
    sales.wait_for_delivery(email_call)
    assert_thank_you_emails_sent(smtp, get_top_customers(sales_data.get_database_path())[:3])


@pytest.mark.postgres
def test_scenario_over_websocket(example, model, smtp):
    model.set_script(*REFERENCE_SCRIPT, chunk_s=0.01)
    client = example.create_session_client("sales_east")
    with client.open_socket() as socket:
        email_call = extract_tool_calls(socket.send_message(REFERENCE_PROMPT))[-1]
        client.approve_call(email_call)
        events = socket.receive_until_paused()
    assert extract_text(events) == FINAL_ANSWER
    assert sum(event["kind"] == "text" for event in events) > 1
    client.wait_for_delivery(email_call)
    assert_thank_you_emails_sent(smtp, get_top_customers(sales_data.get_database_path())[:3])


@pytest.fixture
def installation(tmp_path, model, smtp):
    return Installation(
        tmp_path, OPENAI_BASE_URL=model.url, OPENAI_MODEL="scripted", EMAIL_URL=smtp.url
    )


@pytest.mark.full
def test_scenario_in_terminal_without_a_server(installation, model, smtp):
    model.set_script(*REFERENCE_SCRIPT)
    with installation.run_server():
        expected = get_top_customers(installation.directory / "data" / "example_sales.sqlite3")[:3]
    ask_command = ("ask", "--user", "sales_east", REFERENCE_PROMPT)

    assert "Waiting. Approve it" in installation.run(*ask_command).stdout
    assert "rejected" in installation.run(*ask_command, stdin="n\n").stdout
    assert smtp.received == []

    output = installation.run(*ask_command, stdin="y\n").stdout
    for text in ("SELECT", f"Dear {expected[0][0]}", FINAL_ANSWER, "Sent: 3"):
        assert text in output
    assert_thank_you_emails_sent(smtp, expected)

    model.set_script(
        make_tool_call_reply("thank_top_customers", top=2), make_text_reply("Please approve.")
    )
    output = installation.run(*ask_command, stdin="y\n").stdout
    assert "SELECT" in output and "Sent: 2" in output and len(smtp.received) == 3 + 2


@pytest.mark.full
def test_scenario_on_chinook_database(installation, model, smtp):
    chinook = get_dataset_path("chinook/chinook.sqlite")
    query = {
        "source": "chinook",
        "table": "Invoice",
        "columns": ["Customer.FirstName", "Customer.Email", "Total"],
        "filters": [
            {"column": "BillingCountry", "op": "=", "value": "USA"},
            {"column": "Total", "op": ">", "value": 15},
        ],
        "order_by": ["Total desc"],
        "limit": 3,
    }
    email_arguments = {"to_column": "Customer.Email", "variables": {"name": "Customer.FirstName"}}
    model.set_script(
        make_tool_call_reply("query_records", **query),
        make_tool_call_reply(
            "send_email", template="thank_you", result="$RESULT", **email_arguments
        ),
        make_text_reply("Done."),
    )
    with installation.run_server() as site:
        site.run("add_source", "chinook", f"sqlite:///{chinook}", "--allow-all", "Sales")
        sales = site.create_api_client("sales_east")
        query_call, email_call = sales.send_message("Thank the three largest US buyers.")[
            "tool_calls"
        ]
        assert [row[2] for row in query_call["result"]["rows"]] == ["23.86", "18.86", "15.86"]
        sales.approve_call(email_call)
        sales.wait_for_delivery(email_call)
        denied_call = site.create_api_client("finance").call_tool("query_records", **query)
    assert denied_call["status"] == "denied"
    assert_thank_you_emails_sent(
        smtp,
        [
            ("Richard", "ricunningham@hotmail.com"),
            ("Victor", "vstevens@yahoo.com"),
            ("Frank", "fralston@gmail.com"),
        ],
    )
    assert "Traceback" not in site.log
