"""User actions on workflow runs: create, start a plan, resume and stop."""

from typing import Any
from uuid import UUID

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import translation
from django.utils.translation import gettext as _

from agentplatform.core.exceptions import ConflictError
from agentplatform.core.leases import get_lease_expiry
from agentplatform.workflows import runner
from agentplatform.workflows.audit_redaction import redact_step, redact_values
from agentplatform.workflows.definitions import WorkflowDefinition
from agentplatform.workflows.models import RunStatus, Workflow, WorkflowRun
from agentplatform.workflows.validation import validate_definition
from audit_app import recording
from audit_app.actions import Action
from audit_app.recording import Actor
from templates_app.models import Version
from tools_app.access.caller import Caller
from tools_app.access.grants import get_granted_queryset
from tools_app.access.principal import serialize_scope
from tools_app.execution import calls
from tools_app.models import PENDING_STATUSES, Tool, ToolCall, ToolCallStatus


def get_usable_workflows(user: User) -> QuerySet[Workflow]:
    """Return the published workflows that user owns or has been granted.

    An owner needs no grant, because each step is authorized as an ordinary tool call.
    """
    owned = Q(owner=user.pk, owner__is_active=True, tool__enabled=True)
    workflows = Workflow.objects.filter(owned | Q(tool__in=get_granted_queryset(Tool, user.pk)))
    return workflows.filter(published__isnull=False).select_related("published")


def build_run(caller: Caller, title: str, **fields: Any) -> WorkflowRun:
    return WorkflowRun(
        user=caller.user,
        entry_point=caller.entry_point,
        trace_id=caller.trace_id,
        language=str(translation.get_language()),
        title=title[:100],
        only_tools=serialize_scope(caller.key_tools),
        **fields,
    )


@transaction.atomic
def create_run(
    caller: Caller,
    workflow: Workflow,
    version: Version,
    provided_values: dict[str, Any],
    **fields: Any,
) -> WorkflowRun:
    values = WorkflowDefinition.model_validate(version.content).resolve_values(provided_values)
    run = build_run(caller, workflow.title, workflow=workflow, content=version.content, **fields)
    run.values, run.status = values, RunStatus.RUNNING
    run.save(force_insert=True)
    details = {"workflow": str(version)}
    redacted_values = redact_values(run.definition, values)
    recording.record_entry(
        Action.RUN_STARTED, caller.actor, run, arguments=redacted_values, details=details
    )
    return run


def lock_run(user: User, run_id: UUID, *statuses: RunStatus) -> WorkflowRun:
    queryset = WorkflowRun.objects.filter(pk=run_id, user=user)
    updated_count = queryset.filter(status__in=statuses).update(lease_expires_at=get_lease_expiry())
    run = queryset.get()
    if not updated_count:
        raise ConflictError(
            _("This action is not allowed while the run's status is %s.") % run.status
        )
    return run


def start_run(run: WorkflowRun, entry_point: str, **details: Any) -> None:
    run.status, run.error = RunStatus.RUNNING, ""
    run.save()
    actor = Actor.for_user(run.user, entry_point, run.trace_id)
    recording.record_entry(Action.RUN_STARTED, actor, run, details=details)
    runner.launch_run(run)


@transaction.atomic
def start_plan(
    user: User, entry_point: str, run_id: UUID, edited_definition: WorkflowDefinition | None
) -> None:
    run = lock_run(user, run_id, RunStatus.PROPOSED)
    proposed, definition = run.definition, edited_definition or run.definition
    validate_definition(definition, Caller.from_record(run))
    run.content, run.values = definition.model_dump(), definition.resolve_values({})
    step_names = {step.name for step in definition.steps}
    start_run(
        run,
        entry_point,
        removed=[step.name for step in proposed.steps if step.name not in step_names],
        edited=[redact_step(step) for step in definition.steps if step not in proposed.steps],
    )


@transaction.atomic
def resume_run(user: User, entry_point: str, run_id: UUID) -> None:
    run = lock_run(user, run_id, RunStatus.FAILED, RunStatus.STOPPED)
    run.by_clock = False
    if run.workflow and not get_usable_workflows(user).filter(pk=run.workflow.pk).exists():
        raise ConflictError(_("You may no longer use this workflow."))
    for name, call in runner.get_step_calls(run).items():
        if call.approved_at and call.status == ToolCallStatus.FAILED:
            raise ConflictError(
                _("Step “%s” may have taken effect, so it is not run again.") % name
            )
        if call.status not in (ToolCallStatus.OK, *PENDING_STATUSES):
            del run.calls[name]
    start_run(run, entry_point, resumed=True)


@transaction.atomic
def stop_run(user: User, entry_point: str, run_id: UUID) -> None:
    run = lock_run(user, run_id, RunStatus.PROPOSED, RunStatus.RUNNING, RunStatus.WAITING)
    runner.set_run_status(run, RunStatus.STOPPED)
    cancel_waiting_calls(run, Actor.for_user(user, entry_point, run.trace_id))


def cancel_waiting_calls(run: WorkflowRun, actor: Actor) -> None:
    for call in ToolCall.objects.filter(
        pk__in=[*run.calls.values()], status=ToolCallStatus.WAITING
    ):
        calls.cancel_waiting_call(call, actor)
