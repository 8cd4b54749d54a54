"""ToolCall state changes: setting the outcome, and saving it together with an audit entry."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from pydantic_core import to_json

from agentplatform.core import metrics
from agentplatform.core.db.compiled_queries import build_instance, insert_instance
from agentplatform.core.leases import Lease, get_lease_expiry
from agentplatform.core.translation import interpolate_lazy
from audit_app import recording
from audit_app.actions import Action
from audit_app.recording import Actor
from tools_app.access.caller import Caller, DataPermission
from tools_app.access.provenance import serialize_provenance
from tools_app.definitions.effects import Effect
from tools_app.definitions.outputs import FileLink, Output
from tools_app.definitions.providers import get_spec_by_name, get_specs_by_name
from tools_app.definitions.rows import Rows
from tools_app.execution import approval_rules, results
from tools_app.execution.catalog import GrantedTool
from tools_app.execution.results import strip_upstream_error
from tools_app.json_values import sanitize_text, to_json_value
from tools_app.models import ApprovalLevel, ToolCall, ToolCallStatus
from tools_app.notifications.dispatch import send_notification
from tools_app.notifications.models import Topic
from tools_app.signals import call_finalized

APPROVAL_LIFETIME = timedelta(hours=24)
AUTO_APPROVER_NAME = Actor.for_system().name
DRY_RUN_ERROR_CODE = "held_back"
MAX_ERROR_LENGTH = 1500
OUTCOME_UNKNOWN_MESSAGE = gettext_lazy(
    "It may or may not have taken effect. Do not call it again; tell the user to check."
)
TOOL_CHANGED_MESSAGE = gettext_lazy("The tool has changed since this was prepared. Call it again.")
OUTCOME_FIELDS = (
    *("status", "value", "result", "file_id", "error", "error_code", "reply"),
    *("provenance", "deadline", "duration_ms", "decided_by"),
)
AUDIT_ACTIONS: dict[str, Action] = {
    ToolCallStatus.WAITING: Action.CALL_REQUESTED,
    ToolCallStatus.DENIED: Action.CALL_DENIED,
    ToolCallStatus.REJECTED: Action.CALL_REJECTED,
    ToolCallStatus.EXPIRED: Action.CALL_EXPIRED,
    ToolCallStatus.CANCELLED: Action.CALL_CANCELLED,
}

lease = Lease(ToolCall.objects.filter(status=ToolCallStatus.RUNNING), "deadline")


def build_tool_call(call_id: UUID, caller: Caller, tool_name: str) -> ToolCall:
    return build_instance(
        ToolCall,
        id=call_id,
        tool=tool_name,
        user=caller.user,
        entry_point=caller.entry_point,
        trace_id=caller.trace_id,
        only_tools=caller.serialized_scope,
    )


def get_call_caller(call: ToolCall) -> Caller:
    return Caller.from_record(call, approved_by=call.decided_by)


def get_effect(call: ToolCall) -> Effect | None:
    return get_effects([call]).get(call)


def get_effects(calls: Sequence[ToolCall]) -> dict[ToolCall, Effect]:
    """Return the effects by call, omitting calls whose effect is missing or fails validation."""
    return {call: effect for call, effect in load_effects(calls).items() if effect is not None}


def load_effects(calls: Sequence[ToolCall]) -> dict[ToolCall, Effect | None]:
    """Validate stored effects. The value is None if the tool's current class rejects the data."""
    specs = get_specs_by_name({call.tool for call in calls if call.effect is not None})
    return {
        call: validate_effect(spec.effect_type, call.effect)
        for call in calls
        if call.effect is not None and (spec := specs.get(call.tool)) and spec.effect_type
    }


def validate_effect(effect_type: type[Effect], data: dict[str, Any]) -> Effect | None:
    if effect_type.model_fields and not data:
        # Stored before the tool had an effect class. Field defaults are not what was requested.
        return None
    try:
        return effect_type.model_validate(data)
    except Exception:  # Third-party validators can raise any exception.
        return None


def mark_waiting(call: ToolCall, effect: Effect | None) -> None:
    """Set `call` to waiting, without saving.

    If `effect` is None, the approval applies to the call's stored arguments.
    """
    call.status = ToolCallStatus.WAITING
    call.effect = effect.model_dump(mode="json") if effect else {}
    call.deadline = timezone.now() + APPROVAL_LIFETIME


@transaction.atomic
def record_approval(call: ToolCall, approver: Actor) -> bool:
    """Claim a waiting call by setting it to running. Run it only if this returns True."""
    changes = {"status": ToolCallStatus.RUNNING, "decided_by": approver.name}
    changes |= {"approved_at": timezone.now(), "deadline": get_lease_expiry()}  # type: ignore[dict-item]
    if not ToolCall.objects.filter(pk=call.pk, status=ToolCallStatus.WAITING).update(**changes):
        return False
    vars(call).update(changes)
    reason = (
        _("Approved automatically by an approval rule.")
        if approver.name == AUTO_APPROVER_NAME
        else ""
    )
    recording.record_entry(Action.CALL_APPROVED, approver, call, reason=reason)
    return True


