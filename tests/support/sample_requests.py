"""A sample request for every built-in tool, route and admin page.

The site must first be populated by `bulk_data.add_bulk_data`. Routes are read from the URLconf, so
new ones are included automatically. In `SampleRequests`, a route with a body needs an entry in
`get_request_factories`, a new path parameter in `get_path_factories`, and a new tool in
`get_argument_factories`.
"""

import json
import re
from datetime import timedelta
from functools import partial
from types import SimpleNamespace

from django.contrib import admin
from django.contrib.auth.models import User
from django.utils import timezone

from agentplatform.workflows import step_arguments
from tests.support.bulk_data import make_unique_name
from tests.support.model import make_text_reply, make_tool_call_reply
from tests.support.prerequisites import wait_until
from tests.support.urls import iter_url_patterns
from tools_app.definitions.registry import registry
from tools_app.mail.models import DeliveryStatus, OutboxMessage

METHODS = ("get", "post", "put", "patch", "delete")
PATH_PARAMETER_PATTERN = re.compile(r"\(\?P<(\w+)>.*?\)|<(?:\w+:)?(\w+)>")
# These routes log in or out, only redirect, or serve another page's JavaScript.
EXCLUDED_ROUTE_PATTERN = re.compile(
    r"accounts/|login|logout|<object_id>/$|<url>|<app_label>|autocomplete|preview|add_case"
)
# Excludes chat's `ask_for_person` tool, which needs a conversation. The `person` route does the
# same work.
BUILT_IN_MODULE_PATTERN = re.compile(r"tools_app\.|agentplatform\.(?!demo|chat)")
CUSTOMER_QUERY = {"source": "sales", "table": "customers", "limit": 3}
SCRIPTED_MESSAGE = json.dumps(
    {
        "script": [
            make_tool_call_reply("query_records", **CUSTOMER_QUERY),
            make_text_reply("Here they are."),
        ]
    }
)
EMAIL_ARGUMENTS = {"template": "thank_you", "to": ["kim@example.com"], "data": {"name": "Kim"}}
SCHEDULE_FIELDS = {"every": "month", "time": "03:00", "zone": "UTC"}
CSV_UPLOAD = {"file": ("list.csv", b"name,email\n" + b"Kim,kim@example.com\n" * 100)}


def iter_routes():
    """Yield (HTTP method, path with `<name>` placeholders, admin model or None) per route."""
    admin_models = {("admin", *m._meta.label_lower.split(".")): m for m in admin.site._registry}
    for pattern, callback in iter_url_patterns():
        route = PATH_PARAMETER_PATTERN.sub(
            lambda match: f"<{match[1] or match[2]}>", pattern
        ).rstrip("$")
        if not EXCLUDED_ROUTE_PATTERN.search(route.removeprefix("admin/accounts/")):
            view = getattr(callback, "cls", None)
            for method in [m for m in METHODS if hasattr(view, m)] or ["get"]:
                yield method.upper(), route, admin_models.get(tuple(route.split("/")[:3]))


def make_admin_request():
    return SimpleNamespace(user=User.objects.get(username="admin"))


def get_first_record(model):
    return (
        admin.site.get_model_admin(model).get_queryset(make_admin_request()).order_by("pk").first()
    )


def has_page(model, route):
    """Return whether `model` has the admin page `route`.

    Some models do not allow add or delete, and some have no rows.
    """
    action = route.split("/")[-2]
    is_allowed = (
        admin.site.get_model_admin(model).get_model_perms(make_admin_request()).get(action, True)
    )
    return (is_allowed or action == "change") and ("<" not in route or get_first_record(model))


