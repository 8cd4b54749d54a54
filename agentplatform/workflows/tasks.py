from datetime import timedelta
from functools import partial
from uuid import UUID

from django.db import transaction
from django.utils import timezone, translation

from agentplatform.core.tasks import Queue, isolate_failure, periodic_task, task
from agentplatform.core.thread_pools import run_in_database_thread
from agentplatform.workflows import runner
from agentplatform.workflows.models import Schedule, WorkflowRun
from agentplatform.workflows.schedules import start_scheduled_run, stop_failed_schedule
from tools_app.access.caller import Caller
from tools_app.languages.models import get_user_language


@task(Queue("workflows", max_concurrency=32))
async def claim_and_execute_run(run_id: UUID) -> None:
    if run := await run_in_database_thread(claim_run, run_id):
        translation.activate(run.language)
        await runner.execute_run(run.pk, Caller.from_record(run))


def claim_run(run_id: UUID) -> WorkflowRun | None:
    if not runner.lease.claim_row(run_id):
        return None
    return WorkflowRun.objects.select_related("user").filter(pk=run_id).first()


@periodic_task(timedelta(seconds=10))
def recover_runs() -> None:
    """Continue the runs whose process died, and those that no longer wait for a call."""
    for run in runner.lease.get_abandoned_rows():
        with isolate_failure(run):
            runner.launch_run(run)
    runner.resume_waiting_runs()


@periodic_task(timedelta(seconds=10))
def run_due_schedules() -> None:
    """Start one run for each due schedule, however many run times were missed during downtime."""
    now = timezone.now()
    for schedule in Schedule.objects.filter(next_at__lte=now):
        with (
            translation.override(get_user_language(schedule.owner)),
            isolate_failure(schedule, on_error=partial(stop_failed_schedule, schedule)),
            transaction.atomic(),
        ):
            unchanged_row = Schedule.objects.filter(pk=schedule.pk, next_at=schedule.next_at)
            if unchanged_row.update(next_at=schedule.get_next_run_time(now)):
                start_scheduled_run(schedule, by_clock=True)
