"""Fuzz the API routes and tools with schemathesis, using the running server's schemas.

Random ids and names would all fail at the object lookup, so generated values are mixed into a valid
request. TEST_API_CASES sets the number of cases per operation, and TEST_API_SEED the seed.
"""

import logging
import os
import re
from collections import Counter
from copy import deepcopy

import pytest
import schemathesis
from django.contrib.auth.models import User
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from agentplatform.demo.seed.store_and_employees import SHOPPER_ID
from agentplatform.workflows.models import Schedule, Workflow
from tests.routes.api_factories import CSV_UPLOAD, EMAIL_ARGUMENTS, REQUEST_BODIES, UPLOAD_REQUESTS
from tests.routes.permission_matrix import API, expand_callers, parse_rows
from tests.support.model import TOP_CUSTOMERS
from tests.support.prerequisites import require_pango
from tools_app.http.models import Connection
from tools_app.mcp.models import Server

pytestmark = pytest.mark.full

CASE_COUNT = int(os.environ.get("TEST_API_CASES", 8))
SEED = int(os.environ.get("TEST_API_SEED", 1))

VALID_ARGUMENTS = {
    "aggregate_records": {
        "table": "orders",
        "measures": ["sum(amount) as sales"],
        "group_by": ["month(ordered_on)"],
        "filters": [{"any_of": [{"column": "quantity", "op": "in", "value": [1, 2]}]}],
        "having": [{"column": "sales", "op": ">", "value": 5}],
    },
    "calculate": {"expression": "1 + 1"},
    "cancel_order": {"order": "S5004"},
    "describe_table": {"table": "orders"},
    "export_result": {"result": "{result}"},
    "find_employee": {"keyword": "sales"},
    "get_record": {"table": "customers", "id": 1},
    "make_chart": {"result": "{result}", "x": "name", "y": ["sales"]},
    "make_pdf": {"template": "statement", "result": "{overdue_result}"},
    "product_detail": {"product_id": "{product}"},
    "product_stock": {"product_id": "{product}"},
    "propose_plan": {
        "title": "Ask",
        "steps": [{"tool": "send_email", "arguments": EMAIL_ARGUMENTS}],
    },
    "query_records": TOP_CUSTOMERS,
    "read_file": {"file": "{upload}"},
    "request_leave": {"first_day": "2099-01-05", "last_day": "2099-01-05"},
    "run_sql": {"sql": "SELECT name FROM regions"},
    "search_knowledge": {"query": "pump"},
    "send_email": EMAIL_ARGUMENTS,
    "write_file": {"name": "note.txt", "content": "Hello"},
}
EDGE_CASE_VALUES = st.sampled_from(
    [None, True, -1, 0, 2**63, 10**30, 1e308, 0.5, [], [[]], {}, {"\0": "\0"}, "", " ", "\0", "%"]
) | st.sampled_from(["9" * 5000, "²", "NaN", "1e999", "0001-01-01", "9999-12-31", "a\r\nb", "$a.b"])
# Values that are valid in some other field, so they pass more validation than random strings.
DOMAIN_KEYWORDS = st.sampled_from(
    [
        *("orders", "payments", "name", "email", "month", "amount", "ordered_on", "customer.name"),
        *("count", "avg(name)", "year(amount)", "contains", "in", "between", "is_null"),
        *("last_month", "pie", "statement", "overdue"),
    ]
)


def load_schema(client):
    """Return the server's OpenAPI schema, with an added route and request body for each tool."""
    schema = client.get_json("/api/schema/")
    for tool in client.get_json("tools/")["results"]:
        body = {"content": {"application/json": {"schema": tool["parameters"]}}}
        schema["paths"][f"/api/v1/tools/{tool['name']}/call/"] = {
            "post": {"requestBody": body, "responses": {"200": {"description": "A call"}}}
        }
    return schemathesis.openapi.from_dict(schema)


def find_matrix_row(operation):
    """Return the first row of the permission matrix that matches `operation`, or None."""
    route = re.sub(r"{\w+}", "[^/]+", operation.path)
    rows = (row for row in parse_rows(API) if row.method == operation.method.upper())
    return next((row for row in rows if re.fullmatch(route, row.path)), None)


