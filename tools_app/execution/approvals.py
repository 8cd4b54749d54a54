"""User decisions on tool calls that are waiting for approval.

Each status change is a conditional UPDATE, so it takes effect at most once.
"""

from concurrent.futures import Future
from uuid import UUID

from django.db import transaction
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _

from agentplatform.core.event_loop import start_task_threadsafe
from agentplatform.core.exceptions import ApplicationError
from agentplatform.core.locks import lock_user_row
from audit_app import recording
from audit_app.actions import Action
from audit_app.recording import Actor
from tools_app.access.principal import Principal
from tools_app.access.provenance import AccessChecker
from tools_app.execution import approval_rules, calls
from tools_app.execution.executor import execute_approved_call
from tools_app.models import ToolCall, ToolCallStatus

INBOX_SIZE = 100


class ApprovalError(ApplicationError):
    """The decision cannot be applied. The message is shown to the user who made it."""

    http_status = 409


class SecondApproverRequiredError(ApprovalError):
    http_status = 403


def make_already_decided_error() -> ApprovalError:
    return ApprovalError(_("This call is no longer waiting for approval."))


def is_call_in_key_scope(principal: Principal, call: ToolCall) -> bool:
    return principal.is_within_scope(call.only_tools if call.user_id == principal.user.pk else None)


def get_visible_call(principal: Principal, call_id: UUID) -> ToolCall:
    """Return a call that `principal` requested or may approve, or raise `ToolCall.DoesNotExist`.

    A call that a second approver decided stays visible to everyone who qualifies as its second
    approver.
    """
    call = ToolCall.objects.select_related("user", "result").get(pk=call_id)
    if not is_call_in_key_scope(principal, call):
        raise ToolCall.DoesNotExist
    if principal.user.pk == call.user_id and call.user.is_active:
        return call
    policy = approval_rules.ApprovalPolicy(AccessChecker(principal.user))
    if call.status == ToolCallStatus.WAITING and policy.can_approve(
        call, approval_rules.get_approval_level(call)
    ):
        return call
    is_decided_by_other_user = call.decided_by not in (
        "",
        call.user.username,
        calls.AUTO_APPROVER_NAME,
    )
    if is_decided_by_other_user and policy.is_second_approver(call):
        return call
    raise ToolCall.DoesNotExist


def list_decidable_calls(principal: Principal) -> list[ToolCall]:
    policy = approval_rules.ApprovalPolicy(AccessChecker(principal.user))
    waiting = ToolCall.objects.filter(
        Q(user=principal.user) | Q(tool__in=policy.tool_names),
        status=ToolCallStatus.WAITING,
        deadline__gt=timezone.now(),
    )
    newest = waiting.select_related("user").order_by("-created_at")[: 10 * INBOX_SIZE]
    calls_in_scope = [call for call in newest if is_call_in_key_scope(principal, call)]
    call_levels = zip(
        calls_in_scope, approval_rules.get_approval_levels(calls_in_scope), strict=True
    )
    return [call for call, level in call_levels if policy.can_approve(call, level)][:INBOX_SIZE]


def lock_waiting_call(call_id: UUID, principal: Principal) -> ToolCall:
    """Lock the requester's user row and return the call, which must still be waiting.

    Requires a transaction. The lock serializes decisions on all of that requester's calls.
    """
    call = get_visible_call(principal, call_id)
    lock_user_row(call.user)
    call.refresh_from_db(fields=["status", "deadline", "recipients"])
    if (
        call.status != ToolCallStatus.WAITING
        or not call.deadline
        or call.deadline <= timezone.now()
    ):
        raise make_already_decided_error()
    return call


def approve_tool_call(call_id: UUID, principal: Principal, entry_point: str) -> Future[ToolCall]:
    """Commit the approval, then start the effect. The future resolves to the finalized call."""
    with transaction.atomic():
        call = lock_waiting_call(call_id, principal)
        is_allowed = approval_rules.can_approve_call(principal.user, call)
        if is_allowed and not calls.record_approval(
            call, Actor.for_user(principal.user, entry_point, call.trace_id)
        ):
            raise make_already_decided_error()
    if not is_allowed:
        # The required approval level may have risen since the call was prepared.
        calls.notify_second_approvers(call)
        raise SecondApproverRequiredError(_("This needs a second person's approval."))
    return start_task_threadsafe(execute_approved_call(call))


@transaction.atomic
def reject_tool_call(call_id: UUID, principal: Principal, entry_point: str) -> ToolCall:
    call = lock_waiting_call(call_id, principal)
    call.decided_by = principal.user.username
    message = _("%s rejected this, so nothing was done. Do not try again unless asked.")
    calls.mark_failed(call, ToolCallStatus.REJECTED, message % principal.user.username)
    if not calls.finalize_call(
        call, ToolCallStatus.WAITING, Actor.for_user(principal.user, entry_point, call.trace_id)
    ):
        raise make_already_decided_error()
    return call


@transaction.atomic
def exclude_recipients(
    call_id: UUID, preview_ids: list[int], principal: Principal, entry_point: str
) -> ToolCall:
    """Exclude recipients from a waiting call.

    Exclusion cannot be undone, so an approval never covers more recipients than the approver saw.
    """
    call = lock_waiting_call(call_id, principal)
    effect = calls.get_effect(call)
    if effect is None or not effect.exclude_recipients(preview_ids):
        raise ApprovalError(_("Cannot exclude these recipients. To send nothing, reject the call."))
    call.recipients = effect.count_recipients()
    call.save(update_fields=["recipients"])
    actor = Actor.for_user(principal.user, entry_point, call.trace_id)
    recording.record_entry(Action.RECIPIENTS_EXCLUDED, actor, call, details={"struck": preview_ids})
    return call


@transaction.atomic
def cancel_remaining_work(call_id: UUID, principal: Principal, entry_point: str) -> ToolCall:
    """Cancel the part of an approved effect that has not run yet."""
    call = get_visible_call(principal, call_id)
    effect = calls.get_effect(call) if call.status == ToolCallStatus.OK else None
    if effect is None or not effect.cancel_remaining_work(
        Actor.for_user(principal.user, entry_point, call.trace_id)
    ):
        raise ApprovalError(_("There is nothing left to cancel."))
    return call


def cancel_waiting_calls(actor: Actor) -> None:
    """Cancel every call in `actor.trace_id` that is waiting for approval."""
    for call in ToolCall.objects.filter(trace_id=actor.trace_id, status=ToolCallStatus.WAITING):
        calls.cancel_waiting_call(call, actor)
