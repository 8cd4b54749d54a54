"""Serializes tool calls. REST, the websocket and SSE all use these schemas."""

import logging
import re
from collections.abc import Sequence
from datetime import datetime
from itertools import islice
from typing import Any, Literal
from uuid import UUID

from django.contrib.auth.models import User
from django.utils.translation import gettext as _
from pydantic import BaseModel, Field

from agentplatform.core.tasks import DATABASE_OUTAGE_ERRORS
from agentplatform.core.thread_pools import run_in_database_thread
from audit_app.actions import EntryPoint
from tools_app.access.caller import Caller
from tools_app.access.provenance import WITHHELD_MESSAGE, AccessChecker
from tools_app.definitions.effects import Card, Effect, format_arguments
from tools_app.execution import calls
from tools_app.execution.approval_rules import (
    ApprovalPolicy,
    SecondApproverFinder,
    get_approval_levels,
)
from tools_app.models import ApprovalLevel, Result, ToolCall, ToolCallStatus

logger = logging.getLogger(__name__)

MAX_APPROVERS_LISTED = 10
IDENTIFIER_PATTERN = re.compile(r"[\w.]+")


class ResultSchema(BaseModel):
    id: str
    columns: list[str]
    kinds: list[str]
    rows: list[list[Any]]
    total: int | None = Field(description="Number of matching rows; null if counting timed out.")
    truncated: bool = Field(description="Whether the row limit truncated the result.")
    notes: list[str]
    sql: str
    description: str = Field(description="What was counted and filtered, in plain words.")
    verified_question: str = Field(description="Set if the SQL is that of a verified query.")


class ApprovalSchema(BaseModel):
    asker: str
    needs_second_person: bool
    approvers: list[str] = Field(description="Up to 10 eligible approvers. Empty if none.")
    can_approve: bool = Field(description="Whether the current user can approve the call.")
    expires_at: datetime | None
    recipients: int
    is_scheduled: bool = Field(description="If true, a standing approval can be granted.")


class ToolCallSchema(BaseModel):
    id: UUID
    tool: str
    arguments: dict[str, Any]
    status: Literal[
        "ok",
        "running",
        "waiting_approval",
        "denied",
        "invalid",
        "failed",
        "rejected",
        "expired",
        "cancelled",
    ]
    result: ResultSchema | Any = None
    error: str | None = None
    error_code: str | None = None
    card: Card | None = None
    withheld: bool = False
    decided_by: str | None = None
    approval: ApprovalSchema | None = Field(None, description="Set while waiting for approval.")
    duration_ms: float = 0


def serialize_call(
    call: ToolCall, access_checker: AccessChecker, page: int = 1, search: str = ""
) -> ToolCallSchema:
    return serialize_calls([call], access_checker, page, search)[0]


def serialize_calls(
    tool_calls: Sequence[ToolCall], access_checker: AccessChecker, page: int = 1, search: str = ""
) -> list[ToolCallSchema]:
    """Serialize `tool_calls`, withholding the content of those that the viewer cannot read."""
    readable_calls = [call for call in tool_calls if access_checker.can_read(call.provenance)]
    schemas = build_full_schemas(readable_calls, access_checker, page, search)
    return [schemas.get(call) or build_withheld_schema(call) for call in tool_calls]


def build_withheld_schema(call: ToolCall) -> ToolCallSchema:
    return ToolCallSchema.model_validate(
        {"id": call.id, "tool": call.tool, "status": call.status, "arguments": {}}
        | {"withheld": True, "error": str(WITHHELD_MESSAGE), "error_code": "withheld"}
    )


def serialize_waiting_calls(trace_id: str, user: User) -> list[ToolCallSchema]:
    waiting = ToolCall.objects.filter(trace_id=trace_id, user=user, status=ToolCallStatus.WAITING)
    return serialize_calls(list(waiting.order_by("created_at")), AccessChecker(user))


async def serialize_executed_call(call: ToolCall) -> ToolCallSchema:
    """Serialize a call that the executor just returned, for its requester, with no access check."""
    return (
        build_call_schema(call)
        if call.effect is None
        else await run_in_database_thread(build_full_schema, call)
    )


def build_full_schema(call: ToolCall) -> ToolCallSchema:
    return build_full_schemas([call])[call]


def build_full_schemas(
    tool_calls: Sequence[ToolCall],
    access_checker: AccessChecker | None = None,
    page: int = 1,
    search: str = "",
) -> dict[ToolCall, ToolCallSchema]:
    """Serialize `tool_calls` with their cards and approval details.

    If `access_checker` is None, all calls must have the same requester, who is the viewer.
    """
    cards = build_call_cards(tool_calls, page, search)
    waiting = [call for call in tool_calls if call.status == ToolCallStatus.WAITING]
    approvals = (
        build_approval_schemas(waiting, access_checker or AccessChecker(waiting[0].user))
        if waiting
        else {}
    )
    return {
        call: build_call_schema(call, access_checker, cards.get(call), approvals.get(call))
        for call in tool_calls
    }


