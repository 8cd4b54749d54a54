"""Run workflows on a schedule, with the permissions of the schedule's owner."""

from django.db import transaction
from django.utils import timezone
from django.utils.functional import Promise
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agentplatform.core.translation import interpolate_lazy
from agentplatform.workflows import runner, runs, standing_approvals
from agentplatform.workflows.definitions import WorkflowDefinition
from agentplatform.workflows.models import RunStatus, Schedule, WorkflowRun
from audit_app import recording
from audit_app.actions import Action, EntryPoint
from audit_app.recording import Actor
from tools_app.access.caller import Caller
from tools_app.execution import approval_rules
from tools_app.models import ToolCall, ToolCallStatus
from tools_app.notifications.dispatch import send_notification
from tools_app.notifications.models import Topic


def stop_failed_schedule(schedule: Schedule) -> None:
    stop_schedule(schedule, _("Stopped: the run could not be started. Contact an administrator."))


def start_scheduled_run(schedule: Schedule, *, by_clock: bool) -> WorkflowRun | None:
    if not runs.get_usable_workflows(schedule.owner).filter(pk=schedule.workflow_id).exists():
        stop_schedule(schedule, _("Stopped: you no longer have permission to use this workflow."))
        return None
    caller = Caller(schedule.owner, EntryPoint.SCHEDULE)
    run = runs.create_run(
        caller,
        schedule.workflow,
        schedule.version,
        schedule.values,
        schedule=schedule,
        by_clock=by_clock,
    )
    runner.launch_run(run)
    return run


def handle_run_change(run: WorkflowRun, call: ToolCall | None) -> None:
    if (schedule := run.schedule) is None:
        return
    if call and call.status == ToolCallStatus.WAITING and run.by_clock:
        standing_approvals.apply_standing_approval(run, call)
        request_owner_approval(schedule, call)
    elif call and call.status == ToolCallStatus.DENIED:
        stop_schedule(schedule, _("Stopped: you were denied access to %s.") % call.tool)
    elif run.status == RunStatus.FAILED:
        report_failure(schedule)
    elif run.status == RunStatus.DONE:
        Schedule.objects.filter(pk=schedule.pk, next_at__isnull=False).update(problem="")


def request_owner_approval(schedule: Schedule, call: ToolCall) -> None:
    """Notify the owner if call is still waiting and the owner may approve it.

    Second approvers have already been notified, and a standing approval may have approved call.
    """
    is_waiting = ToolCall.objects.filter(pk=call.pk, status=ToolCallStatus.WAITING).exists()
    if is_waiting and approval_rules.can_approve_call(schedule.owner, call):
        text = gettext_lazy("%(owner)s: your schedule of %(name)s is waiting for your approval.")
        notify_owner(schedule, Topic.APPROVALS, f"waits {call.pk}", text, "/#approvals")


@transaction.atomic
def report_failure(schedule: Schedule) -> None:
    message = _("Its last run failed. Open the run to see why, and to resume it.")
    Schedule.objects.filter(pk=schedule.pk).update(problem=message)
    text = gettext_lazy("%(owner)s: a run of your schedule of %(name)s has failed.")
    notify_owner(schedule, Topic.ALERTS, f"failed {timezone.localdate()}", text)


@transaction.atomic
def stop_schedule(schedule: Schedule, reason: str) -> None:
    Schedule.objects.filter(pk=schedule.pk).update(problem=reason, next_at=None)
    entry = recording.record_entry(
        Action.RECORD_CHANGED, Actor.for_system(), schedule, reason=reason
    )
    text = gettext_lazy("%(owner)s: your schedule of %(name)s has stopped.")
    notify_owner(schedule, Topic.ALERTS, f"stopped {entry.pk}", text)


def notify_owner(
    schedule: Schedule, topic: Topic, event_key: str, text: Promise, path: str = "/#workflows"
) -> None:
    placeholders = {"owner": schedule.owner.username, "name": schedule.workflow.name}
    send_notification(
        topic,
        f"schedule {schedule.pk} {event_key}",
        interpolate_lazy(text, placeholders),
        path,
        [schedule.owner],
    )


@transaction.atomic
def set_schedule_enabled(schedule: Schedule, is_enabled: bool, actor: Actor) -> None:
    schedule.next_at = schedule.get_next_run_time(timezone.now()) if is_enabled else None
    schedule.problem = ""
    schedule.save()
    recording.record_entry(Action.RECORD_CHANGED, actor, schedule, details={"on": is_enabled})


@transaction.atomic
def accept_latest_version(schedule: Schedule, actor: Actor) -> None:
    schedule.version = schedule.workflow.version
    definition = WorkflowDefinition.model_validate(schedule.version.content)
    names = {parameter.name for parameter in definition.parameters}
    schedule.values = definition.resolve_values(
        {n: v for n, v in schedule.values.items() if n in names}
    )
    schedule.save(update_fields=["version", "values"])
    schedule.approvals.all().delete()
    recording.record_entry(
        Action.RECORD_CHANGED, actor, schedule, details={"version": str(schedule)}
    )
