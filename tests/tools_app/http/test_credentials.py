import logging
from base64 import b64decode

from tests.tools_app.http.conftest import API_KEY, update_fields
from tests.tools_app.http.fake_server import FakeResponse, make_response_sequence
from tools_app.http.credentials import get_cached_token


def test_credentials_are_sent_but_not_logged_or_stored_in_plaintext(
    create_operation, connection, api_server, clerk, caplog
):
    caplog.set_level(logging.INFO)
    create_operation()
    api_server.routes["GET /api/things"] = FakeResponse(
        {"id": 1}, headers={"Set-Cookie": "session=kim"}
    )

    def capture_request(**fields):
        update_fields(connection, **fields)
        clerk.get_tool_result("crm")
        return api_server.requests[-1]

    assert capture_request().headers["Authorization"] == f"Bearer {API_KEY}"
    assert capture_request(key_name="X-API-Key", key_prefix="").headers["X-API-Key"] == API_KEY
    assert capture_request(key_name="key", key_place="query").query == {"key": API_KEY}
    header = capture_request(auth="basic", client_id="kim").headers["Authorization"]
    assert b64decode(header.removeprefix("Basic ")).decode() == f"kim:{API_KEY}"
    assert not any("Cookie" in request.headers for request in api_server.requests)
    assert API_KEY not in caplog.text + connection.encrypted_secret

    update_fields(connection, secret="")
    assert "has no secret" in clerk.call_tool("crm")["error"]


def test_oauth2_token_is_cached_until_it_expires_or_is_rejected(
    create_operation, connection, api_server, clerk
):
    create_operation()
    fields = {
        "token_url": f"{api_server.url}/token",
        "client_id": "app",
        "token_fields": "scope=a b",
    }
    update_fields(connection, auth="oauth2", **fields)
    api_server.routes["POST /token"] = make_response_sequence(
        {"access_token": "one", "expires_in": 0},
        {"access_token": "two", "expires_in": 3600},
        {"access_token": "three"},
    )
    api_server.routes["GET /api/things"] = lambda r: {"id": r.headers["Authorization"][7:]}
    assert [clerk.get_tool_result("crm")["id"] for _ in range(3)] == ["one", "two", "two"]
    assert api_server.requests[0].text == "grant_type=client_credentials&scope=a+b"
    assert (
        b64decode(api_server.requests[0].headers["Authorization"][6:]).decode() == f"app:{API_KEY}"
    )

    api_server.routes["GET /api/things"] = make_response_sequence(FakeResponse({}, 401), {"id": 1})
    assert clerk.get_tool_result("crm") == {"id": 1}
    assert api_server.requests[-1].headers["Authorization"] == "Bearer three"

    update_fields(connection, token_fields="client_id={id}\nclient_secret={secret}")
    api_server.routes["POST /token"] = FakeResponse({"error": f"bad secret {API_KEY}"}, 401)
    error = clerk.call_tool("crm")["error"]
    assert "gave no token (HTTP 401)" in error and API_KEY not in error
    assert api_server.requests[-1].text.endswith(f"client_id=app&client_secret={API_KEY}")
    assert "Authorization" not in api_server.requests[-1].headers


def test_read_refreshes_a_token_rejected_with_http_400(
    create_operation, connection, api_server, clerk
):
    def handle_request(request):
        return (
            {"id": 1} if request.headers["Authorization"] == valid_header else FakeResponse({}, 400)
        )

    create_operation()
    update_fields(connection, auth="oauth2", token_url=f"{api_server.url}/token")
    api_server.routes["POST /token"] = make_response_sequence(
        {"access_token": "one"}, {"access_token": "two"}
    )
    api_server.routes["GET /api/things"], valid_header = handle_request, "Bearer one"
    clerk.get_tool_result("crm")
    valid_header = "Bearer two"
    # The token is younger than MIN_TOKEN_AGE_TO_REFRESH_SECONDS, so it is not refreshed.
    assert clerk.call_tool("crm")["status"] == "invalid"
    get_cached_token(connection.revision).fetched_at -= 120
    assert clerk.get_tool_result("crm") == {"id": 1}
