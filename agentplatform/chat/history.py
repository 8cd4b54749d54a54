"""Load stored turns, withholding those that the reader's current permissions do not cover."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from django.contrib.auth.models import User
from django.db.models import QuerySet

from agentplatform.chat.events import ConversationSchema, StepSchema, TurnSchema
from agentplatform.chat.models import Conversation, Step, Turn
from agentplatform.core.db.compiled_queries import CompiledQuery
from tools_app.access.caller import DataPermission
from tools_app.access.provenance import (
    WITHHELD_MESSAGE,
    AccessChecker,
    Provenance,
    serialize_provenance,
)
from tools_app.execution.serializers import ToolCallSchema, build_full_schemas
from tools_app.models import ToolCall, ToolCallStatus

SNAPSHOT_TURN_COUNT = 100
# The model's history holds two to three times this many turns. Its start advances by this many
# turns at once, so that the prompt prefix rarely changes.
HISTORY_STEP_TURNS = 20

turns_query = CompiledQuery(
    lambda conversation_id, first_number: Turn.objects.filter(
        conversation=conversation_id, number__gte=first_number
    ).order_by("number")
)


@CompiledQuery
def query_steps(conversation_id: Any, first_number: Any) -> QuerySet[Step]:
    return Step.objects.filter(
        turn__conversation=conversation_id, turn__number__gte=first_number
    ).order_by("number")


@CompiledQuery
def query_call_replies(*trace_ids: Any) -> QuerySet[ToolCall]:
    calls = ToolCall.objects.filter(trace_id__in=trace_ids)
    return calls.only("tool", "status", "trace_id", "reply", "provenance")


def query_calls_with_results(*trace_ids: str) -> QuerySet[ToolCall]:
    return ToolCall.objects.filter(trace_id__in=trace_ids).select_related("result", "user")


@dataclass
class StoredTurn:
    turn: Turn
    steps: list[Step]
    calls: dict[str, ToolCall]
    provenance: Provenance
    is_withheld: bool = False

    def serialize_turn(self, call_schemas: Mapping[str, ToolCallSchema] = {}) -> TurnSchema:
        """Return the turn's schema, with only the tool calls whose ids are keys of call_schemas."""
        steps = [
            StepSchema(
                number=step.number,
                text=step.text,
                author=step.author or None,
                calls=[
                    call_schemas[record["call"]]
                    for record in step.calls
                    if record["call"] in call_schemas
                ],
            )
            for step in self.steps
            if step.author or not self.is_withheld
        ]
        return TurnSchema.model_validate(
            {
                "id": self.turn.pk,
                "number": self.turn.number,
                "question": self.turn.question,
                "status": self.turn.status,
                "error": str(WITHHELD_MESSAGE) if self.is_withheld else self.turn.error or None,
                "withheld": self.is_withheld,
                "rating": self.turn.rating,
                "answer": steps[-1].text if steps else "",
                "steps": steps,
            }
        )


def load_turns(
    conversation: Conversation, first_number: int, *, with_results: bool
) -> list[StoredTurn]:
    """Load the turns from first_number on, marking those withheld from the conversation's user."""
    turns = turns_query(conversation.pk, first_number)
    steps_by_turn: dict[Any, list[Step]] = defaultdict(list)
    for step in query_steps(conversation.pk, first_number):
        steps_by_turn[step.turn_id].append(step)
    calls_by_trace: dict[str, dict[str, ToolCall]] = defaultdict(dict)
    trace_ids = [str(turn.pk) for turn in turns]
    for call in (
        (query_calls_with_results if with_results else query_call_replies)(*trace_ids)
        if trace_ids
        else ()
    ):
        calls_by_trace[call.trace_id][str(call.pk)] = call

    access_checker, stored_turns = AccessChecker(conversation.user), []
    for turn in turns:
        turn.conversation, turn_calls = conversation, calls_by_trace[str(turn.pk)]
        provenance = serialize_provenance(
            [
                *turn.provenance,
                *(permission for call in turn_calls.values() for permission in call.provenance),
            ]
        )
        stored_turns.append(
            StoredTurn(
                turn,
                steps_by_turn[turn.pk],
                turn_calls,
                provenance,
                not access_checker.can_read(provenance),
            )
        )
    return stored_turns


def load_model_history(conversation: Conversation) -> list[StoredTurn]:
    first_number = (conversation.turn_count // HISTORY_STEP_TURNS - 2) * HISTORY_STEP_TURNS
    return load_turns(conversation, first_number, with_results=False)


def load_turns_for_reader(conversation: Conversation, reader: User) -> list[StoredTurn]:
    """Load all turns, marking those withheld from reader, who is not the conversation's user.

    If no data policy covers a tool's result, reader needs a grant for that tool to see that turn
    and all later ones.
    """
    turns, access_checker = load_turns(conversation, 0, with_results=False), AccessChecker(reader)
    tool_permissions: set[DataPermission] = set()
    for stored_turn in turns:
        calls_without_policy = (
            c
            for c in stored_turn.calls.values()
            if c.status == ToolCallStatus.OK and not c.provenance
        )
        tool_permissions |= {
            DataPermission(f"tool:{call.tool}")
            for call in calls_without_policy
            if call.tool != "ask_for_person"
        }
        stored_turn.is_withheld = not access_checker.can_read(
            serialize_provenance([*stored_turn.provenance, *tool_permissions])
        )
    return turns


def build_snapshot(
    conversation: Conversation, turn_schemas: list[TurnSchema]
) -> ConversationSchema:
    return ConversationSchema.model_validate(
        {
            "conversation": conversation.pk,
            "title": conversation.title,
            "assistant": conversation.assistant.name if conversation.assistant else None,
            "handover": conversation.handover or None,
            "turns": turn_schemas,
        }
    )


def load_snapshot(
    conversation: Conversation, first_number: int | None = None
) -> ConversationSchema:
    first_number = (
        conversation.turn_count - SNAPSHOT_TURN_COUNT if first_number is None else first_number
    )
    return build_snapshot(
        conversation, serialize_turns(load_turns(conversation, first_number, with_results=True))
    )


def serialize_turns(turns: list[StoredTurn]) -> list[TurnSchema]:
    calls = [
        call
        for stored_turn in turns
        if not stored_turn.is_withheld
        for call in stored_turn.calls.values()
    ]
    call_schemas = {str(call.pk): schema for call, schema in build_full_schemas(calls).items()}
    return [stored_turn.serialize_turn(call_schemas) for stored_turn in turns]
