import pytest
from django.contrib.auth.models import Permission, User
from django.core.management import call_command

from tests.support.clients import Client
from tests.support.model import REFERENCE_SCRIPT


def test_other_users_and_superusers_cannot_read_a_users_data(example, sales, admin, model):
    model.set_script(*REFERENCE_SCRIPT)
    turn = sales.send_message()
    query_call, email_call = turn["tool_calls"]
    paths = [
        f"conversations/{turn['conversation']}/",
        f"calls/{query_call['id']}/",
        f"results/{query_call['result']['id']}/",
        f"calls/{email_call['id']}/files/{email_call['card']['files'][0]['id']}/",
    ]
    for client, status in [(sales, 200), (admin, 404), (Client(example.base_url), 401)]:
        assert [client.get(path).status_code for path in paths] == [status] * 4
    foreign_result_call = admin.call_tool(
        "send_email", template="thank_you", result=query_call["result"]["id"]
    )
    assert foreign_result_call["status"] == "invalid"
    follow_up = {"message": "And?", "conversation": turn["conversation"]}
    assert admin.post("chat/", json=follow_up).status_code == 404
    assert admin.post(f"conversations/{turn['conversation']}/stop/").status_code == 404
    assert (
        admin.get_json("conversations/")["results"] == admin.get_json("approvals/")["results"] == []
    )


@pytest.mark.parametrize(
    ("body", "status", "expected_text"),
    [
        (b"{", 400, "not valid JSON"),
        (b'{"message": "\\ud800"}', 400, "not valid JSON"),
        (b"[1]", 400, "valid dictionary"),
        (b'{"message": " "}', 400, "empty"),
        (b'{"message": "a", "conversation": "7"}', 400, "conversation"),
        (b'{"message": "%b"}' % (b"a" * 32_001), 400, "32000"),
        (b'{"message": "%b"}' % (b"a" * 3_000_000), 413, "too large"),
        (b'{"message": "a", "assistant": "storefront"}', 403, "assistant"),
        (b'\xef\xbb\xbf{"message": "a\\u0000"}', 200, "No model is connected"),
    ],
    ids=range(9),
)
def test_malformed_chat_request_returns_descriptive_error(sales, body, status, expected_text):
    response = sales.post("chat/", data=body, headers={"Content-Type": "application/json"})
    assert (response.status_code, expected_text in response.text) == (status, True), response.text


def test_malformed_arguments_produce_invalid_call(sales):
    nested_arguments = {}
    for _level in range(200):
        nested_arguments = {"expression": nested_arguments}
    for arguments, expected_text in [(nested_arguments, "nested"), ([1], "JSON object")]:
        call = sales.send_json("tools/calculate/call/", arguments)
        assert call["status"] == "invalid" and expected_text in call["error"]


def test_session_authentication_requires_csrf_token(admin):
    admin.cookies.pop("csrftoken")
    assert admin.post("tools/calculate/call/", json={"expression": "1"}).status_code == 403


def test_metrics_require_permission_and_health_check_is_public(example, sales):
    anonymous_client = Client(example.base_url)
    assert anonymous_client.get_json("/healthz") == {"status": "ok"}
    assert (anonymous_client.get("/metrics").status_code, sales.get("/metrics").status_code) == (
        401,
        403,
    )

    sales.call_tool("no_such_tool")
    permission = Permission.objects.get(codename="view_metrics")
    User.objects.get(username="sales_east").user_permissions.add(permission)
    text = sales.get("/metrics").text
    assert 'status="invalid",tool="unknown"}' in text
    assert "django_http_requests_total_by_view" in text


def test_openapi_document_is_valid_and_served(site, tmp_path):
    call_command("spectacular", "--validate", "--fail-on-warn", f"--file={tmp_path}/api.yaml")
    anonymous_client = Client(site.base_url)
    assert "/api/v1/calls/{call_id}/approve/" in anonymous_client.get_json("/api/schema/")["paths"]
    assert "https://" not in anonymous_client.get("/api/docs/").text


def test_post_without_trailing_slash_keeps_its_body(sales):
    assert sales.send_json("tools/calculate/call", {"expression": "6 * 7"})["status"] == "ok"
