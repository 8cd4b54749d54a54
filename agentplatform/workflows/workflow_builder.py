"""Build a workflow from the tool calls of a chat turn, and save it."""

from itertools import count
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.utils.text import slugify
from django.utils.translation import gettext as _

from agentplatform.chat.models import Turn
from agentplatform.core.exceptions import RequestRejectedError
from agentplatform.workflows import step_arguments
from agentplatform.workflows.definitions import (
    MAX_STEPS,
    StepDefinition,
    WorkflowDefinition,
    escape_reference,
)
from agentplatform.workflows.models import Workflow
from agentplatform.workflows.validation import validate_definition
from templates_app.versions import publish_version
from tools_app.access.caller import Caller
from tools_app.access.provenance import WITHHELD_MESSAGE, AccessChecker
from tools_app.database.policy import UserDataPolicy
from tools_app.database.question_notes import SQL_TOOL_NAME
from tools_app.database.raw_sql.relative_dates import restore_relative_dates
from tools_app.definitions.providers import get_spec_by_name
from tools_app.exceptions import Invalid
from tools_app.models import Tool, ToolCall, ToolCallStatus

MODEL_ONLY_TOOLS = {"describe_table", "search_knowledge", "current_time", "ask_for_person"}
MAX_WORKFLOWS_PER_USER = 100
ID_LENGTH = 12


def build_definition(turn: Turn) -> WorkflowDefinition:
    """Convert turn's successful calls to steps, with the earlier calls whose results they use."""
    user = turn.conversation.user
    if not AccessChecker(user).can_read(turn.provenance):
        raise RequestRejectedError(str(WITHHELD_MESSAGE))
    successful_calls = ToolCall.objects.filter(user=user, status=ToolCallStatus.OK)
    steps = dict[Any, StepDefinition]()

    def add_step(call: ToolCall) -> str:
        row_conditions: list[str] = []

        def convert_to_reference(text: str) -> str:
            producers = successful_calls.filter(
                Q(result=text) | Q(file=text), trace_id__in=questions
            )
            if (producer := producers.first() if len(text) == ID_LENGTH else None) is None:
                return escape_reference(text)
            name = f"${add_step(producer)}"
            row_conditions.extend([f"{name}.rows > 0"] if producer.result_id else [])
            return name

        if call.pk not in steps:
            arguments = step_arguments.map_strings(call.arguments, convert_to_reference)
            if call.tool == SQL_TOOL_NAME:
                source, question = arguments.get("source") or "", questions[call.trace_id]
                arguments["sql"] = restore_relative_dates(
                    data_policy, source, arguments["sql"], question, call.created_at
                )
            # Skip a step that needs approval if its input has no rows: a run with no recipients
            # must not fail.
            condition = row_conditions[0] if row_conditions and call.approved_at else ""
            name = f"step{len(steps) + 1}"
            steps[call.pk] = StepDefinition.from_arguments(name, call.tool, arguments, condition)
        return steps[call.pk].name

    questions = {
        str(pk): text for pk, text in turn.conversation.turns.values_list("pk", "question")
    }
    data_policy = UserDataPolicy(user)
    call_ids = [record["call"] for step in turn.steps.all() for record in step.calls]
    for call in (
        successful_calls.filter(pk__in=call_ids)
        .exclude(tool__in=MODEL_ONLY_TOOLS)
        .order_by("created_at")
    ):
        if (spec := get_spec_by_name(call.tool)) and not spec.calls_other_tools:
            add_step(call)
    if not 0 < len(steps) <= MAX_STEPS:
        raise Invalid(_("A workflow needs 1 to %d successful tool calls.") % MAX_STEPS)
    return WorkflowDefinition(steps=list(steps.values()))


@transaction.atomic
def save_workflow(
    caller: Caller, title: str, phrase: str, definition: WorkflowDefinition
) -> Workflow:
    validate_definition(definition, caller)
    if Workflow.objects.filter(owner=caller.user).count() >= MAX_WORKFLOWS_PER_USER:
        raise Invalid(_("You have %d workflows. Delete one first.") % MAX_WORKFLOWS_PER_USER)
    workflow = Workflow(
        name=generate_unique_name(title), title=title, phrases=phrase, owner=caller.user
    )
    workflow.save()
    workflow.restore_draft(definition.model_dump())
    publish_version(workflow, caller.actor)
    return workflow


def generate_unique_name(title: str) -> str:
    # The "saved" prefix avoids collisions with tools that code or an import defines later.
    base_name = "_".join(["saved", *filter(None, slugify(title)[:40].split("-"))])
    existing_names = set(
        Tool.objects.filter(name__startswith=base_name).values_list("name", flat=True)
    )
    candidates = (f"{base_name}_{number}" if number > 1 else base_name for number in count(1))
    return next(name for name in candidates if name not in existing_names)
