"""In every periodic task, an exception on one row must not prevent processing of later rows."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import Group, User
from django.core.files.base import ContentFile
from django.db import OperationalError
from django.utils import timezone

from agentplatform.accounts.models import Identity, SignInProvider
from agentplatform.accounts.user_sync import Profile
from agentplatform.chat import conversations, recovery
from agentplatform.chat.models import Conversation, Turn
from agentplatform.compliance import retention, unused_files
from agentplatform.core.tasks import isolate_failure
from agentplatform.workflows import runner, runs
from agentplatform.workflows.models import Schedule, WorkflowRun
from templates_app.models import StoredFile
from templates_app.storage import store_file
from tests.agentplatform.workflows.conftest import start_workflow
from tests.agentplatform.workflows.test_schedules import MONTHLY_SCHEDULE
from tests.support.background_work import wait_until_idle
from tests.support.model import make_text_reply, make_tool_call_reply
from tests.support.prerequisites import wait_until
from tests.support.webhook import run_webhook_server
from tests.tools_app.mail.conftest import request_thank_you_email, send_approved_email
from tools_app.execution import calls as tool_calls
from tools_app.knowledge import tasks as knowledge_tasks
from tools_app.mail import delivery_status, outbox
from tools_app.mail.models import EmailBatch, OutboxMessage
from tools_app.mail.tasks import deliver_due_messages
from tools_app.models import ToolCall
from tools_app.notifications import tasks as notification_tasks
from tools_app.notifications import webhooks
from tools_app.notifications.models import Channel, Notification, Topic

pytestmark = pytest.mark.postgres

PAST_TIME = timezone.now() - timedelta(days=90)


@pytest.fixture
def fail_first_call(monkeypatch, caplog):
    """Patch a function to raise on its first call; on teardown, assert that this was logged."""

    def patch_function(owner, name):
        original, errors = getattr(owner, name), [RuntimeError("injected failure")]

        def fail_once(*arguments, **options):
            if errors:
                raise errors.pop()
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, fail_once)

    yield patch_function
    assert any("A periodic task failed for" in r.message for r in caplog.get_records("call"))


def list_sorted(model, field):
    return sorted(model.objects.values_list(field, flat=True))


def test_database_outage_is_not_isolated():
    with pytest.raises(OperationalError), isolate_failure("row"):
        raise OperationalError


def test_approval_expiry(example, sales, fail_first_call):
    request_thank_you_email(sales), request_thank_you_email(sales)
    ToolCall.objects.update(deadline=PAST_TIME)
    fail_first_call(tool_calls, "finalize_call")
    example.run_periodic_tasks()
    assert list_sorted(ToolCall, "status") == ["expired", "waiting_approval"]


def test_schedule_that_cannot_start_is_stopped(example, sales, fail_first_call):
    sales.send_json("schedules/", MONTHLY_SCHEDULE), sales.send_json("schedules/", MONTHLY_SCHEDULE)
    Schedule.objects.update(next_at=PAST_TIME)
    fail_first_call(runs, "create_run")
    example.run_periodic_tasks()
    assert WorkflowRun.objects.count() == 1
    assert "could not be started" in Schedule.objects.get(next_at=None).problem
    assert "has stopped" in Notification.objects.get(topic="alerts").text


@pytest.mark.parametrize("status", ["running", "waiting_approval"])
def test_workflow_run_recovery(example, sales, fail_first_call, status):
    start_workflow(sales), start_workflow(sales)
    ToolCall.objects.filter(status="waiting_approval").update(status="rejected", deadline=None)
    WorkflowRun.objects.update(status=status, lease_expires_at=PAST_TIME)
    fail_first_call(runner, "launch_run")
    example.run_periodic_tasks()
    wait_until(lambda: list_sorted(WorkflowRun, "status") == sorted([status, "stopped"]))


@pytest.mark.parametrize(
    ("status", "function_name", "expected"),
    [("running", "interrupt_turn", "interrupted"), ("waiting_approval", "resume_turn", "done")],
)
def test_turn_recovery(example, sales, model, fail_first_call, status, function_name, expected):
    model.set_script(
        make_tool_call_reply("current_time"),
        make_text_reply("Noon."),
        make_text_reply("Still noon."),
    )
    sales.send_message(), sales.send_message()
    Turn.objects.update(status=status, lease_expires_at=PAST_TIME)
    fail_first_call(recovery, function_name)
    example.run_periodic_tasks()
    wait_until(lambda: list_sorted(Turn, "status") == sorted([status, expected]))


def test_role_expiry(example, fail_first_call):
    provider = SignInProvider.objects.create(name="sso")
    for user in User.objects.filter(username__in=["finance", "manager"]):
        role_ids = list(user.groups.values_list("pk", flat=True))
        Identity.objects.create(provider=provider, subject=user.pk, user=user, given_roles=role_ids)
    User.objects.update(last_login=PAST_TIME)
    fail_first_call(Profile, "apply_to_user")
    example.run_periodic_tasks()
    assert Group.objects.filter(user__username__in=["finance", "manager"]).count() == 1


@pytest.fixture
def queued_batches(sales):
    """Two batches of three due emails each, with no delivery job running."""
    for _ in range(2):
        sales.wait_for_delivery(send_approved_email(sales))
    wait_until_idle()
    OutboxMessage.objects.update(state="queued", due_at=PAST_TIME)


def test_batch_that_raises_does_not_block_the_queue(queued_batches, smtp, fail_first_call):
    fail_first_call(outbox, "MessageBuilder")
    deliver_due_messages()
    assert list_sorted(OutboxMessage, "state") == ["failed"] * 3 + ["sent"] * 3
    assert len(smtp.received) == 3
    assert Notification.objects.filter(
        key__contains=f" {EmailBatch.objects.earliest('pk').pk} "
    ).exists()


def test_interrupted_email_recovery(example, queued_batches, fail_first_call):
    OutboxMessage.objects.update(state="sending")
    fail_first_call(delivery_status, "record_delivery_result")
    example.run_periodic_tasks()
    assert list_sorted(OutboxMessage, "state") == ["sending"] + ["unknown"] * 5


@pytest.mark.parametrize(
    ("owner", "name"), [(notification_tasks, "deliver_notification"), (webhooks, "post_message")]
)
def test_notification_dispatch(site, fail_first_call, owner, name):
    with run_webhook_server() as server:
        channel = Channel(name="Team", service="webhook")
        channel.secret = server.url
        channel.save()
        for key in ("first", "second"):
            notification = Notification.objects.create(
                key=key, topic=Topic.ALERTS, text=key, due_at=PAST_TIME
            )
            notification.untold.add(channel)
        fail_first_call(owner, name)
        notification_tasks.deliver_due_notifications()
    assert len(server.posts) == 1


def test_conversation_retention(sales, model, settings, fail_first_call):
    model.set_script(make_text_reply("Hello."))
    sales.send_message(), sales.send_message()
    Conversation.objects.update(updated_at=PAST_TIME)
    settings.KEEP_CONVERSATIONS_DAYS = 1
    fail_first_call(conversations, "delete_conversation")
    retention.prune_old_records()
    assert Conversation.objects.count() == 1


def test_retention_continues_with_the_next_record_type(sales, settings, fail_first_call):
    sales.get_tool_result("calculate", expression="1 + 1")
    ToolCall.objects.update(created_at=PAST_TIME)
    settings.KEEP_CONVERSATIONS_DAYS = settings.KEEP_RESULTS_DAYS = 1
    fail_first_call(retention, "prune_conversations")
    retention.prune_old_records()
    assert ToolCall.objects.get().value is None


def test_unused_file_deletion(site, fail_first_call):
    for name in ("first.txt", "second.txt"):
        store_file(name, ContentFile(name.encode()))
    StoredFile.objects.update(created_at=PAST_TIME)
    fail_first_call(unused_files, "delete_files")
    unused_files.delete_unused_files()
    assert StoredFile.objects.count() == 1


def test_embedding_text_collection(example, fail_first_call):
    fail_first_call(knowledge_tasks, "get_manual_index")
    texts, is_complete = knowledge_tasks.collect_searchable_texts()
    assert texts and not is_complete
