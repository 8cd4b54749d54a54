from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.utils import timezone

from agentplatform.chat.models import Conversation
from agentplatform.compliance.retention import prune_old_records
from agentplatform.compliance.unused_files import delete_unused_files
from agentplatform.settings.retention import parse_retention_days
from audit_app.hash_chain import seal_pending_entries
from audit_app.models import AuditEntry
from audit_app.verification import verify_chain
from templates_app.attachments import replace_file
from templates_app.models import Attachment, StoredFile
from templates_app.storage import store_file
from tests.agentplatform.compliance.conftest import run_reference_scenario
from tests.audit_app.test_hash_chain import run_concurrently
from tests.conftest import SYSTEM
from tests.support.model import (
    REFERENCE_SCRIPT,
    make_text_reply,
    make_tool_call_reply,
    merge_tool_call_replies,
)
from tests.support.prerequisites import wait_until
from tests.tools_app.files.test_uploads import upload_file
from tools_app.definitions.effects import Card, Effect
from tools_app.definitions.outputs import FileLink
from tools_app.models import Result, ToolCall
from tools_app.notifications.models import Notification

pytestmark = pytest.mark.postgres


@pytest.fixture
def advance_clock(monkeypatch):
    def set_offset(days, now=timezone.now):
        monkeypatch.setattr(timezone, "now", lambda: now() + timedelta(days=days))

    return set_offset


def run_cleanup():
    prune_old_records()
    delete_unused_files()


def get_storage_path(file):
    return StoredFile.objects.get(pk=file["id"]).content.name


def count_records():
    return [model.objects.count() for model in (Result, Conversation, AuditEntry, StoredFile)]


def test_nothing_is_pruned_by_default(sales, model, advance_clock):
    run_reference_scenario(sales, model)
    sales.get_tool_result("write_file", name="a.txt", content="Kept")
    seal_pending_entries()
    initial_counts = count_records()
    advance_clock(5000)
    run_cleanup()
    assert count_records() == initial_counts


@pytest.mark.parametrize("text", ["0", "-1", "1.5", "a year", "9" * 12])
def test_invalid_retention_setting_raises_improperly_configured(text):
    with pytest.raises(ImproperlyConfigured, match="whole days"):
        parse_retention_days(text)


def test_expired_results_and_files_are_pruned_and_conversation_continues(
    sales, model, settings, advance_clock
):
    settings.KEEP_RESULTS_DAYS = 30
    replies = [
        make_tool_call_reply(
            "query_records", source="sales", table="customers", columns=["email"], limit=1
        ),
        make_tool_call_reply("write_file", name="a.txt", content="Old"),
        make_tool_call_reply("search_knowledge", query="manual"),
    ]
    model.set_script(merge_tool_call_replies(*replies), make_text_reply("Here."))
    answer = sales.send_message()
    assert {call["status"] for call in answer["tool_calls"]} == {"ok"}
    query, file, _search = (call["result"] for call in answer["tool_calls"])
    path = get_storage_path(file)
    advance_clock(30)
    run_cleanup()
    assert Result.objects.count() == 1
    newer = sales.get_tool_result("query_records", source="sales", table="customers")
    for model_class in (Result, ToolCall):
        newest = model_class.objects.latest("created_at")
        model_class.objects.filter(pk=newest.pk).update(created_at=timezone.now())

    advance_clock(32)
    run_cleanup()
    run_cleanup()
    assert [result.pk for result in Result.objects.all()] == [newer["id"]]
    assert not default_storage.exists(path)
    assert AuditEntry.objects.get(action="audit.pruned").row_count == 1
    tool_calls = sales.get_last_turn(answer["conversation"])["steps"][0]["calls"]
    assert {(call["result"], call["error"]) for call in tool_calls} == {
        (None, "This result was deleted because of its age.")
    }
    model.set_script(make_text_reply("Still here."))
    assert sales.send_message(conversation=answer["conversation"])["answer"] == "Still here."
    assert query["rows"][0][0] not in str(model.last_messages)


