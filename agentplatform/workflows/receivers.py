from typing import Any

from django.db.models.signals import post_delete, post_save, pre_delete
from django.dispatch import receiver

from agentplatform.chat.models import Conversation
from agentplatform.workflows import runner, schedules
from agentplatform.workflows.models import PROVIDER, Workflow, WorkflowRun
from agentplatform.workflows.runs import cancel_waiting_calls
from agentplatform.workflows.signals import run_changed
from templates_app.models import Version
from tools_app.access.caller import Caller
from tools_app.definitions.providers import invalidate_specs
from tools_app.models import Tool, ToolCall
from tools_app.signals import call_finalized


# A call can be approved or rejected before its run has paused, so both signals try to resume it.
@receiver([run_changed, call_finalized])
def resume_runs_in_trace(call: ToolCall | None, **kwargs: Any) -> None:
    if call:
        runner.resume_waiting_runs(trace_id=call.trace_id)


@receiver(run_changed)
def update_schedule(run: WorkflowRun, call: ToolCall | None, **kwargs: Any) -> None:
    schedules.handle_run_change(run, call)


@receiver(pre_delete, sender=Conversation)
def delete_conversation_runs(instance: Conversation, **kwargs: Any) -> None:
    trace_ids = map(str, instance.turns.values_list("pk", flat=True))
    for run in WorkflowRun.objects.filter(trace_id__in=list(trace_ids)):
        cancel_waiting_calls(run, Caller.from_record(run).actor)
        run.delete()


@receiver(post_save, sender=Version)
def refresh_workflow_tool(instance: Version, **kwargs: Any) -> None:
    if instance.series.startswith(f"{Workflow.audit_type}:"):
        invalidate_specs(Tool.objects.filter(provider=PROVIDER, name=instance.name))


@receiver(post_delete, sender=Workflow)
def delete_workflow_tool(instance: Workflow, **kwargs: Any) -> None:
    Tool.objects.filter(pk=instance.tool_id).delete()
