import gzip
import time

import pytest
from django.contrib.auth.models import Group
from django.utils.http import http_date

from audit_app.models import AuditEntry
from tests.conftest import SYSTEM
from tests.support.bulk_data import add_tools
from tests.tools_app.http.conftest import API_KEY, REGION_ARGUMENT, update_fields
from tests.tools_app.http.fake_server import (
    DISCONNECT,
    FakeResponse,
    make_response_sequence,
    run_fake_server,
)
from tools_app.access.grants import grant_permissions, revoke_permissions
from tools_app.definitions.providers import get_spec_by_name, load_specs
from tools_app.http import circuit_breaker
from tools_app.models import Attribute, Result, Tool

ITEMS = [{"id": n, "cost": 9} for n in range(25)]


def test_operation_is_executed_timed_out_denied_and_audited(create_operation, api_server, clerk):
    tool = create_operation({"name": "q"}).tool
    api_server.routes["GET /api/things"] = lambda r: time.sleep(r.query["q"] == "slow") or {"id": 1}
    assert clerk.get_tool_result("crm", q="quick") == {"id": 1}
    Tool.objects.filter(pk=tool.pk).update(time_limit=0.2)
    started_at = time.monotonic()
    assert clerk.call_tool("crm", q="slow")["status"] == "failed"
    assert time.monotonic() - started_at < 0.9
    revoke_permissions(Group.objects.get(), [tool], SYSTEM)
    assert clerk.call_tool("crm", q="denied")["status"] == "denied"

    entries = AuditEntry.objects.filter(actor="clerk", target="crm").order_by("id")
    assert [(e.action, e.outcome, e.arguments["q"]) for e in entries] == [
        ("call.finished", "ok", "quick"),
        ("call.finished", "failed", "slow"),
        ("call.denied", "denied", "denied"),
    ]
    assert "within 0.2 seconds" in entries[1].reason or "in time" in entries[1].reason
    assert len(api_server.requests) == 2


def test_arguments_are_fixed_clamped_or_bound_to_attributes(create_operation, api_server, clerk):
    size = {"name": "$top", "kind": "integer", "minimum": 1, "maximum": 5, "value": "3"}
    fixed = {"name": "X-Tenant", "place": "header", "source": "fixed", "value": "acme"}
    create_operation(REGION_ARGUMENT, size, fixed, {"name": "q", "maximum": 12}, rows_at="@")
    api_server.routes["GET /api/things"] = ITEMS[:1]
    assert list(get_spec_by_name("crm").parameters["properties"]) == ["top", "q"]

    result = clerk.get_tool_result("crm", top="900", q="&region=West and more")
    assert api_server.requests[-1].query == {"region": "East", "$top": "5", "q": "&region=West"}
    assert api_server.requests[-1].headers["X-Tenant"] == "acme"
    assert (result["columns"], result["rows"]) == (["id"], [[0]])
    assert "top exceeded its limit and was clamped to 5." in result["notes"]
    assert ["tool:crm", "region", "", "East"] in Result.objects.get().provenance
    clerk.get_tool_result("crm", top=None)
    assert api_server.requests[-1].query["$top"] == "3"

    assert clerk.call_tool("crm", region="West")["status"] == "invalid"
    assert clerk.call_tool("crm", top="many")["status"] == "invalid"
    Attribute.objects.create(user=Attribute.objects.get().user, name="region", value="West")
    assert clerk.call_tool("crm")["status"] == "denied"
    Attribute.objects.all().delete()
    assert clerk.call_tool("crm")["status"] == "denied"
    assert len(api_server.requests) == 2


def test_only_selected_fields_are_returned_with_full_precision(create_operation, api_server, clerk):
    create_operation(
        path="/things/{id}", fields="id\ncity = address.city\nopen-sum\n名称\nn = length(tags)"
    )
    api_server.routes["GET /api/things/%E7%94%B2%201"] = (
        '{"id": 9007199254740993, "address": {"city": "Wuxi", "street": "x"}, "salary": 1,'
        '"open-sum": 12345678901234567.89, "名称": "甲\\u0000", "tags": [1, 2]}'
    ).encode()
    assert clerk.get_tool_result("crm", id="甲 1") == {
        "id": "9007199254740993",
        "city": "Wuxi",
        "open-sum": "12345678901234567.89",
        "名称": "甲\ufffd",
        "n": 2,
    }
    assert "did not find the resource" in clerk.call_tool("crm", id=7)["error"]
    assert clerk.call_tool("crm", id="../admin")["status"] == "invalid"
    assert len(api_server.requests) == 2