def notify_second_approvers(call: ToolCall) -> None:
    text = gettext_lazy("%(asker)s is waiting for a second person to approve %(tool)s.")
    params = {"asker": call.user.username, "tool": call.tool}
    approvers = approval_rules.SecondApproverFinder().find_approvers(call)
    send_notification(
        Topic.APPROVALS,
        f"approval {call.pk}",
        interpolate_lazy(text, params),
        "/#approvals",
        approvers,
    )


def mark_succeeded(call: ToolCall, caller: Caller, granted_tool: GrantedTool, output: Any) -> None:
    reply_limit = granted_tool.settings.reply_limit
    if isinstance(output, Rows):
        if not caller.read_log.permissions:
            caller.read_log.permissions.add(DataPermission(f"tool:{call.tool}"))
        call.result = results.build_result(caller, call, output)
        call.reply = results.format_preview(call.result, reply_limit)
    else:
        call.value = to_json_value(output)
        call.file_id = output.id if isinstance(output, FileLink) else None
        model_output = (
            to_json_value(output.format_for_model()) if isinstance(output, Output) else call.value
        )
        text = model_output if isinstance(model_output, str) else to_json(model_output).decode()
        call.reply = (
            text if len(text) <= reply_limit else f"{text[:reply_limit]}… [cut: {len(text)} in all]"
        )
    call.status, call.deadline = ToolCallStatus.OK, None


def mark_failed(call: ToolCall, status: str, message: str, code: str = "") -> None:
    call.status, call.error_code, call.deadline = status, code or status, None
    call.error = sanitize_text(message)[:MAX_ERROR_LENGTH]
    call.reply = f"Error ({call.error_code}): {call.error}"


def save_new_call(call: ToolCall, caller: Caller) -> None:
    """Insert `call` with its audit entry, and apply the approval rules. Requires a transaction."""
    if caller.is_dry_run and call.status == ToolCallStatus.WAITING:
        # A dry run is never stored as waiting, so no rule auto-approves it and no approver is
        # notified.
        mark_failed(
            call,
            ToolCallStatus.CANCELLED,
            _("Not run, because this is an evaluation."),
            DRY_RUN_ERROR_CODE,
        )
    # Copy the set: the thread of a timed-out tool may still be adding to it.
    call.provenance = serialize_provenance(caller.read_log.permissions.copy())
    if call.result:
        insert_instance(call.result)
    effect = get_effect(call) if call.status == ToolCallStatus.WAITING else None
    call.recipients = effect.count_recipients() if effect else 0
    insert_instance(call)
    audit_call(call, caller.actor, caller.read_log.sql)
    approval_level = (
        approval_rules.get_approval_level(call) if call.status == ToolCallStatus.WAITING else None
    )
    if approval_level == ApprovalLevel.NONE:
        record_approval(call, Actor.for_system(trace_id=call.trace_id))
    elif approval_level == ApprovalLevel.SECOND_APPROVER:
        notify_second_approvers(call)


@transaction.atomic
def save_outcome(call: ToolCall, caller: Caller) -> None:
    call.provenance = serialize_provenance([*call.provenance, *caller.read_log.permissions.copy()])
    if call.result:
        insert_instance(call.result)
    finalize_call(call, ToolCallStatus.RUNNING, caller.actor, caller.read_log.sql)


@transaction.atomic
def finalize_call(
    call: ToolCall, expected_status: str, actor: Actor, sql: list[str] | None = None
) -> bool:
    """Save and audit the outcome of `call`. Return False if its stored status is unexpected."""
    outcome = {name: getattr(call, name) for name in OUTCOME_FIELDS}
    if not ToolCall.objects.filter(pk=call.pk, status=expected_status).update(**outcome):
        return False
    audit_call(call, actor, sql or [])
    transaction.on_commit(lambda: call_finalized.send(ToolCall, call=call), robust=True)
    return True


def cancel_waiting_call(call: ToolCall, actor: Actor) -> None:
    mark_failed(
        call, ToolCallStatus.CANCELLED, _("Cancelled before approval, so nothing was done.")
    )
    finalize_call(call, ToolCallStatus.WAITING, actor)


def audit_call(call: ToolCall, actor: Actor, sql: list[str]) -> None:
    spec = get_spec_by_name(call.tool)
    recording.record_entry(
        AUDIT_ACTIONS.get(call.status, Action.CALL_FINISHED),
        actor,
        call,
        outcome=call.status,
        reason=strip_upstream_error(call.error),
        arguments=recording.redact_secrets(call.arguments, spec.unaudited if spec else ()),
        sql=";\n".join(sql),
        row_count=len(call.result.rows) if call.result else None,
        duration_ms=round(call.duration_ms, 2),
        details={"result": call.result_id} if call.result_id else None,
    )
    metrics.TOOL_CALLS.labels(call.tool if spec else metrics.UNKNOWN_TOOL, call.status).inc()