def test_expired_conversations_are_pruned_unless_awaiting_approval(
    sales, model, settings, advance_clock
):
    settings.KEEP_CONVERSATIONS_DAYS = settings.KEEP_RESULTS_DAYS = 1
    done = run_reference_scenario(sales, model)
    model.set_script(*REFERENCE_SCRIPT)
    waiting = sales.send_message()
    advance_clock(3)
    run_cleanup()
    assert str(Conversation.objects.get()) == waiting["conversation"]
    assert Result.objects.get().pk == waiting["tool_calls"][0]["result"]["id"]
    assert AuditEntry.objects.get(target_id=done["conversation"]).actor == "(system)"


def test_periodic_task_prunes_entries_and_chain_still_verifies(example, settings, advance_clock):
    seal_pending_entries()
    expired_count = AuditEntry.objects.count()
    advance_clock(400)
    example.create_session_client("finance")
    settings.KEEP_AUDIT_DAYS = 365
    example.run_periodic_tasks()
    assert (
        wait_until(AuditEntry.objects.filter(action="audit.pruned").first).row_count
        == expired_count
    )
    seal_pending_entries()
    assert verify_chain() == AuditEntry.objects.count() == 2


def test_tampering_stops_pruning_and_notifies_staff(example, settings, advance_clock):
    seal_pending_entries()
    first = AuditEntry.objects.earliest("id")
    AuditEntry._base_manager.filter(pk=first.pk).update(actor="someone")
    settings.KEEP_AUDIT_DAYS = 1
    advance_clock(3)
    run_cleanup()
    assert AuditEntry.objects.earliest("id") == first
    assert f"Entry {first.pk} was changed" in Notification.objects.get().text


def test_upload_blob_is_deleted_only_when_unreferenced(sales, finance, advance_clock):
    unshared, shared, attached = (upload_file(sales, "a.md", text) for text in (b"1", b"2", b"3"))
    upload_file(finance, "b.md", b"2")
    sales.call_tool(
        "send_email",
        template="thank_you",
        to=["a@example.com"],
        data={"name": "A"},
        attachments=attached["id"],
    )
    paths = list(map(get_storage_path, (unshared, shared, attached)))
    for file in (unshared, shared, attached):
        assert sales.delete(f"files/{file['id']}/").status_code == 204
    advance_clock(1)
    run_cleanup()
    assert list(map(default_storage.exists, paths)) == [False, True, True]
    User.objects.get(username="finance").delete()
    run_cleanup()
    assert list(map(default_storage.exists, paths)) == [False, False, True]


def test_files_of_old_versions_effects_and_running_tools_are_kept(sales, add_tool, advance_clock):
    class ShippingEffect(Effect, frozen=True):
        file: FileLink

        def card(self):
            return Card(title="Post it", files=[self.file])

    @add_tool()
    def post() -> ShippingEffect:
        """Post a parcel."""
        return ShippingEffect(file=FileLink.store("label.txt", ContentFile(b"Label")))

    assert sales.call_tool("post")["status"] == "waiting_approval"
    replace_file(Attachment.objects.first(), "new.pdf", ContentFile(b"New"), SYSTEM)
    advance_clock(1)
    StoredFile.objects.filter(pk=store_file("c.txt", ContentFile(b"Being made")).pk).update(
        created_at=timezone.now()
    )
    initial_counts = count_records()
    run_cleanup()
    assert count_records() == initial_counts
    assert all(file.read() for file in StoredFile.objects.all())


def test_file_row_is_kept_if_blob_deletion_fails(transactional_db, advance_clock, monkeypatch):
    def raise_os_error(path):
        raise OSError

    path = store_file("a.txt", ContentFile(b"Stuck")).content.name
    advance_clock(1)
    with monkeypatch.context() as patch:
        patch.setattr(default_storage, "delete", raise_os_error)
        delete_unused_files()
    assert StoredFile.objects.exists() and default_storage.exists(path)
    delete_unused_files()
    assert not default_storage.exists(path)


def test_concurrent_store_and_delete_of_one_blob_loses_no_data(transactional_db):
    def store_duplicate():
        return store_file("a.txt", ContentFile(b"Same"))

    for _round in range(30):
        store_duplicate()
        StoredFile.objects.update(created_at=timezone.now() - timedelta(days=1))
        *_deleted, file = run_concurrently(
            delete_unused_files, delete_unused_files, store_duplicate
        )
        assert file.read() == b"Same"
