"""Measure the audit log's pages, sealing and verification with a million entries.

    uv run python -m tests.benchmarks.audit [ENTRIES]

Runs on SQLite, or on the empty PostgreSQL database in TEST_DATABASE_URL, which it does not clean
up.
"""

import os
import statistics
import sys
import time
from datetime import timedelta

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

from django.contrib.auth.models import User  # noqa: E402
from django.db import connection, transaction  # noqa: E402
from django.test import Client  # noqa: E402
from django.utils import timezone  # noqa: E402

from agentplatform.hosting.bootstrap import prepare_site  # noqa: E402
from audit_app import recording  # noqa: E402
from audit_app.actions import Action  # noqa: E402
from audit_app.hash_chain import HASHED_FIELDS, seal_pending_entries  # noqa: E402
from audit_app.models import AuditEntry, ChainBlock  # noqa: E402
from audit_app.pruning import prune_entries  # noqa: E402
from audit_app.verification import verify_chain  # noqa: E402
from templates_app.models import Version  # noqa: E402
from tests.benchmarks.baselines import print_table  # noqa: E402
from tools_app.mail.models import EmailBatch, OutboxMessage  # noqa: E402

AUDIT_LOG_URL = "/admin/audit_app/auditentry/"
SYSTEM = recording.Actor.for_system()
SQL = 'SELECT "c"."name", SUM("o"."amount") FROM "customers" AS "c" JOIN "orders" AS "o" ' * 5
TRACE_ENTRIES = [
    {"action": Action.TURN_STARTED, "arguments": {"message": "Thank our best customers. " * 4}},
    {"action": Action.CALL_FINISHED, "sql": SQL, "outcome": "ok", "details": {"result": "r1"}},
    {"action": Action.CALL_REQUESTED, "target": "send_email", "arguments": {"result": "r1"}},
    {"action": Action.CALL_APPROVED, "target": "send_email"},
    {"action": Action.MAIL_FINALIZED, "outcome": "sent", "details": {"attempt": 1}},
]


@transaction.atomic
def insert_entries(count):
    """Insert about `count` entries by 200 users over one year, copying TRACE_ENTRIES in SQL."""
    start, trace_count = timezone.now() - timedelta(days=365), count // len(TRACE_ENTRIES)
    for fields in TRACE_ENTRIES:
        AuditEntry.objects.create(
            at=start, entry_point="chat", target_type="tools_app.call", **fields
        )
    interval_seconds = 365 * 86400 / trace_count
    copied_columns = ", ".join(
        name for name in HASHED_FIELDS if name not in ("id", "at", "actor", "trace_id")
    )
    timestamp_sql = f"datetime('{start:%F %T}', (n * {interval_seconds}) || ' seconds')"
    trace_id_sql = "lower(hex(randomblob(18)))"
    if connection.vendor == "postgresql":
        timestamp_sql = f"at + n * interval '{interval_seconds} seconds'"
        trace_id_sql = "gen_random_uuid()"
    connection.cursor().execute(
        f"WITH RECURSIVE jobs(n, trace) AS (SELECT 1, {trace_id_sql} UNION ALL "
        f"SELECT n + 1, {trace_id_sql} FROM jobs WHERE n < {trace_count - 1}) "
        f"INSERT INTO audit_app_entry (at, actor, trace_id, {copied_columns}) "
        f"SELECT {timestamp_sql}, 'user' || (n % 200), trace, {copied_columns} "
        "FROM jobs CROSS JOIN audit_app_entry ORDER BY n, id"
    )


def create_email_batch(entry):
    """Create a batch of 100,000 emails in the trace of `entry`, and return the first email."""
    content = {"subject": "Hi", "html": "", "text": "Hi", "variants": []}
    batch = EmailBatch.objects.create(
        asker_name=entry.actor,
        trace_id=entry.trace_id,
        version=Version.objects.create(number=1, content=content),
        shape={"kinds": {}, "row_kinds": {}},
        created_at=entry.at + timedelta(hours=1),
    )
    addresses = (f"p{n}@example.com" for n in range(100_000))
    return OutboxMessage.objects.bulk_create(
        OutboxMessage(
            mailing=batch, address=address, shown_address=address, values={}, state="sent"
        )
        for address in addresses
    )[0]


def time_operation(label, function, repeats=1):
    wall_times, cpu = [], time.process_time()
    for _repeat in range(repeats):
        started = time.perf_counter()
        function()
        wall_times.append(time.perf_counter() - started)
    return {
        "what": label,
        "median ms": f"{statistics.median(wall_times) * 1000:,.2f}",
        "this process's CPU ms": f"{(time.process_time() - cpu) / repeats * 1000:,.2f}",
    }


def run_measurements(count):
    insert_entries(count)
    yield time_operation("Seal all", seal_pending_entries)
    old_entry = AuditEntry.objects.order_by("id")[count // 10]
    recording.record_review(old_entry, Action.FLAGGED, "", SYSTEM)
    email, day = create_email_batch(old_entry), f"{old_entry.at:%Y-%m-%d}"
    if connection.vendor == "postgresql":
        connection.cursor().execute("VACUUM ANALYZE")  # Simulate a year of autovacuum.
    client = Client(SERVER_NAME="localhost")
    client.force_login(User.objects.create_superuser("auditor"))

    def get_page(path):
        assert client.get(path).status_code == 200, path

    for label, path in {
        "First page": AUDIT_LOG_URL,
        "A page 90% of the way back": f"{AUDIT_LOG_URL}?before={old_entry.pk}",
        "One person": f"{AUDIT_LOG_URL}?actor=user7",
        "One person, an action they never took": f"{AUDIT_LOG_URL}?actor=user7&action=call.denied",
        "A person with no entries, a common action": (
            f"{AUDIT_LOG_URL}?actor=nobody&action=call.finished"
        ),
        "One old day": f"{AUDIT_LOG_URL}?since={day}&until={day}",
        "One trace": f"{AUDIT_LOG_URL}?q={old_entry.trace_id}",
        "Flagged": f"{AUDIT_LOG_URL}?flagged=on",
        "An outcome that matches nothing": f"{AUDIT_LOG_URL}?outcome=failed",
        "A word that matches nothing": f"{AUDIT_LOG_URL}?q=yak",
        "An entry": f"{AUDIT_LOG_URL}{old_entry.pk}/change/",
        "An address among 100,000 letters": f"/admin/review/letters/?address={email.address}",
        "A letter's story": f"/admin/review/letters/{email.pk}/",
        "Export one person's entries": "/admin/review/export/?actor=user7",
    }.items():
        yield time_operation(label, lambda path=path: get_page(path), repeats=5)
    record = transaction.atomic(lambda: recording.record_entry(actor=SYSTEM, **TRACE_ENTRIES[1]))
    yield time_operation("Record an entry", record, repeats=1000)
    yield time_operation("Verify all", verify_chain)
    cutoff = ChainBlock.objects.get(number=old_entry.seal).at
    yield time_operation("Prune the oldest tenth", lambda: prune_entries(cutoff))


def main():
    prepare_site()
    assert not User.objects.exists(), "TEST_DATABASE_URL must be an empty database"
    print_table(run_measurements(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000))


if __name__ == "__main__":
    main()
