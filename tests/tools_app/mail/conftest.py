import pytest
from django.utils import timezone

from tools_app.kit import Rows
from tools_app.mail.models import OutboxMessage

RECIPIENTS = ["a@example.com", "b@example.com", "c@example.com"]


def request_thank_you_email(client, to=RECIPIENTS, name="Kim"):
    return client.call_tool("send_email", template="thank_you", to=to, data={"name": name})


def send_approved_email(client, **options):
    call = request_thank_you_email(client, **options)
    assert client.approve_call(call)["status"] == "ok"
    return call


def retry_queued_emails(site):
    OutboxMessage.objects.filter(state="queued").update(due_at=timezone.now())
    site.run_periodic_tasks()


@pytest.fixture
def store_rows(sales, add_tool):
    @add_tool(read_only=True)
    def echo_rows(records: list[dict]) -> Rows:
        """Store rows."""
        return Rows.from_records(records)

    return lambda *records: sales.get_tool_result("echo_rows", records=records)["id"]


@pytest.fixture
def manager(example):
    return example.create_api_client("manager")


def make_addresses(count):
    return [f"p{n}@example.com" for n in range(count)]