def serve_page(request):
    query = request.query
    start = (int(query["page"]) - 1) * 10 if "page" in query else int(query.get("at", 0))
    next_offset = start + 10 if start + 10 < len(ITEMS) else None
    link = next_offset and f"/api/things?at={next_offset}&region=West"
    body = {"items": ITEMS[start : start + 10], "total": 25, "cursor": next_offset, "next": link}
    return FakeResponse(body, headers={"Link": f'<{link}>; rel="next"'} if link else {})


PAGINATION_STYLES = {
    "number": ([{"name": "page", "source": "paging", "value": "1"}], {"paging": "number"}),
    "offset": ([{"name": "at", "source": "paging", "value": "0"}], {"paging": "offset"}),
    "cursor": ([{"name": "at", "source": "paging"}], {"paging": "cursor", "next_at": "cursor"}),
    "link": ([], {"paging": "link", "next_at": "next"}),
    "link header": ([], {"paging": "link"}),
}


@pytest.mark.parametrize("style", PAGINATION_STYLES)
def test_pagination_stops_at_max_rows_and_reports_truncation(
    style, create_operation, api_server, clerk
):
    arguments, fields = PAGINATION_STYLES[style]
    operation = create_operation(REGION_ARGUMENT, *arguments, rows_at="items", **fields)
    api_server.routes["GET /api/things"] = serve_page
    for max_rows, total_at, total in [
        (25, "", 25),
        (20, "", None),
        (12, "total", 25),
        (99, "total", 25),
    ]:
        update_fields(operation, max_rows=max_rows, total_at=total_at)
        result = clerk.get_tool_result("crm")
        assert result["rows"] == [[n] for n in range(min(max_rows, 25))]
        assert (result["truncated"], result["total"]) == (max_rows < 25, total)
    assert {request.query["region"] for request in api_server.requests} == {"East"}


def test_export_refetches_a_truncated_list_in_full(create_operation, api_server, clerk):
    create_operation(rows_at="items", paging="link", max_rows=5)
    grant_permissions(Group.objects.get(), Tool.objects.filter(name="export_result"), SYSTEM)
    api_server.routes["GET /api/things"] = serve_page
    result_id = clerk.get_tool_result("crm")["id"]
    for first, row_count in [(None, 25), (12, 12)]:
        call = clerk.call_tool("export_result", result=result_id, format="csv", first=first)
        file = clerk.get(f"calls/{call['id']}/files/{call['result']['id']}/")
        lines = file.content.decode("utf-8-sig").split()
        assert lines == ["id", *map(str, range(row_count))]


def test_single_page_is_complete_only_with_a_total_or_paging_none(
    create_operation, api_server, clerk
):
    operation = create_operation(rows_at="items")
    grant_permissions(Group.objects.get(), Tool.objects.filter(name="export_result"), SYSTEM)
    api_server.routes["GET /api/things"] = {"items": ITEMS, "count": 25}
    result = clerk.get_tool_result("crm")
    assert result["truncated"] and "only the first page" in result["notes"][0]
    assert (
        clerk.call_tool("export_result", result=result["id"], format="csv")["status"] == "invalid"
    )
    for fields in [{"total_at": "count"}, {"total_at": "", "paging": "none"}]:
        update_fields(operation, **fields)
        result = clerk.get_tool_result("crm")
        assert (result["truncated"], result["notes"]) == (False, [])


def test_possibly_partial_list_is_never_reported_as_complete(create_operation, api_server, clerk):
    operation = create_operation(rows_at="items", paging="none")
    api_server.routes["GET /api/things"] = serve_page
    assert clerk.get_tool_result("crm")["truncated"]
    update_fields(operation, rows_at="itemz")
    assert "no list at" in clerk.call_tool("crm")["error"]

    ignored_page_argument = {"name": "p", "source": "paging", "value": "1"}
    create_operation(ignored_page_argument, name="stuck", rows_at="items", paging="number")
    result = clerk.get_tool_result("stuck")
    assert (len(result["rows"]), result["truncated"]) == (10, True)


