"""The tool provider that exposes each published workflow as a tool."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from django.contrib.auth.models import User
from pydantic import Field

from agentplatform.accounts.api_keys import owned_tool_finders
from agentplatform.core.exceptions import ConflictError
from agentplatform.core.thread_pools import run_in_database_thread
from agentplatform.workflows import runner, runs
from agentplatform.workflows.audit_redaction import get_unaudited_parameters
from agentplatform.workflows.definitions import ParameterDefinition, WorkflowDefinition
from agentplatform.workflows.models import PROVIDER, RunStatus, Workflow, WorkflowRun
from tools_app.access.caller import Caller
from tools_app.definitions.outputs import Output
from tools_app.definitions.providers import SchemaSpec, providers
from tools_app.models import ToolCallStatus

WAITING_REPLY = (
    "It waits for a person's approval, and then goes on by itself. Do not call it again."
)


class RunLink(Output):
    run: UUID
    status: str
    calls: dict[str, UUID] = {}
    report: str = Field(exclude=True)

    def format_for_model(self) -> str:
        return self.report


@dataclass(frozen=True, kw_only=True)
class WorkflowSpec(SchemaSpec):
    definition: WorkflowDefinition

    def bind_arguments(self, caller: Caller, arguments: dict[str, Any]) -> dict[str, Any]:
        return {"caller": caller, "values": self.definition.resolve_values(arguments)}


def build_specs(tool_ids: list[int]) -> dict[int, WorkflowSpec]:
    published = Workflow.objects.filter(tool__in=tool_ids, published__isnull=False)
    return {
        workflow.tool_id: build_workflow_spec(workflow)
        for workflow in published.select_related("published")
    }


def build_workflow_spec(workflow: Workflow) -> WorkflowSpec:
    definition = WorkflowDefinition.model_validate(workflow.version.content)

    async def run_workflow(caller: Caller, values: dict[str, Any]) -> RunLink:
        # Use call_id as the run's primary key, so concurrent duplicate requests start one run.
        run = await run_in_database_thread(
            lambda: runs.create_run(caller, workflow, workflow.version, values, id=caller.call_id)
        )
        try:
            # Clear only_tools: an assistant restricted to this workflow may run all of its steps.
            # The user's grants still apply.
            await runner.execute_run(run.pk, replace(caller, only_tools=None))
        except asyncio.CancelledError:
            with suppress(ConflictError):
                await run_in_database_thread(runs.stop_run, caller.user, caller.entry_point, run.pk)
            raise
        return await run_in_database_thread(build_run_link, caller, run.pk)

    properties = {
        parameter.name: {"type": parameter.kind}
        | ({"description": parameter.label} if has_own_label(parameter) else {})
        | ({"default": parameter.coerce_value(parameter.default)} if parameter.default else {})
        for parameter in definition.parameters
    }
    required = [parameter.name for parameter in definition.parameters if not parameter.default]
    return WorkflowSpec(
        name=workflow.name,
        description=workflow.description or workflow.title,
        schema={"properties": properties} | ({"required": required} if required else {}),
        function=run_workflow,
        read_only=True,  # Each step with an effect requires its own approval.
        calls_other_tools=True,
        unaudited=get_unaudited_parameters(definition),
        definition=definition,
    )


def has_own_label(parameter: ParameterDefinition) -> bool:
    return parameter.label.lower() not in ("", parameter.name.lower().replace("_", " "))


def build_run_link(caller: Caller, run_id: UUID) -> RunLink:
    run = WorkflowRun.objects.get(pk=run_id)
    calls, report_lines = runner.get_step_calls(run), [f"status={run.status} {run.error}".strip()]
    if run.status == RunStatus.WAITING:
        report_lines.append(WAITING_REPLY)
    for name in run.calls:
        if (call := calls.get(name)) is None:
            report_lines.append(f"{name}: skipped by its condition")
            continue
        caller.read_log.inherit_provenance(call.provenance)
        report_lines.append(
            f"{name}: {call.status if call.status == ToolCallStatus.WAITING else call.reply}"
        )
    call_ids = {name: call.pk for name, call in calls.items()}
    return RunLink(run=run.pk, status=run.status, calls=call_ids, report="\n".join(report_lines))


def list_workflow_names(user: User) -> list[str]:
    return list(runs.get_usable_workflows(user).values_list("name", flat=True))


providers[PROVIDER] = build_specs
owned_tool_finders.append(list_workflow_names)
