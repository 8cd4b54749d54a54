"""Send every request in permission_matrix.py as every caller.

API requests go to the running server. Page requests run in the test's thread, each in a transaction
that is rolled back, so that every caller can delete the same record.
"""

import re
from collections import defaultdict
from contextlib import contextmanager

import pytest
from django import test
from django.contrib import admin
from django.contrib.auth.models import Group, Permission, User
from django.contrib.messages import get_messages
from django.db import connection, transaction
from django.urls import resolve
from websockets.exceptions import ConnectionClosed, InvalidStatus

from agentplatform.accounts.api_keys import create_api_key
from agentplatform.accounts.models import Issuer
from agentplatform.accounts.staff_roles import create_staff_roles, sync_staff_status
from agentplatform.asgi import application
from agentplatform.chat.models import Assistant
from tests.agentplatform.test_external_users import SECRET, SHOP_ORIGIN, create_token
from tests.conftest import SYSTEM
from tests.routes import permission_matrix
from tests.routes.admin_factories import build_placeholders, create_admin_records
from tests.routes.api_factories import CSV_UPLOAD, REQUEST_BODIES, UPLOAD_REQUESTS
from tests.routes.permission_matrix import (
    CALLERS,
    MatrixRow,
    expand_callers,
    parse_cells,
    parse_rows,
)
from tests.support.clients import Client
from tests.support.urls import iter_url_patterns

STAFF_ROLES = {
    "editor": "Template editors",
    "steward": "Data stewards",
    "approver": "Approvers",
    "auditor": "Auditors",
}
AUTHENTICATED_API_CALLERS = expand_callers("users limited_key external")


@pytest.fixture
def callers(example, make_api_objects):
    create_staff_roles(SYSTEM)
    for name, role in STAFF_ROLES.items():
        user = User.objects.create_user(name)
        user.groups.add(Group.objects.get(name=role))
        sync_staff_status(user)
    User.objects.create_user("bare_staff", is_staff=True)
    User.objects.create_user("delegate", is_staff=True).user_permissions.set(
        Permission.objects.all()
    )
    User.objects.create_superuser("root")
    Group.objects.get(name="Administrators").user_set.add(
        User.objects.create_superuser("deactivated")
    )
    issuer = Issuer(name="shop", iss=SHOP_ORIGIN, audience="assistant")
    issuer.role = Group.objects.get(name="Shoppers")
    issuer.assistant, issuer.secret = Assistant.objects.get(name="storefront"), SECRET
    issuer.save()

    owner = User.objects.get(username="sales_east")
    keys = {
        "anonymous": None,
        "external": create_token(),
        "key": create_api_key(owner, SYSTEM),
        "limited_key": create_api_key(owner, SYSTEM, tools=["calculate", "read_file"]),
        "mcp_key": create_api_key(owner, SYSTEM, for_mcp=True),
        "deactivated_key": create_api_key(User.objects.get(username="deactivated"), SYSTEM),
    }
    clients = {
        name: Client(example.base_url, keys[name])
        if name in keys
        else example.create_session_client(name)
        for name in CALLERS
    }
    clients["external"].get_json("assistants/")  # The first request creates the user.
    api_objects, deactivated = make_api_objects(clients["deactivated"]), clients["deactivated"]
    deactivated.link = deactivated.send_json(
        f"calls/{api_objects.export}/files/{api_objects.file}/link/"
    )["url"]
    User.objects.filter(username="deactivated").update(is_active=False)
    return clients


def assert_matrix_outcomes(rows, send_request, get_authenticated):
    """Check each row for every caller. Denied callers go first, while the object still exists."""
    mismatches = defaultdict(list)
    for row in rows:
        expected = row.get_expected_outcomes(get_authenticated(row))
        for name in sorted(expected, key=lambda name: expected[name] == "ok"):
            if (actual := send_request(row, name)) != expected[name]:
                mismatches[f"{row}: expected {expected[name]}, got {actual}"].append(name)
    assert not mismatches, "\n".join(
        f"{message}: {', '.join(names)}" for message, names in mismatches.items()
    )


def get_outcome(row, response, placeholders):
    if re.match("/(accounts|admin)/login/", response.headers.get("Location", "")):
        return "401" if "logout" not in row.path else "ok"
    if response.status_code >= 400:
        return str(response.status_code)
    if expected_text := row.request.partition(" lists ")[2]:
        return "ok" if expected_text.format_map(placeholders) in response.text else "nothing"
    return "denied" if b'"error_code":"denied"' in response.content else "ok"


