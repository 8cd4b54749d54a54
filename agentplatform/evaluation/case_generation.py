"""Generate the initial form data of an evaluation case from a rated turn."""

from typing import Any

from django.contrib.auth.models import User

from agentplatform.chat import history
from agentplatform.chat.models import Turn
from agentplatform.evaluation.models import RESULT_PLACEHOLDER, EvaluationCase
from audit_app import recording
from audit_app.actions import Action
from audit_app.recording import Actor
from tools_app.database.question_notes import SQL_TOOL_NAME
from tools_app.models import ToolCall, ToolCallStatus


def build_case_draft(turn: Turn, staff_user: User) -> dict[str, Any]:
    conversation = turn.conversation
    draft = {
        "name": " ".join(turn.question.split())[:100],
        "question": turn.question,
        "user": conversation.user_id if staff_user.is_superuser else staff_user.pk,
        "assistant": conversation.assistant_id,
    }
    # Omit the calls of a negatively rated turn, and of a turn withheld from staff_user, because
    # arguments can contain row data.
    if (
        turn.rating < 0
        or history.load_turns_for_reader(conversation, staff_user)[turn.number].is_withheld
    ):
        return draft
    turn_calls = ToolCall.objects.filter(trace_id=str(turn.pk)).order_by("created_at")
    calls = [
        call for call in turn_calls if call.status == ToolCallStatus.OK or call.effect is not None
    ]
    return draft | {
        "expected_tools": "\n".join(dict.fromkeys(call.tool for call in calls)),
        "reference": build_reference_calls(calls) or None,
    }


def build_reference_calls(calls: list[ToolCall]) -> list[dict[str, Any]]:
    """Return the last call with a result or effect, preceded by the calls that it depends on."""
    calls_by_result_id = {call.result_id: call for call in calls if call.result_id}
    call = next((c for c in reversed(calls) if c.result_id or c.effect is not None), None)
    steps: list[dict[str, Any]] = []
    while call:
        source_call = calls_by_result_id.get(str(call.arguments.get("result")))
        arguments = call.arguments | ({"result": RESULT_PLACEHOLDER} if source_call else {})
        steps.insert(0, {"tool": call.tool, "arguments": arguments})
        call = source_call
    return steps


def create_correction_case(
    turn: Turn, question: str, sql_arguments: dict[str, Any], actor: Actor
) -> EvaluationCase | None:
    """Add a case that expects the rows of the corrected SQL. Return None without an assistant."""
    conversation = turn.conversation
    if conversation.assistant is None:
        return None
    case, is_new = EvaluationCase.objects.update_or_create(
        name=f"{' '.join(question.split())[:85]} ({str(turn.pk)[-8:]})",
        defaults={
            "question": question,
            "user": conversation.user,
            "assistant": conversation.assistant,
            "tags": "correction",
            "reference": [{"tool": SQL_TOOL_NAME, "arguments": sql_arguments}],
        },
    )
    recording.record_entry(Action.RECORD_ADDED if is_new else Action.RECORD_CHANGED, actor, case)
    return case
