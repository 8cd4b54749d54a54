"""Static validation of a WorkflowDefinition, without executing it."""

from contextlib import suppress
from typing import Any

from django.contrib.auth.models import User
from django.utils.translation import gettext as _

from agentplatform.core.error_messages import format_name_suggestions
from agentplatform.workflows.definitions import StepDefinition, WorkflowDefinition
from audit_app.actions import EntryPoint
from tools_app.access.caller import Caller
from tools_app.database.question_notes import SQL_TOOL_NAME
from tools_app.database.raw_sql.parameters import quote_parameters
from tools_app.definitions.providers import get_spec_by_name
from tools_app.definitions.registry import ToolSpec
from tools_app.exceptions import Denied, Invalid, ToolError
from tools_app.execution.catalog import authorize_tool

SAMPLE_VALUES = {"string": "text", "integer": 1, "number": 1, "boolean": True}


def validate_definition(definition: WorkflowDefinition, caller: Caller | None = None) -> None:
    """Raise Invalid if definition has an error, or uses a tool that caller (if any) may not use."""
    names = [item.name for item in definition.parameters] + [step.name for step in definition.steps]
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise Invalid(_("The name “%s” is used twice.") % duplicates[0])
    values = {
        p.name: p.coerce_value(p.default or SAMPLE_VALUES[p.kind]) for p in definition.parameters
    }
    for index, step in enumerate(definition.steps):
        try:
            if caller:
                authorize_tool(caller, step.tool)
            validate_step(step, values, [item.name for item in definition.steps[:index]])
        except ToolError as error:
            raise Invalid(_("Step “%s”:") % step.name + f" {error}") from None


def validate_step(
    step: StepDefinition, values: dict[str, Any], earlier_step_names: list[str]
) -> None:
    runtime_fields: list[str] = []

    def resolve_sample(name: str, field_name: str | None) -> Any:
        if name in values and not field_name:
            return values[name]
        if name not in earlier_step_names:
            message = _("$%s is neither a parameter nor an earlier step.") % name
            raise Invalid(
                f"{message} {format_name_suggestions(name, [*values, *earlier_step_names])}"
            )
        runtime_fields.extend(filter(None, [field_name]))
        return "1"

    spec, arguments = get_step_spec(step), step.resolve_arguments(resolve_sample, values)
    if not runtime_fields:
        with suppress(Denied):
            bound = spec.bind_arguments(Caller(User(), EntryPoint.SYSTEM), arguments)
            if spec.name == SQL_TOOL_NAME:
                quote_parameters(bound["sql"], bound["parameters"])  # Raises for an unknown one.
    if step.condition:
        step.resolve_condition(resolve_sample)


def get_step_spec(step: StepDefinition) -> ToolSpec:
    if (spec := get_spec_by_name(step.tool)) is None:
        raise Invalid(_("There is no tool named “%s”.") % step.tool)
    if spec.calls_other_tools:
        raise Invalid(_("%s calls other tools, so it cannot be a step.") % step.tool)
    return spec