@pytest.mark.slow
def test_api_permissions(callers, make_api_objects):
    api_objects = make_api_objects(callers["key"])

    def send_request(row, name):
        nonlocal api_objects
        request = str(row)
        content = (
            {"files": CSV_UPLOAD}
            if request in UPLOAD_REQUESTS
            else {"json": api_objects.format_body(REQUEST_BODIES.get(request))}
        )
        # Create the objects first, or a list response would not contain them.
        api_objects.create_referenced_objects(request)
        response = callers[name].request(row.method, row.path.format_map(api_objects), **content)
        outcome = get_outcome(row, response, api_objects)
        if outcome == "ok" and row.method != "GET":
            api_objects = make_api_objects(callers["key"])
        return outcome

    assert_matrix_outcomes(
        parse_rows(permission_matrix.API), send_request, lambda row: AUTHENTICATED_API_CALLERS
    )


def test_websocket_and_mcp_permissions(callers, make_api_objects):
    api_objects = make_api_objects(callers["key"])

    def send_socket_command(client, kind):
        fields = (
            {"message": "Hello"} if kind == "ask" else {"conversation": api_objects.conversation}
        )
        try:
            with client.open_socket() as socket:
                socket.send(kind, **fields)
                if kind == "stop":  # A stop is answered only if rejected, before the next reply.
                    socket.send("nonsense")
                    return "ok" if "nonsense" in socket.receive_event()["error"] else "error"
                events = (
                    socket.receive_until_paused()
                    if kind in ("ask", "retry")
                    else [socket.receive_event()]
                )
        except ConnectionClosed, InvalidStatus:
            return "401"
        return "error" if events[-1]["kind"] == "error" else "ok"

    def send_request(row, name):
        if row.path != "/mcp":
            return send_socket_command(callers[name], row.method)
        tool = row.request.split()[1]
        call = {"name": tool, "arguments": REQUEST_BODIES.get(f"POST tools/{tool}/call/", {})}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
        accept = {"Accept": "application/json, text/event-stream"}
        response = callers[name].post("/mcp", json=message, headers=accept)
        outcome = get_outcome(row, response, api_objects)
        return "failed" if outcome == "ok" and response.json()["result"]["isError"] else outcome

    assert_matrix_outcomes(
        parse_rows(permission_matrix.OTHER_PROTOCOLS),
        send_request,
        lambda row: (
            expand_callers("key limited_key mcp_key")
            if row.path == "/mcp"
            else AUTHENTICATED_API_CALLERS
        ),
    )


@contextmanager
def capture_and_roll_back_writes():
    """Yield a list that collects INSERT, UPDATE and DELETE statements, then roll them back."""
    writes = []

    def record_write(execute, sql, *arguments):
        writes.extend(
            re.findall(r'^(?:INSERT INTO|UPDATE|DELETE FROM) "(?!django_session)\w+', sql)
        )
        return execute(sql, *arguments)

    with transaction.atomic(), connection.execute_wrapper(record_write):
        yield writes
        transaction.set_rollback(True)


FORM_DATA = {"/accounts/language/": {"language": "en"}}


class PageRequester:
    def __init__(self, callers, api_objects, smtp):
        self.callers = callers
        self.api_objects = api_objects
        self.records = create_admin_records(api_objects, smtp)
        self.placeholders = build_placeholders(
            self.records, api_objects, callers["deactivated"].link
        )
        self.browser = test.Client(raise_request_exception=False)

    def send(self, name, method, path, form=None):
        caller = self.callers[name]
        self.browser.cookies.clear()
        self.browser.cookies.load({"sessionid": caller.cookies.get("sessionid", "")})
        headers = {key: value for key, value in caller.headers.items() if key == "Authorization"}
        with capture_and_roll_back_writes() as writes:
            response = getattr(self.browser, method.lower())(path, form, headers=headers)
        return response, writes

    def request_page(self, row, name, form=None):
        path = row.path.format_map(self.placeholders)
        # The tool call runs on another thread, which needs the database.
        if path.endswith("/try/"):
            self.callers[name].get("/accounts/login/")  # Sets the CSRF cookie.
            response = self.callers[name].request(row.method, path, allow_redirects=False)
            return get_outcome(row, response, {})
        response, writes = self.send(name, row.method, path, form or FORM_DATA.get(row.path))
        if any("doesn’t exist" in str(message) for message in get_messages(response.wsgi_request)):
            return "404"  # The admin redirects to its index with this message.
        outcome = get_outcome(row, response, self.placeholders)
        return outcome if outcome == "ok" or not writes else f"{outcome} after {writes}"

    def request_action(self, row, name):
        path, action, pk = row.request.split()
        form = {"action": action, "_selected_action": pk, "post": "yes"}
        response, writes = self.send(name, "POST", path, form)
        if get_outcome(row, response, {}) == "401":
            return "401"
        # An allowed action either writes, or renders an intermediate form with the selected
        # records.
        confirmation_form = re.search(
            rf'"hidden" name="_selected_action" value="{pk}"', response.text
        )
        return "ok" if writes or confirmation_form else "403"

    def iter_record_rows(self):
        for label, view, add, change, delete in parse_cells(permission_matrix.RECORDS):
            list_url = get_changelist_url(label)
            object_url = f"{list_url}{self.records[label].pk}/"
            yield MatrixRow("GET", list_url, view, "403")
            yield MatrixRow("GET", object_url, "staff", "")  # Only a redirect.
            yield from (
                MatrixRow(method, f"{list_url}add/", add, "403") for method in ("GET", "POST")
            )
            for method, page, allowed in [
                ("GET", "change", view),
                ("GET", "history", view),
                ("POST", "change", change),
                ("GET", "delete", delete),
                ("POST", "delete", delete),
            ]:
                yield MatrixRow(
                    method, f"{object_url}{page}/", restrict_private_records(label, allowed), "403"
                )

    def iter_requests(self):
        for row in parse_rows(permission_matrix.API):
            yield row.method, row.path.format_map(self.api_objects)
        for row in [*parse_rows(permission_matrix.PAGES), *self.iter_record_rows()]:
            yield row.method, row.path.format_map(self.placeholders)

    def iter_action_rows(self):
        delete_actions = [
            (label, "delete_selected", allowed)
            for label, *_, allowed in parse_cells(permission_matrix.RECORDS)
        ]
        for label, action, allowed in [*parse_cells(permission_matrix.ACTIONS), *delete_actions]:
            if label != "mail.account":  # It has no changelist.
                request = f"{get_changelist_url(label)} {action} {self.records[label].pk}"
                yield MatrixRow("POST", request, restrict_private_records(label, allowed), "403")


