"""Standing approvals: approve a scheduled step for every run in which it is unchanged."""

from contextlib import suppress
from typing import Any
from uuid import UUID

from django.db import transaction
from django.utils.translation import gettext as _

from agentplatform.workflows.models import StandingApproval, WorkflowRun
from audit_app import recording
from audit_app.actions import Action, EntryPoint
from audit_app.models import AuditEntry
from audit_app.recording import Actor
from tools_app.access.principal import Principal
from tools_app.exceptions import Invalid
from tools_app.execution import approval_rules, approvals
from tools_app.execution.calls import get_effect
from tools_app.json_values import to_json_value
from tools_app.models import ToolCall


def get_step_name(run: WorkflowRun, call: ToolCall) -> str:
    return next(name for name, call_id in run.calls.items() if call_id == str(call.pk))


def get_approval_scope(run: WorkflowRun, call: ToolCall) -> tuple[Any, set[str]]:
    effect = get_effect(call)
    terms = [run.content, run.values, effect.get_approval_terms() if effect else call.arguments]
    return to_json_value(terms), effect.get_recipient_domains() if effect else set()


@transaction.atomic
def create_standing_approval(
    principal: Principal, entry_point: str, call_id: UUID, limit: int
) -> None:
    call, approver = approvals.lock_waiting_call(call_id, principal), principal.user
    run = WorkflowRun.objects.filter(trace_id=call.trace_id, schedule__isnull=False).first()
    if run is None:
        raise Invalid(_("Only a schedule's call can have a standing approval."))
    if not approval_rules.can_approve_call(approver, call):
        raise approvals.SecondApproverRequiredError(_("This needs a second person's approval."))
    if AuditEntry.objects.filter(
        trace_id=call.trace_id, action=Action.RECIPIENTS_EXCLUDED
    ).exists():
        raise Invalid(_("Later runs would include the excluded recipients. Approve only this run."))
    if limit < call.recipients:
        raise Invalid(_("The limit must be at least this run's %d recipients.") % call.recipients)
    terms, domains = get_approval_scope(run, call)
    approval, _created = StandingApproval.objects.update_or_create(
        schedule=run.schedule,
        step=get_step_name(run, call),
        approver=approver,
        defaults={"terms": terms, "domains": sorted(domains), "limit": limit},
    )
    actor = Actor.for_user(approver, entry_point, call.trace_id)
    recording.record_entry(
        Action.STANDING_APPROVAL_GRANTED, actor, approval, details={"limit": limit}
    )


def apply_standing_approval(run: WorkflowRun, call: ToolCall) -> None:
    """Approve call if a standing approval covers its terms, domains and recipient count.

    This is an ordinary approval, so the approver must still have permission to approve the call.
    """
    candidates = StandingApproval.objects.filter(
        schedule=run.schedule_id,
        step=get_step_name(run, call),
        limit__gte=call.recipients,
        approver__is_active=True,
    )
    terms, domains = get_approval_scope(run, call)
    for approval in candidates:
        if approval.terms == terms and domains <= set(approval.domains):
            with suppress(approvals.ApprovalError, ToolCall.DoesNotExist):
                approvals.approve_tool_call(
                    call.pk, Principal(approval.approver, scope=None), EntryPoint.STANDING_APPROVAL
                )
                return
