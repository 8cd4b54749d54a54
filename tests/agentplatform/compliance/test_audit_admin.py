import csv
import re
from datetime import UTC, datetime, timedelta
from html import unescape

import pytest

from agentplatform.compliance import audit_export
from audit_app import recording, search
from audit_app.actions import Action
from audit_app.models import AuditEntry, Flag
from audit_app.recording import Actor
from audit_app.verification import verify_chain
from tests.agentplatform.compliance.conftest import AUDIT_LOG_URL

EXPORT_URL = "/admin/review/export/"
NOON = datetime(2020, 5, 17, 12, tzinfo=UTC)


def create_entry(action=Action.CALL_FINISHED, actor_name="kim", entry_point="api", **fields):
    return recording.record_entry(action, Actor(actor_name, None, entry_point), **fields)


def list_entry_ids(client, **filters):
    """Return the entry ids of all pages, following each page's rel="next" link."""
    page, ids = client.get(AUDIT_LOG_URL, params=filters), []
    while True:
        assert page.status_code == 200
        ids += map(int, re.findall(r"entry/(\d+)/change", page.text))
        if not (link := re.search(r'rel="next" href="(.*?)"', page.text)):
            return ids
        page = client.get(AUDIT_LOG_URL + unescape(link[1]))


def export_rows(client, **filters):
    response = client.get(EXPORT_URL, params=filters)
    return list(csv.DictReader(response.content.decode("utf-8-sig").splitlines()))


def test_each_filter_applies_to_the_changelist_and_the_export(admin):
    traced, dated = create_entry(), create_entry(at=NOON + timedelta(hours=11, minutes=59))
    create_entry(at=NOON + timedelta(hours=12))
    for entry, filters in [
        (create_entry(actor_name="lee"), {"actor": "lee"}),
        (create_entry(Action.CALL_EXPIRED), {"action": "call.expired"}),
        (create_entry(outcome="bounced"), {"outcome": "bounced"}),
        (create_entry(entry_point="mcp"), {"entry_point": "mcp"}),
        (dated, {"since": "2020-05-17", "until": "2020-05-17"}),
        (traced, {"trace_id": traced.trace_id}),
        (traced, {"q": traced.trace_id}),
        (create_entry(sql="SELECT 100% FROM Yaks"), {"q": "% from yaks"}),
        (create_entry(arguments={"message": '给"客户"写信'}), {"q": '"客户'}),
        (create_entry(details={"role": "Ostlers"}), {"q": "ostler"}),
    ]:
        assert list_entry_ids(admin, **filters) == [entry.pk], filters
        assert [row["id"] for row in export_rows(admin, **filters)] == [str(entry.pk)]


@pytest.mark.parametrize("filters", [{}, {"q": "yak"}], ids=["by index", "by scan"])
def test_pagination_neither_skips_nor_repeats_entries(admin, monkeypatch, filters):
    monkeypatch.setattr(search, "PAGE_SIZE", 3)
    monkeypatch.setattr(search, "MAX_SCANNED_PER_PAGE", 5)
    entries = [
        create_entry(at=NOON + timedelta(seconds=n % 4), reason="yak" * (n % 7 == 0 or n > 20))
        for n in range(32)
    ]
    expected = sorted((e.at, e.pk) for e in entries if e.reason or not filters)
    assert list_entry_ids(admin, actor="kim", **filters) == [pk for _at, pk in reversed(expected)]


def test_search_reports_reaching_the_scan_limit(admin, monkeypatch):
    assert "No entries match" in admin.get(AUDIT_LOG_URL, params={"q": "yak"}).text
    monkeypatch.setattr(search, "MAX_SCANNED_PER_PAGE", 5)
    page = admin.get(AUDIT_LOG_URL, params={"q": "yak"}).text
    assert "Earlier entries may match too" in page
    assert "No entries match" not in page


@pytest.mark.parametrize(
    "query",
    ["until=9999-12-31", "since=x", "q=%00", "action=x", "before=x", f"before={10**30}"],
)
def test_invalid_filter_shows_an_error_and_no_entries(admin, query):
    for path in (AUDIT_LOG_URL, EXPORT_URL):
        page = admin.get(f"{path}?{query}").text
        assert 'class="error"' in page
        assert "result_list" not in page


def test_export_escapes_formulas_limits_rows_and_is_audited(admin, monkeypatch):
    create_entry(reason="=1+1", sql="@SUM(A1)", arguments={"to": "王"})
    (row,) = export_rows(admin, actor="kim")
    assert (row["reason"], row["sql"], row["arguments"]) == ("'=1+1", "'@SUM(A1)", '{"to":"王"}')
    monkeypatch.setattr(audit_export, "MAX_ROWS", 1)
    assert "export them in parts" in admin.get(EXPORT_URL).text
    entry = AuditEntry.objects.get(action="audit.exported")
    assert (entry.actor, entry.row_count, entry.arguments) == ("admin", 1, {"actor": "kim"})


def test_flags_and_notes_are_hash_chained_and_do_not_modify_the_entry(example, create_staff_client):
    auditor = create_staff_client("view_auditentry", "review_entry")
    entry = create_entry(reason="<b>bold</b>")
    page = f"{AUDIT_LOG_URL}{entry.pk}/change/"
    example.run_periodic_tasks()
    auditor.post(page, data={"action": "audit.flagged", "note": "<i>odd</i>", "reason": "new"})
    assert list_entry_ids(auditor, flagged="on") == [entry.pk]
    assert "Enter a note" in auditor.post(page, data={"action": "audit.noted"}).text
    assert "valid choice" in auditor.post(page, data={"action": "call.approved"}).text
    html = auditor.post(page, data={"action": "audit.unflagged", "note": "It was agreed."}).text
    assert all(text in html for text in ("&lt;b&gt;bold", "&lt;i&gt;odd", "It was agreed."))
    assert list_entry_ids(auditor, flagged="on") == []
    assert example.get_audit_trail(entry.trace_id) == [
        "call.finished",
        "audit.flagged",
        "audit.unflagged",
    ]
    example.run_periodic_tasks()
    assert verify_chain() == AuditEntry.objects.count()


def test_each_audit_page_requires_its_permission(create_staff_client):
    page = f"{AUDIT_LOG_URL}{create_entry().pk}/change/"
    non_reader = create_staff_client("review_entry", "export_entry", "view_outboxmessage")
    reader = create_staff_client("view_auditentry")
    for path in (
        AUDIT_LOG_URL,
        page,
        EXPORT_URL,
        "/admin/review/letters/",
        "/admin/review/letters/1/",
    ):
        assert non_reader.get(path).status_code == 403
        assert reader.get(path).status_code == (200 if path in (AUDIT_LOG_URL, page) else 403)
    for client in (non_reader, reader):
        assert client.post(page, data={"action": "audit.flagged"}).status_code == 403
    assert not Flag.objects.exists()