def build_call_schema(
    call: ToolCall,
    access_checker: AccessChecker | None = None,
    card: Card | None = None,
    approval: ApprovalSchema | None = None,
) -> ToolCallSchema:
    schema = ToolCallSchema.model_construct(
        id=call.id,
        tool=call.tool,
        arguments=call.arguments,
        status=str(call.status),  # type: ignore[arg-type]
        result=serialize_result(call.result) if call.result else call.value,
        error=call.error or None,
        error_code=call.error_code or None,
        card=card,
        decided_by=call.decided_by or None,
        approval=approval,
        duration_ms=round(call.duration_ms, 1),
    )
    # An external user can read only their own calls, so any other viewer is staff.
    is_requester = access_checker is None or access_checker.user.pk == call.user_id
    if is_requester and call.entry_point == EntryPoint.EXTERNAL_USER:
        redact_for_external_user(schema)
    return schema


def serialize_running_call(
    caller: Caller, call_id: UUID, tool_name: str, arguments: dict[str, Any]
) -> ToolCallSchema:
    """Serialize a call whose arguments are not validated yet. Include only string arguments."""
    string_arguments = {key: value for key, value in arguments.items() if isinstance(value, str)}
    schema = ToolCallSchema(
        id=call_id, tool=tool_name, arguments=string_arguments, status="running"
    )
    if caller.entry_point == EntryPoint.EXTERNAL_USER:
        redact_for_external_user(schema)
    return schema


def redact_for_external_user(schema: ToolCallSchema) -> None:
    """Remove SQL and approver names from `schema`."""
    if schema.approval:
        schema.approval.approvers = []
    if isinstance(schema.result, ResultSchema):
        schema.result.sql = schema.result.description = ""
    if schema.tool != "run_sql" and "sql" not in schema.arguments:
        return
    # Errors and notes quote the SQL statement, and a computed column's label is its SQL expression.
    schema.arguments, schema.error = {}, schema.error and _("The query could not be run.")
    if isinstance(schema.result, ResultSchema):
        schema.result.notes = []
        schema.result.columns = [
            label if IDENTIFIER_PATTERN.fullmatch(label) else f"column_{index}"
            for index, label in enumerate(schema.result.columns, 1)
        ]


def serialize_result(result: Result) -> ResultSchema:
    return ResultSchema.model_construct(
        **{name: getattr(result, name) for name in ResultSchema.model_fields}
    )


def build_approval_schemas(
    waiting: Sequence[ToolCall], access_checker: AccessChecker
) -> dict[ToolCall, ApprovalSchema]:
    policy, approver_finder = ApprovalPolicy(access_checker), SecondApproverFinder()

    def build_approval_schema(call: ToolCall, level: ApprovalLevel) -> ApprovalSchema:
        needs_second_approver = level == ApprovalLevel.SECOND_APPROVER
        approvers = (
            islice(approver_finder.find_approvers(call), MAX_APPROVERS_LISTED)
            if needs_second_approver
            else [call.user]
        )
        return ApprovalSchema(
            asker=call.user.username,
            needs_second_person=needs_second_approver,
            approvers=[user.username for user in approvers],
            can_approve=policy.can_approve(call, level),
            expires_at=call.deadline,
            recipients=call.recipients,
            is_scheduled=call.entry_point == EntryPoint.SCHEDULE,
        )

    return dict(
        zip(
            waiting,
            map(build_approval_schema, waiting, get_approval_levels(waiting), strict=False),
            strict=True,
        )
    )


def build_call_cards(
    tool_calls: Sequence[ToolCall], page: int, search: str
) -> dict[ToolCall, Card]:
    effects = calls.get_effects(tool_calls)
    cards = {
        call: build_arguments_card(call)
        for call in tool_calls
        if call.effect is not None and call not in effects
    }
    for effect_type in {type(effect) for effect in effects.values()}:
        effects_of_type = {
            call: effect for call, effect in effects.items() if type(effect) is effect_type
        }
        cards |= build_effect_cards(effect_type, effects_of_type, page, search)
    return cards


def build_effect_cards(
    effect_type: type[Effect], effects: dict[ToolCall, Effect], page: int, search: str
) -> dict[ToolCall, Card]:
    """Build cards in one batch. If that raises, isolate the effects that cause it."""
    try:
        return dict(
            zip(effects, effect_type.build_cards([*effects.values()], page, search), strict=True)
        )
    except DATABASE_OUTAGE_ERRORS:
        raise
    except Exception:
        if len(effects) > 1:
            return {
                call: build_effect_cards(effect_type, {call: effect}, page, search)[call]
                for call, effect in effects.items()
            }
        (call,) = effects
        logger.exception("The card of call %s could not be built", call.pk)
        warning = _("The preview could not be built. Only the request is shown.")
        return {call: build_arguments_card(call, warning)}


def build_arguments_card(call: ToolCall, *warnings: str) -> Card:
    title = _("Run %s") % call.tool
    return Card(title=title, facts=format_arguments(call.arguments), warnings=list(warnings))
