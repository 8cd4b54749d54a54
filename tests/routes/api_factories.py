"""Factories of the objects that API paths in the permission matrix refer to."""

from datetime import date, timedelta
from functools import cached_property
from itertools import count

from django.utils import timezone

from agentplatform.workflows.step_arguments import map_strings
from tests.agentplatform.workflows.conftest import save_workflow, wait_for_run_status
from tests.agentplatform.workflows.test_schedules import MONTHLY_SCHEDULE
from tests.support.model import TOP_CUSTOMERS, make_text_reply, make_tool_call_reply
from tools_app.mail.models import DeliveryStatus, OutboxMessage

CALCULATE_STEP = {"tool": "calculate", "arguments": "expression = 1 + 1"}
CSV_UPLOAD = {"file": ("people.csv", b"name,email\nKim,kim@example.com\n")}
EMAIL_ARGUMENTS = {
    "template": "thank_you",
    "to": ["kim@example.com", "sam@example.com"],
    "data": {"name": "Kim"},
}

# JSON bodies, keyed by the request column of the permission matrix.
REQUEST_BODIES = {
    "POST chat/": {"message": "Hello"},
    "POST chat/ in {conversation}": {"message": "Hello", "conversation": "{conversation}"},
    "PATCH conversations/{conversation}/": {"title": "Mine"},
    "POST turns/{turn}/rating/": {"rating": 1},
    "POST handovers/{handover}/reply/": {"message": "Hello"},
    "POST tools/calculate/call/": {"expression": "1 + 1"},
    "POST tools/run_sql/call/": {"sql": "SELECT name FROM regions"},
    "POST calls/{email_call}/strike/": {"items": ["{recipient}"]},
    "POST calls/{scheduled_call}/standing/": {"limit": 10},
    "POST workflows/": {"title": "Add", "steps": [CALCULATE_STEP | {"name": "sum"}]},
    "POST schedules/": MONTHLY_SCHEDULE,
    "PATCH schedules/{schedule}/": {"on": False},
    "POST bounces/": {"address": "gone@example.com"},
}
UPLOAD_REQUESTS = {"POST files/", "PUT attachments/product_manual/"}

week_counter = count(1)


class ApiObjects:
    """A mapping for `str.format_map` that creates each object as `owner` on first access."""

    def __init__(self, owner, approver, model):
        self.owner, self.approver, self.model = owner, approver, model

    def __getitem__(self, name):
        return getattr(self, name)

    def create_referenced_objects(self, text):
        text.format_map(self)

    def format_body(self, body):
        return map_strings(body, lambda text: text.format_map(self))

    @cached_property
    def chat_response(self):
        self.model.set_script(
            make_tool_call_reply("query_records", **TOP_CUSTOMERS), make_text_reply("Found.")
        )
        return self.owner.send_message()

    @property
    def conversation(self):
        return self.chat_response["conversation"]

    @property
    def turn(self):
        return self.chat_response["turn"]

    @cached_property
    def handover(self):
        self.owner.post(f"conversations/{self.conversation}/person/").raise_for_status()
        return self.conversation

    @cached_property
    def result(self):
        return self.owner.get_tool_result("query_records", **TOP_CUSTOMERS)["id"]

    @cached_property
    def overdue_result(self):
        return self.owner.get_tool_result("query_records", table="overdue_orders", limit=1)["id"]

    @cached_property
    def product(self):
        return self.owner.get_tool_result("search_products")["rows"][0][0]

    @cached_property
    def upload(self):
        return self.owner.post("files/", files=CSV_UPLOAD).json()["id"]

    @cached_property
    def export_call(self):
        return self.owner.call_tool("export_result", result=self.result, format="csv")

    @property
    def export(self):
        return self.export_call["id"]

    @property
    def file(self):
        return self.export_call["result"]["id"]

    @cached_property
    def leave_call(self):
        """The id of a pending call that its requester can approve."""
        day = str(date.fromisocalendar(2100, 1, 1) + timedelta(weeks=next(week_counter)))
        return self.create_pending_call("request_leave", first_day=day, last_day=day, kind="sick")[
            "id"
        ]

    @cached_property
    def pending_email(self):
        return self.create_pending_call("send_email", **EMAIL_ARGUMENTS)

    @property
    def email_call(self):
        """The id of a call that needs a second approver and contains no data from a data source."""
        return self.pending_email["id"]

    @property
    def recipient(self):
        return self.pending_email["card"]["previews"][0]["id"]

    @cached_property
    def merge_call(self):
        """The id of a call whose second approver must have read access to its customer rows."""
        return self.create_pending_call(
            "send_email", template="thank_you", result=self.result, first=1
        )["id"]

    @cached_property
    def queued_call(self):
        """The id of an approved call whose emails are still queued."""
        call = self.create_pending_call("send_email", **EMAIL_ARGUMENTS)
        self.approver.wait_for_delivery(self.approver.approve_call(call))
        emails = OutboxMessage.objects.filter(
            pk__in=[preview["id"] for preview in call["card"]["previews"]]
        )
        emails.update(state=DeliveryStatus.QUEUED, due_at=timezone.now() + timedelta(days=1))
        return call["id"]

    @cached_property
    def workflow(self):
        return save_workflow(self.owner, CALCULATE_STEP).json()["name"]

    @cached_property
    def plan(self):
        step = {"tool": "calculate", "arguments": {"expression": "1 + 1"}}
        return self.owner.get_tool_result("propose_plan", title="Add", steps=[step])["run"]

    @cached_property
    def stopped_run(self):
        self.owner.send_json(f"runs/{self.plan}/stop/")
        return self.plan

    @cached_property
    def schedule(self):
        return self.owner.send_json("schedules/", MONTHLY_SCHEDULE)["id"]

    @cached_property
    def scheduled_call(self):
        run = self.owner.send_json(f"schedules/{self.schedule}/run/")["id"]
        return wait_for_run_status(self.owner, run)["calls"]["letters"]["id"]

    def create_pending_call(self, tool, **arguments):
        call = self.owner.call_tool(tool, **arguments)
        assert call["status"] == "waiting_approval", call["error"]
        return call
