"""Redact steps and parameter values for the audit log, as their tool calls would be redacted."""

from collections import Counter
from typing import Any

from agentplatform.workflows import step_arguments
from agentplatform.workflows.definitions import (
    REFERENCE_PATTERN,
    StepDefinition,
    WorkflowDefinition,
)
from audit_app.recording import redact_secrets
from tools_app.definitions.providers import get_spec_by_name


def redact_step_arguments(step: StepDefinition) -> dict[str, Any]:
    spec = get_spec_by_name(step.tool)
    return redact_secrets(
        step_arguments.parse_arguments(step.arguments), spec.unaudited if spec else ()
    )


def redact_step(step: StepDefinition) -> dict[str, Any]:
    return step.model_dump() | {
        "arguments": step_arguments.format_arguments(redact_step_arguments(step))
    }


def get_unaudited_parameters(definition: WorkflowDefinition) -> tuple[str, ...]:
    """Return the names of the parameters that any step passes to a redacted argument."""
    redacted_references: Counter[str] = Counter()
    for step in definition.steps:
        redacted_references += count_references(
            step_arguments.parse_arguments(step.arguments)
        ) - count_references(redact_step_arguments(step))
    return tuple(
        parameter.name
        for parameter in definition.parameters
        if parameter.name in redacted_references
    )


def redact_values(definition: WorkflowDefinition, values: dict[str, Any]) -> dict[str, Any]:
    return redact_secrets(values, get_unaudited_parameters(definition))


def count_references(arguments: dict[str, Any]) -> Counter[str]:
    strings: list[str] = []
    step_arguments.map_strings(arguments, strings.append)
    return Counter(match[1] for match in map(REFERENCE_PATTERN.fullmatch, strings) if match)
