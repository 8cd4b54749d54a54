import pytest

from tests.tools_app.http.conftest import REGION_ARGUMENT, update_fields
from tests.tools_app.http.fake_server import DISCONNECT, FakeResponse
from tools_app.execution.calls import get_effect
from tools_app.models import Attribute, ToolCall


@pytest.fixture
def write_operation(create_operation, api_server):
    api_server.routes["POST /api/things/7/notes"] = FakeResponse({"id": 41, "internal": "x"}, 201)
    return create_operation(
        {"name": "note.text", "alias": "text", "place": "body", "required": True},
        {"name": "discount", "place": "body", "kind": "integer", "maximum": 10},
        REGION_ARGUMENT | {"name": "note.region", "place": "body"},
        method="POST",
        path="/things/{id}/notes",
        description="Add a note.",
    )


def test_write_waits_for_approval_and_is_sent_once_as_shown(write_operation, api_server, clerk):
    call = clerk.call_tool("crm", id=7, text="Call back", discount=50)
    assert call["status"] == "waiting_approval" and api_server.requests == []
    assert call["card"]["title"] == "CRM: Add a note."
    assert call["card"]["facts"] == {
        "text": "Call back",
        "discount": "10",
        "note.region (requester's attribute)": "East",
        "id": "7",
        "Sent as": "POST /things/7/notes",
    }
    assert call["card"]["warnings"] == ["discount exceeded its limit and was clamped to 10."]

    assert clerk.approve_call(call)["result"] == {"id": 41}
    assert clerk.post(f"calls/{call['id']}/approve/").status_code == 409
    assert [request.json for request in api_server.requests] == [
        {"note": {"text": "Call back", "region": "East"}, "discount": 10}
    ]
    update_fields(write_operation, encoding="form")
    api_server.routes["POST /api/things/7/notes"] = b"Created"
    assert clerk.approve_call(clerk.call_tool("crm", id=7, text="a&b"))["result"] == "Done."
    assert api_server.requests[1].text == "note.text=a%26b&note.region=East"
    first_key, second_key = (request.headers["Idempotency-Key"] for request in api_server.requests)
    assert first_key and second_key and first_key != second_key


def test_failed_write_is_not_retried_and_reports_unknown_outcome(
    write_operation, api_server, clerk
):
    for response, is_unknown in [
        (FakeResponse({}, 503), True),
        (DISCONNECT, True),
        (FakeResponse({}, 409), False),
    ]:
        api_server.routes["POST /api/things/7/notes"] = response
        call = clerk.approve_call(clerk.call_tool("crm", id=7, text="x"))
        assert call["status"] == "failed"
        assert ("may or may not" in call["error"]) == is_unknown
    assert len(api_server.requests) == 3


def test_write_is_not_sent_if_the_request_changed_before_approval(
    write_operation, connection, api_server, clerk
):
    call = clerk.call_tool("crm", id=7, text="x")
    Attribute.objects.update(value="West")
    assert "nothing was sent" in clerk.approve_call(call)["error"]
    call = clerk.call_tool("crm", id=7, text="x")
    update_fields(connection, base_url=f"{api_server.url}/other")
    assert "nothing was sent" in clerk.approve_call(call)["error"]
    assert api_server.requests == []


def test_identical_writes_have_equal_approval_terms(write_operation, clerk):
    calls = [clerk.call_tool("crm", id=7, text=text) for text in ("a", "a", "b")]
    first, repeated, changed = (get_effect(ToolCall.objects.get(pk=call["id"])) for call in calls)
    assert first.idempotency_key != repeated.idempotency_key
    assert first.get_approval_terms() == repeated.get_approval_terms()
    assert first.get_approval_terms() != changed.get_approval_terms()
