"""Lists the tool calls of published workflows, so that a schema change can report broken ones."""

from collections.abc import Iterator

from agentplatform.workflows.definitions import WorkflowDefinition
from agentplatform.workflows.models import Workflow
from tools_app.database.dependents import SavedCall


def iter_saved_calls() -> Iterator[SavedCall]:
    for workflow in Workflow.objects.exclude(published=None).select_related("published"):
        definition = WorkflowDefinition.model_validate(workflow.version.content)
        values = {
            p.name: p.coerce_value(p.default) if p.default else None for p in definition.parameters
        }
        for step in definition.steps:
            arguments = step.resolve_arguments(lambda name, _field: values.get(name), values)  # noqa: B023
            yield SavedCall(workflow.name, step.tool, arguments)