def iter_nested_keys(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from iter_nested_keys(value[key])


def iter_corrupted_bodies(valid_body):
    """Yield `valid_body` with each nested value corrupted in turn.

    A short random run would miss most of the fields.
    """
    body = deepcopy(valid_body)
    for parent, key in list(iter_nested_keys(body)):
        original = parent[key]
        for parent[key] in ("", "\0", 10**18):
            yield body
        parent[key] = original


def mutate_body(draw, valid_body, generated):
    """Copy `valid_body` with up to three generated fields, or one nested value replaced."""
    body = deepcopy(valid_body)
    if isinstance(generated, dict) and generated and draw(st.integers(0, 2)) == 0:
        names = draw(st.lists(st.sampled_from(sorted(generated)), min_size=1, max_size=3))
        body |= {name: generated[name] for name in names}
    elif nested_keys := list(iter_nested_keys(body)):
        parent, key = nested_keys[draw(st.integers(0, len(nested_keys) - 1))]
        parent[key] = draw(EDGE_CASE_VALUES | DOMAIN_KEYWORDS)
    return body


class Fuzzer:
    def __init__(self, site, make_api_objects):
        self.owner = site.create_api_client("admin")
        self.manager = site.create_api_client("manager")
        self.make_api_objects, self.api_objects = make_api_objects, make_api_objects(self.owner)
        self.crashes, self.statuses, self.succeeded_labels = {}, Counter(), set()

    def fuzz_operation(self, operation):
        tool_match = re.fullmatch(r"/api/v1/tools/(\w+)/call/", operation.path)
        row = None if tool_match else find_matrix_row(operation)
        body = (
            VALID_ARGUMENTS.get(tool_match[1], {})
            if tool_match
            else REQUEST_BODIES.get(str(row), {})
        )
        client = (
            self.owner
            if tool_match or expand_callers(row.allowed) & {"key", "admin"}
            else self.manager
        )
        cases = operation.as_strategy() | operation.as_strategy(GenerationMode.NEGATIVE)

        def send_request(request):
            response = client.request(**request, allow_redirects=False)
            self.statuses[response.status_code] += 1
            if response.status_code >= 500 or '"error_code":"crashed"' in response.text:
                self.crashes.setdefault(operation.label, ascii(request)[:1000])
            if response.ok and not (tool_match and response.json()["error"]):
                self.succeeded_labels.add(operation.label)
                if row and row.method != "GET":
                    self.reset_objects()

        def build_valid_request():
            path = (row.path if row else operation.path).format_map(self.api_objects)
            content = (
                {"files": CSV_UPLOAD}
                if str(row) in UPLOAD_REQUESTS
                else {"json": self.api_objects.format_body(body)}
            )
            return {"method": operation.method, "url": path} | content

        @seed(SEED)
        @settings(
            max_examples=CASE_COUNT,
            derandomize=False,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(cases, st.data())
        def run_case(case, data):
            fuzzed_request = case.as_transport_kwargs(client.base_url)
            # schemathesis also generates credentials, which would override the client's.
            fuzzed_request["headers"].pop("Authorization", None)
            fuzzed_request["url"] = fuzzed_request["url"].removeprefix(client.base_url)
            fuzzed_request["cookies"] = None
            send_request(fuzzed_request)
            valid_request = build_valid_request()
            if "json" in valid_request and operation.body:
                fuzzed_request["json"] = mutate_body(
                    data.draw, valid_request["json"], fuzzed_request.get("json")
                )
            send_request(fuzzed_request | {"url": valid_request["url"]})

        send_request(build_valid_request())
        for corrupted_body in iter_corrupted_bodies(body):
            send_request(
                build_valid_request() | {"json": self.api_objects.format_body(corrupted_body)}
            )
        run_case()

    def reset_objects(self):
        self.api_objects = self.make_api_objects(self.owner)
        Schedule.objects.all().delete()  # Schedules and workflows have a per-user limit.
        Workflow.objects.exclude(owner=None).delete()


# The server's threads call `random` while Hypothesis is drawing an example.
@pytest.mark.filterwarnings("ignore:Do not use the `random` module")
@pytest.mark.parametrize("target", ["routes", "tools"])
def test_no_request_crashes_the_server(example, make_api_objects, caplog, target):
    assert not (Connection.objects.exists() or Server.objects.exists()), "would call other hosts"
    if target == "tools":
        require_pango()
    admin = User.objects.get(username="admin")
    admin.attributes.create(name="customer_id", value=SHOPPER_ID)
    fuzzer = Fuzzer(example, make_api_objects)
    operations = [item.ok() for item in load_schema(fuzzer.owner).get_all_operations()]
    selected = [item for item in operations if ("/tools/" in item.path) == (target == "tools")]
    for operation in selected:
        fuzzer.fuzz_operation(operation)

    print(f"{len(selected)} operations, status counts: {dict(fuzzer.statuses)}")
    assert fuzzer.crashes == {}
    assert [r.getMessage() for r in caplog.records if r.levelno >= logging.ERROR] == []
    chat_only_labels = {"POST /api/v1/tools/ask_for_person/call/"}
    assert fuzzer.succeeded_labels == {item.label for item in selected} - chat_only_labels
