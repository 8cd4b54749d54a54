from typing import Annotated, Any

from pydantic import BaseModel, Field

from agentplatform.chat.prompt import PLAN_TOOL_NAME
from agentplatform.workflows import runs
from agentplatform.workflows.audit_redaction import redact_step
from agentplatform.workflows.definitions import MAX_STEPS, StepDefinition, WorkflowDefinition
from agentplatform.workflows.models import RunStatus
from agentplatform.workflows.tool_provider import RunLink
from agentplatform.workflows.validation import validate_definition
from audit_app import recording
from audit_app.actions import Action
from tools_app.access.caller import Caller
from tools_app.definitions.registry import tool

PROPOSED_REPLY = "The user now sees the plan, and can edit and run it. Nothing has been done yet."


class PlannedStep(BaseModel):
    tool: str
    arguments: dict[str, Any] = {}


@tool(name=PLAN_TOOL_NAME, read_only=True, calls_other_tools=True, unaudited=("steps",))
def propose_plan(
    caller: Caller,
    title: str,
    steps: Annotated[list[PlannedStep], Field(min_length=1, max_length=MAX_STEPS)],
) -> RunLink:
    """Show the user the steps of a job before any is done.

    Args:
        title: A few words, in the user's language.
        steps: Tool calls, in order. Write "$step1" for the result id of the first step.
    """
    named_steps = [
        StepDefinition.from_arguments(f"step{n}", step.tool, step.arguments)
        for n, step in enumerate(steps, 1)
    ]
    definition = WorkflowDefinition(steps=named_steps)
    validate_definition(definition, caller)
    run = runs.build_run(caller, title, content=definition.model_dump(), status=RunStatus.PROPOSED)
    run.only_tools = caller.serialized_scope
    run.provenance = list(caller.context_provenance)
    run.save()
    details = {"steps": [redact_step(step) for step in definition.steps]}
    recording.record_entry(Action.RECORD_ADDED, caller.actor, run, details=details)
    return RunLink(run=run.pk, status=run.status, report=PROPOSED_REPLY)
