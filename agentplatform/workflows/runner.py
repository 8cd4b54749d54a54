"""Execute a workflow run, one tool call at a time.

A step's call id is stored before the call is executed, and the ToolCall row is stored before it can
have an effect. A process that resumes a run, even after a crash, therefore never repeats a finished
step.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID, uuid4

from django.db import transaction
from django.utils import timezone
from django.utils.module_loading import import_string
from django.utils.translation import gettext as _

from agentplatform.core.error_messages import format_name_suggestions
from agentplatform.core.leases import LEASE_DURATION, Lease, get_lease_expiry
from agentplatform.core.tasks import isolate_failure
from agentplatform.core.thread_pools import run_in_database_thread
from agentplatform.workflows.models import RunStatus, WorkflowRun
from agentplatform.workflows.signals import run_changed
from agentplatform.workflows.validation import get_step_spec
from audit_app import recording
from audit_app.actions import Action
from tools_app.access.caller import Caller
from tools_app.access.provenance import Provenance
from tools_app.exceptions import Invalid
from tools_app.execution.calls import cancel_waiting_call
from tools_app.execution.executor import execute_tool
from tools_app.models import PENDING_STATUSES, ToolCall, ToolCallStatus

lease = Lease(WorkflowRun.objects.filter(status=RunStatus.RUNNING), "lease_expires_at")


class NextCall(NamedTuple):
    tool: str
    arguments: dict[str, Any]
    call_id: UUID
    provenance: Provenance


class StepSkippedError(Exception):
    """The step's condition is false, or it references the result of a skipped step."""


def get_step_calls(run: WorkflowRun) -> dict[str, ToolCall]:
    calls = ToolCall.objects.select_related("result", "user").filter(pk__in=[*run.calls.values()])
    calls_by_id = {str(call.pk): call for call in calls}
    return {
        name: calls_by_id[call_id] for name, call_id in run.calls.items() if call_id in calls_by_id
    }


def launch_run(run: WorkflowRun) -> None:
    """Set run to running with an expired lease, and enqueue a task to claim it.

    Do nothing if another caller has changed its status or lease since it was loaded.
    """
    unchanged_row = WorkflowRun.objects.filter(
        pk=run.pk, status=run.status, lease_expires_at=run.lease_expires_at
    )
    expired_at = timezone.now() - LEASE_DURATION  # Also for a worker whose clock is behind.
    if unchanged_row.update(status=RunStatus.RUNNING, lease_expires_at=expired_at):
        # By name, because the tasks module imports this one.
        import_string("agentplatform.workflows.tasks.claim_and_execute_run").enqueue(run.pk)


async def execute_run(run_id: UUID, caller: Caller) -> None:
    """Execute steps until the run ends or has to wait for an approval."""
    with lease.hold_row(run_id):
        while next_step := await run_in_database_thread(prepare_next_call, run_id):
            step_caller = replace(caller, context_provenance=next_step.provenance)
            call = await execute_tool(
                step_caller, next_step.tool, next_step.arguments, next_step.call_id
            )
            if call.status == ToolCallStatus.WAITING:
                await run_in_database_thread(cancel_call_if_stopped, run_id, call, caller)


def cancel_call_if_stopped(run_id: UUID, call: ToolCall, caller: Caller) -> None:
    """Cancel call if its run was stopped or deleted while the call was being prepared.

    The call was not yet waiting then, so cancel_waiting_calls() could not cancel it.
    """
    if not WorkflowRun.objects.filter(pk=run_id).exclude(status=RunStatus.STOPPED).exists():
        cancel_waiting_call(call, caller.actor)


@transaction.atomic
def prepare_next_call(run_id: UUID) -> NextCall | None:
    queryset = WorkflowRun.objects.filter(pk=run_id, status=RunStatus.RUNNING)
    if not queryset.update(lease_expires_at=get_lease_expiry()):
        return None
    run = queryset.select_related("user").get()
    calls = get_step_calls(run)
    resolver = partial(get_reference_value, run, calls)
    for step in run.definition.steps:
        if call := calls.get(step.name):
            if call.status == ToolCallStatus.OK:
                continue
            set_run_status(run, get_run_status(call), call=call)
            return None
        try:
            if not step.evaluate_condition(resolver):
                raise StepSkippedError
            tool, arguments = get_step_spec(step).name, step.resolve_arguments(resolver, run.values)
        except StepSkippedError:
            run.calls[step.name] = None
            continue
        except Invalid as error:
            set_run_status(run, RunStatus.FAILED, _("Step “%s”:") % step.name + f" {error}")
            return None
        call_id = run.calls[step.name] = run.calls.get(step.name) or str(uuid4())
        queryset.update(calls=run.calls)
        provenance = [*run.provenance, *(r for c in calls.values() for r in c.provenance)]
        return NextCall(tool, arguments, UUID(call_id), provenance)
    set_run_status(run, RunStatus.DONE)
    return None


def get_run_status(call: ToolCall) -> RunStatus:
    if call.status in PENDING_STATUSES:
        return RunStatus.WAITING
    is_cancelled = call.status in (ToolCallStatus.REJECTED, ToolCallStatus.CANCELLED)
    return RunStatus.STOPPED if is_cancelled else RunStatus.FAILED


def get_reference_value(
    run: WorkflowRun, calls: dict[str, ToolCall], name: str, field_name: str | None
) -> Any:
    if name in run.values:
        return run.values[name]
    if (call := calls.get(name)) is None:
        raise StepSkippedError
    if field_name is None:
        return call.result_id or call.file_id or call.value
    fields = call.value if isinstance(call.value, dict) else {}
    if result := call.result:
        fields = {"rows": (result.truncated and result.total) or len(result.rows)}
    if field_name not in fields:
        raise Invalid(
            _("$%s has no such field.") % name + " " + format_name_suggestions(field_name, fields)
        )
    return fields[field_name]


def set_run_status(
    run: WorkflowRun, status: RunStatus, error: str = "", call: ToolCall | None = None
) -> None:
    run.status, run.error = status, error
    run.save(update_fields=["status", "error", "calls"])
    if status != RunStatus.WAITING:
        recording.record_entry(
            Action.RUN_ENDED, Caller.from_record(run).actor, run, outcome=status, reason=error
        )
    transaction.on_commit(lambda: run_changed.send(WorkflowRun, run=run, call=call), robust=True)


def resume_waiting_runs(**filters: str) -> None:
    for run in WorkflowRun.objects.filter(status=RunStatus.WAITING, **filters).select_related(
        "user"
    ):
        with isolate_failure(run):
            unfinished_calls = ToolCall.objects.filter(
                pk__in=[*run.calls.values()], status__in=PENDING_STATUSES
            )
            if not unfinished_calls.exists():
                launch_run(run)