def test_slow_pagination_returns_partial_rows_before_the_deadline(
    create_operation, api_server, clerk
):
    operation = create_operation(*PAGINATION_STYLES["number"][0], rows_at="@", paging="number")
    Tool.objects.filter(pk=operation.tool_id).update(time_limit=2)
    api_server.routes["GET /api/things"] = lambda r: time.sleep(0.4) or [{"id": r.query["page"]}]
    result = clerk.get_tool_result("crm")
    assert result["rows"] and result["truncated"]


def test_redirects_and_links_to_other_urls_are_not_followed(create_operation, api_server, clerk):
    create_operation(rows_at="items", paging="link", next_at="next")
    with run_fake_server() as other_server:
        for target in [f"{other_server.url}/api/things", "/api/salaries"]:
            api_server.routes["GET /api/things"] = FakeResponse({}, 307, {"Location": target})
            assert "never followed" in clerk.call_tool("crm")["error"]
            api_server.routes["GET /api/things"] = {"items": ITEMS, "next": target}
            result = clerk.get_tool_result("crm")
            assert result["truncated"] and "different host or path" in result["notes"][0]
        assert other_server.requests == []
    assert [request.route for request in api_server.requests] == ["/api/things"] * 4


def test_invalid_response_error_omits_the_response_body(
    create_operation, connection, api_server, clerk
):
    create_operation()
    update_fields(connection, error_code_at="code", success_when="!code")
    gzip_bomb = gzip.compress(b" " * 50 * 2**20)
    for response, expected_error in [
        (FakeResponse(gzip_bomb, headers={"Content-Encoding": "gzip"}), "over 5 MB"),
        (b"<html>Kim</html>", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (
            FakeResponse({"code": "bad_date", "message": f"Kim {API_KEY}"}, 400),
            "HTTP 400, code bad_date",
        ),
        ({"code": "Kim is not allowed"}, "(HTTP 200)"),
    ]:
        api_server.routes["GET /api/things"] = response
        error = clerk.call_tool("crm")["error"]
        assert expected_error in error and "Kim" not in error and API_KEY not in error
    assert len(api_server.requests) == 5


def test_reads_are_retried_and_repeated_failures_open_the_circuit(
    create_operation, api_server, clerk, monkeypatch
):
    create_operation()
    api_server.routes["GET /api/things"] = make_response_sequence(
        DISCONNECT, FakeResponse({}, 429), {"id": 1}
    )
    assert clerk.get_tool_result("crm") == {"id": 1}
    for retry_after in ("3600", http_date(time.time() + 3600)):
        api_server.routes["GET /api/things"] = FakeResponse({}, 429, {"Retry-After": retry_after})
        assert "rate-limiting" in clerk.call_tool("crm")["error"]
    assert len(api_server.requests) == 5

    api_server.routes["GET /api/things"] = FakeResponse({}, 503)
    errors = [clerk.call_tool("crm")["error"] for _ in range(7)]
    assert ["keeps failing" in error for error in errors] == [False] * 5 + [True] * 2
    assert len(api_server.requests) == 5 + 5 * 3

    api_server.routes["GET /api/things"] = {"id": 2}
    with monkeypatch.context() as patch:
        patch.setattr(circuit_breaker, "RESET_TIMEOUT_SECONDS", 0)
        assert clerk.get_tool_result("crm") == {"id": 2}
    assert clerk.get_tool_result("crm") == {"id": 2}


def test_rows_are_withheld_after_the_filtering_attribute_changes(
    create_operation, api_server, clerk
):
    create_operation(REGION_ARGUMENT, rows_at="@")
    api_server.routes["GET /api/things"] = ITEMS[:1]
    call = clerk.call_tool("crm")
    assert clerk.get_json(f"calls/{call['id']}/")["result"]["rows"] == [[0]]
    Attribute.objects.update(value="West")
    reloaded = clerk.get_json(f"calls/{call['id']}/")
    assert (reloaded["withheld"], reloaded["result"]) == (True, None)


def test_building_many_specs_takes_at_most_two_queries(site, django_assert_max_num_queries):
    tools = add_tools(20)
    with django_assert_max_num_queries(2):
        assert [spec.name for _tool, spec in load_specs(tools)] == [tool.name for tool in tools]