class SampleRequests:
    """Builds requests with `admin` as the requester and `manager` as the approver."""

    spare_schedule_id = None

    def __init__(self, site):
        self.browser, self.conversation = site.create_session_client("admin"), None
        self.requester = site.create_api_client("admin")
        self.manager = site.create_api_client("manager")

    def update_base_url(self, site):
        """Point the clients at `site.base_url`, which changes on a restart."""
        self.browser.base_url = self.requester.base_url = self.manager.base_url = site.base_url

    def generate_activity(self, size):
        """Create the turns, tool calls, schedules, plans and ratings that normal use produces."""
        for _ in range(size.turns):
            response = self.requester.send_message(SCRIPTED_MESSAGE, conversation=self.conversation)
            self.conversation = response["conversation"]
        self.turn = self.requester.get_last_turn(self.conversation)["id"]
        for _ in range(size.records):
            self.create_pending_call()
            self.manager.approve_call(self.create_pending_call())
            self.create_schedule()
            self.create_plan()
            turn = self.requester.get_last_turn(self.create_handover())["id"]
            self.requester.post(f"turns/{turn}/rating/", json={"rating": 1})

    def iter_samples(self):
        """Yield (name, prepare_request) pairs.

        `prepare_request()` does the setup and returns a function that sends the request to measure.
        """
        for name, spec in sorted(registry.items()):
            if BUILT_IN_MODULE_PATTERN.match(spec.function.__module__):
                yield (
                    name,
                    partial(self.build_tool_request, name, self.get_argument_factories()[name]),
                )
        for method, route, model in iter_routes():
            if model is None or has_page(model, route):
                yield f"{method} /{route}", partial(self.build_route_request, method, route, model)

    def build_tool_request(self, name, get_arguments):
        return partial(
            self.requester.post, f"tools/{name}/call/", json=get_arguments(), timeout=200
        )

    def build_route_request(self, method, route, model):
        options = self.get_request_factories().get(
            f"{method} {route.removeprefix('api/v1/')}", dict
        )()
        client = options.pop(
            "client", self.requester if route.startswith("api/v1/") else self.browser
        )

        def get_path_value(match):
            if match[2] in options:
                return str(options.pop(match[2]))
            return str(
                get_first_record(model).pk if model else self.get_path_factories()[match[2]]()
            )

        return partial(
            client.request,
            method,
            "/" + PATH_PARAMETER_PATTERN.sub(get_path_value, route),
            **options,
        )

    def get_path_factories(self):
        return {
            "conversation_id": lambda: self.conversation,
            "turn_id": lambda: self.turn,
            "call_id": lambda: self.create_pending_call()["id"],
            "result_id": self.create_result,
            "message_id": lambda: (
                OutboxMessage.objects.exclude(state=DeliveryStatus.HELD).latest("pk").pk
            ),
            "run_id": self.create_plan,
            "schedule_id": self.replace_spare_schedule,
            "name": self.create_workflow,
        }

    def get_request_factories(self):
        """Map routes to factories of path values, "client" and `requests` keyword arguments."""
        as_manager = {"client": self.manager}

        def prepare_handover():
            return as_manager | {"conversation_id": self.create_handover()}

        def prepare_conversation():
            return {
                "conversation_id": self.requester.send_message(SCRIPTED_MESSAGE)["conversation"]
            }

        return {
            "POST chat/": lambda: {
                "json": {"message": SCRIPTED_MESSAGE, "conversation": self.conversation}
            },
            "GET assistants/<name>/abilities/": lambda: {"name": "back_office"},
            "PATCH conversations/<conversation_id>/": lambda: {"json": {"title": "Customers"}},
            "DELETE conversations/<conversation_id>/": prepare_conversation,
            "POST conversations/<conversation_id>/retry/": self.prepare_failed_turn,
            "POST conversations/<conversation_id>/person/": prepare_conversation,
            "POST turns/<turn_id>/rating/": lambda: {"json": {"rating": 1}},
            "GET handovers/": lambda: as_manager,
            "GET handovers/<conversation_id>/": prepare_handover,
            "POST handovers/<conversation_id>/reply/": lambda: (
                prepare_handover() | {"json": {"message": "Hello."}}
            ),
            "POST handovers/<conversation_id>/back/": prepare_handover,
            "POST workflows/": lambda: {"json": make_workflow_definition()},
            "POST runs/<run_id>/resume/": lambda: {"run_id": self.create_stopped_plan()},
            "POST schedules/": lambda: {
                "json": SCHEDULE_FIELDS | {"workflow": self.create_workflow()}
            },
            "PATCH schedules/<schedule_id>/": lambda: {"json": {"on": True}},
            "GET calls/<call_id>/standing/": lambda: (
                as_manager | {"call_id": self.create_scheduled_call()}
            ),
            "POST calls/<call_id>/standing/": lambda: (
                as_manager | {"call_id": self.create_scheduled_call(), "json": {"limit": 5}}
            ),
            "POST tools/<name>/call/": lambda: {"name": "current_time"},
            "POST calls/<call_id>/approve/": lambda: as_manager,
            "POST calls/<call_id>/strike/": self.prepare_exclusion,
            "POST calls/<call_id>/cancel/": self.prepare_queued_call,
            "GET calls/<call_id>/files/<file_id>/": self.prepare_file,
            "POST calls/<call_id>/files/<file_id>/link/": self.prepare_file,
            "GET approvals/": lambda: as_manager,
            "GET approvals/count/": lambda: as_manager,
            "POST files/": lambda: {"files": CSV_UPLOAD},
            "DELETE files/<file_id>/": lambda: {"file_id": self.upload_file()},
            "POST bounces/": lambda: {
                "json": {"address": f"{make_unique_name('gone')}@example.com"}
            },
            "PUT attachments/<name>/": lambda: {"name": "product_manual", "files": CSV_UPLOAD},
            "GET files/<token>/": self.prepare_link,
            "GET admin/search/": lambda: {"params": {"s": "tool"}},
        }

    def get_argument_factories(self):
        ledger = {"table": "ledger"}
        one_customer = ledger | {"filters": [{"column": "customer", "op": "=", "value": 8}]}
        join = "SELECT b.amount FROM ledger a JOIN ledger b ON b.id = a.customer WHERE a.id = 8"
        return {
            "current_time": dict,
            "calculate": lambda: {"expression": "1.13 * 2500"},
            "get_record": lambda: ledger | {"id": 8},
            "query_records": lambda: one_customer,
            "aggregate_records": lambda: ledger | {"measures": "sum(amount)"},
            "run_sql": lambda: {"source": "company", "sql": join},
            "describe_table": lambda: ledger,
            "search_knowledge": lambda: {"query": "ledger pump CRM"},
            "send_email": lambda: {"template": "thank_you", "result": self.create_result()},
            "export_result": lambda: {"result": self.create_result()},
            "make_chart": lambda: {"result": self.create_result(), "x": "name", "y": "id"},
            "make_pdf": lambda: {
                "template": "statement",
                "data": {"name": "Kim", "rows": [{"owed": 12.5}]},
            },
            "read_file": lambda: {"file": self.upload_file()},
            "write_file": lambda: {"name": "note.txt", "content": "A note."},
            "propose_plan": lambda: {"title": "Time", "steps": [{"tool": "current_time"}]},
        }

    def create_result(self):
        return self.requester.get_tool_result("query_records", **CUSTOMER_QUERY)["id"]

    def create_pending_call(self):
        return self.requester.call_tool(
            "send_email", **self.get_argument_factories()["send_email"]()
        )

    def prepare_exclusion(self):
        tool_call = self.create_pending_call()
        return {
            "call_id": tool_call["id"],
            "json": {"items": [tool_call["card"]["previews"][0]["id"]]},
        }

    def prepare_queued_call(self):
        """Queue a call's emails for tomorrow with an UPDATE, because there is no mail account."""
        call = self.manager.approve_call(self.create_pending_call())
        emails = OutboxMessage.objects.filter(
            pk__in=[preview["id"] for preview in call["card"]["previews"]]
        )
        emails.update(state=DeliveryStatus.QUEUED, due_at=timezone.now() + timedelta(days=1))
        return {"call_id": call["id"]}

    def prepare_file(self):
        call = self.requester.call_tool("export_result", result=self.create_result())
        return {"call_id": call["id"], "file_id": call["result"]["id"]}

    def prepare_link(self):
        url = self.requester.send_json(
            "calls/{call_id}/files/{file_id}/link/".format(**self.prepare_file())
        )
        return {"token": url["url"].split("/")[-2]}

    def upload_file(self):
        return self.requester.post("files/", files=CSV_UPLOAD).json()["id"]

    def prepare_failed_turn(self):
        failing_script = json.dumps({"script": [{"status": 400}]})
        return {"conversation_id": self.requester.send_message(failing_script)["conversation"]}

    def create_handover(self):
        conversation = self.requester.send_message(SCRIPTED_MESSAGE)["conversation"]
        self.requester.post(f"conversations/{conversation}/person/")
        return conversation

    def create_plan(self):
        return self.requester.get_tool_result(
            "propose_plan", **self.get_argument_factories()["propose_plan"]()
        )["run"]

    def create_stopped_plan(self):
        return self.requester.send_json(f"runs/{self.create_plan()}/stop/")["id"]

    def create_workflow(self, *step):
        return self.requester.send_json("workflows/", make_workflow_definition(*step))["name"]

    def create_schedule(self, *step):
        return self.requester.send_json(
            "schedules/", SCHEDULE_FIELDS | {"workflow": self.create_workflow(*step)}
        )["id"]

    def replace_spare_schedule(self):
        """Create a schedule and delete the previous one, because a user may have at most 50."""
        if self.spare_schedule_id:
            self.requester.delete(f"schedules/{self.spare_schedule_id}/")
        self.spare_schedule_id = self.create_schedule()
        return self.spare_schedule_id

    def create_scheduled_call(self):
        schedule = self.create_schedule("send_email", EMAIL_ARGUMENTS)
        run = self.requester.send_json(f"schedules/{schedule}/run/")["id"]
        return wait_until(lambda: self.requester.get_json(f"runs/{run}/")["calls"].get("only"))[
            "id"
        ]


def make_workflow_definition(tool="query_records", arguments=CUSTOMER_QUERY):
    step = {"name": "only", "tool": tool, "arguments": step_arguments.format_arguments(arguments)}
    return {"title": make_unique_name("Job"), "steps": [step]}


def is_successful(response):
    """Return whether the request succeeded. A denied or failed tool call also has status 200."""
    is_call = "/call/" in response.url
    return response.ok and (not is_call or response.json()["status"] in ("ok", "waiting_approval"))
