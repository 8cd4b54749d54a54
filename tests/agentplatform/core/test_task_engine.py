import threading
from datetime import timedelta

import pytest
from dbos import DBOS
from django.db import transaction
from django.utils import timezone, translation

from agentplatform.core import task_engine
from agentplatform.core.tasks import PeriodicTask, registry, task
from tests.support.background_work import wait_until_idle
from tests.support.prerequisites import wait_until
from tools_app.mail.tasks import deliver_due_messages

pytestmark = pytest.mark.postgres

started_values, may_finish = [], threading.Event()


@task(deliver_due_messages.queue)  # It runs one task at a time.
def record_value(value):
    started_values.append((value, translation.get_language()))
    may_finish.wait(45)


@pytest.fixture(autouse=True)
def reset_recording():
    started_values.clear()
    may_finish.set()


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(5, "*/5 * * * * *"), (60, "0 */1 * * * *"), (600, "0 */10 * * * *"), (3600, "0 0 */1 * * *")],
)
def test_interval_is_formatted_as_cron(seconds, expected):
    assert task_engine.format_cron(timedelta(seconds=seconds)) == expected


@pytest.mark.parametrize("seconds", [0, 7, 90, 86400])
def test_interval_that_cron_cannot_express_is_rejected(seconds):
    with pytest.raises(ValueError, match="must divide"):
        task_engine.format_cron(timedelta(seconds=seconds))


def test_task_runs_only_after_commit_and_keeps_the_language(site):
    with pytest.raises(RuntimeError), transaction.atomic():
        record_value.enqueue("rolled back")
        raise RuntimeError
    with translation.override("zh-hans"), transaction.atomic():
        record_value.enqueue("committed")
    wait_until_idle()
    assert started_values == [("committed", "zh-hans")]


def test_duplicate_of_a_queued_task_is_dropped_but_not_of_a_running_one(site):
    may_finish.clear()
    record_value.enqueue(1)
    wait_until(lambda: started_values)
    for value in (1, 1, 2, 1):
        record_value.enqueue(value)
    may_finish.set()
    wait_until_idle()
    assert sorted(value for value, _language in started_values) == [1, 1, 2]


def test_stale_scheduled_run_is_skipped(site, monkeypatch):
    declaration = PeriodicTask(lambda: started_values.append("ran"), timedelta(seconds=5), False)
    monkeypatch.setitem(registry.periodic_tasks, "example", declaration)
    task_engine.run_periodic_task(timezone.now() - timedelta(minutes=5), "example")
    assert started_values == []
    task_engine.run_periodic_task(timezone.now(), "example")
    assert started_values == ["ran"]


def test_history_is_pruned_but_a_running_task_is_kept(site, monkeypatch):
    record_value.enqueue("finished")
    wait_until_idle()
    may_finish.clear()
    record_value.enqueue("running")
    wait_until(lambda: len(started_values) == 2)
    task_engine.prune_task_history()
    assert DBOS.list_workflows(status="SUCCESS")
    monkeypatch.setattr(task_engine, "SUCCESS_HISTORY_AGE", timedelta(0))
    task_engine.prune_task_history()
    statuses = [workflow.status for workflow in DBOS.list_workflows(status=["SUCCESS", "PENDING"])]
    may_finish.set()
    assert statuses == ["PENDING"]