def get_changelist_url(label):
    return f"/admin/{label.replace('.', '/')}/"


def restrict_private_records(label, allowed):
    return (
        allowed.replace("permitted", "administrators")
        if label in permission_matrix.PRIVATE_RECORDS
        else allowed
    )


@pytest.fixture
def pages(callers, make_api_objects, smtp):
    return PageRequester(callers, make_api_objects(callers["key"]), smtp)


def get_authenticated_page_callers(row):
    return expand_callers("staff" if row.path.startswith("/admin/") else "session_users")


@pytest.mark.full
def test_page_permissions(pages):
    assert_matrix_outcomes(
        parse_rows(permission_matrix.PAGES), pages.request_page, get_authenticated_page_callers
    )


@pytest.mark.full
def test_admin_record_permissions(pages):
    def send_request(row, name):
        outcome = pages.request_page(row, name, {"post": "yes"} if row.method == "POST" else None)
        is_private = row.path.startswith(
            tuple(map(get_changelist_url, permission_matrix.PRIVATE_RECORDS))
        )
        return "403" if is_private and outcome == "404" else outcome

    assert_matrix_outcomes(pages.iter_record_rows(), send_request, get_authenticated_page_callers)


@pytest.mark.full
def test_admin_action_permissions(pages):
    assert_matrix_outcomes(
        pages.iter_action_rows(), pages.request_action, get_authenticated_page_callers
    )


def test_unsafe_methods_require_csrf_token(pages):
    """A cross-site request can carry the cookies, but not the CSRF token."""
    browser = test.Client(enforce_csrf_checks=True)
    browser.cookies.load(pages.callers["admin"].cookies.get_dict())
    for method, path in pages.iter_requests():
        if method != "GET":
            response = browser.generic(method, path)
            assert (response.status_code, "CSRF" in response.text) == (403, True), path


def test_matrix_covers_every_route_model_and_action(pages):
    assert {label for label, *_ in parse_cells(permission_matrix.RECORDS)} == pages.records.keys()
    assert {
        (label, action) for label, action, _allowed in parse_cells(permission_matrix.ACTIONS)
    } == {
        (model._meta.label_lower, action.name)
        for model, model_admin in admin.site._registry.items()
        for action in model_admin._get_base_actions()
        if action.name != "delete_selected"
    }
    socket_paths = {
        f"/{route.pattern}" for route in application.application_mapping["websocket"].routes
    }
    assert socket_paths <= {row.path for row in parse_rows(permission_matrix.OTHER_PROTOCOLS)}

    covered_methods = defaultdict(set)
    for method, path in pages.iter_requests():
        covered_methods[resolve(path.split("?")[0]).route].add(method.lower())
    missing = {}
    for route, view in iter_url_patterns():
        view_class = getattr(view, "cls", None)
        methods = (
            {m for m in view_class.http_method_names if hasattr(view_class, m)} - {"options"}
            if view_class
            else set()
        )
        if not covered_methods[route] or methods - covered_methods[route]:
            missing[route] = methods - covered_methods[route]
    assert not missing, "these routes need a row in permission_matrix.py"
