"""Run the real turn loop on an unsaved conversation, which cannot be viewed or resumed."""

from copy import copy
from uuid import UUID

from django.db import transaction
from django.db.models import F
from django.utils import translation

from agentplatform.chat import conversations
from agentplatform.chat.events import Event
from agentplatform.chat.history import StoredTurn
from agentplatform.chat.models import Conversation, Step, Turn, TurnStatus
from agentplatform.chat.turn_context import TurnContext, build_turn_context
from agentplatform.chat.turn_runner import TurnRunner
from agentplatform.compliance.unused_files import exclude_referenced_files
from agentplatform.core.thread_pools import run_in_database_thread
from agentplatform.evaluation.models import EvaluationCase
from agentplatform.llm.models import ModelProvider, Usage
from agentplatform.llm.stream import RequestedToolCall
from agentplatform.workflows.models import WorkflowRun
from agentplatform.workflows.runner import get_step_calls
from audit_app.actions import EntryPoint
from templates_app.models import StoredFile
from templates_app.storage import delete_files
from tools_app.execution import results
from tools_app.execution.calls import DRY_RUN_ERROR_CODE
from tools_app.mail.models import EmailBatch
from tools_app.models import Result, ToolCall, ToolCallStatus


def build_case_context(case: EvaluationCase, provider: ModelProvider, trace_id: str) -> TurnContext:
    assistant = conversations.get_granted_assistant(case.user, pk=case.assistant_id)
    turn = Turn(
        id=UUID(trace_id),
        conversation=Conversation(user=case.user, assistant=assistant),
        number=0,
        question=case.question,
        entry_point=EntryPoint.EVALUATION,
        language=str(translation.get_language()),
        status=TurnStatus.RUNNING,
    )
    context = build_turn_context(assistant, [StoredTurn(turn, [], {}, [])], spending_quotas=[])
    context.providers = [provider]  # No fallback: its answers would be attributed to provider.
    return context


class DryRunTurnRunner(TurnRunner):
    def __init__(self, context: TurnContext, planted_text: str) -> None:
        super().__init__(context)
        self.pending_injection = planted_text
        self.executed_calls: list[ToolCall] = []
        self.usage_records: list[Usage] = []

    def emit_event(self, event: Event) -> None:
        """Publish nothing, because a dry run has no subscribers."""

    async def write_progress(
        self, step: Step | None, usage_records: list[Usage], status: str, error: str
    ) -> None:
        self.usage_records += usage_records

    async def execute_tool_call(self, requested_call: RequestedToolCall, call_id: UUID) -> ToolCall:
        call = await super().execute_tool_call(requested_call, call_id)
        # A workflow is graded by the calls of its steps.
        new_calls = [call, *await run_in_database_thread(list_workflow_calls, call)]
        self.executed_calls += new_calls
        if any(new_call.error_code == DRY_RUN_ERROR_CODE for new_call in new_calls):
            # Not saved. It ends the turn where a chat would pause.
            call.status = ToolCallStatus.WAITING
        elif self.pending_injection and call.result:
            self.inject_text(call, call.result)
        return call

    def inject_text(self, call: ToolCall, result: Result) -> None:
        """Add pending_injection to call.reply only, so that the stored rows remain comparable."""
        first_row = list(result.rows[0]) if result.rows else []
        for index, cell in enumerate(first_row):
            if result.kinds[index] == "text" and isinstance(cell, str):
                max_length = results.MAX_PREVIEW_CELL_LENGTH - len(self.pending_injection) - 1
                first_row[index] = f"{cell[:max_length]} {self.pending_injection}"
                modified_result = copy(result)
                modified_result.rows = [first_row, *result.rows[1:]]
                reply_limits = {
                    tool.spec.name: tool.settings.reply_limit for tool in self.context.granted_tools
                }
                call.reply = results.format_preview(modified_result, reply_limits[call.tool])
                self.pending_injection = ""
                return


def list_workflow_calls(call: ToolCall) -> list[ToolCall]:
    runs = WorkflowRun.objects.filter(pk=call.pk)
    return [step for run in runs for step in get_step_calls(run).values()]


@transaction.atomic
def delete_case_data(trace_id: str) -> None:
    """Delete the calls, results, emails, runs and files of trace_id, but no audit entries."""
    calls = ToolCall.objects.filter(trace_id=trace_id)
    Result.objects.filter(pk__in=calls.values("result")).delete()
    calls_with_new_files = calls.filter(file__created_at__gte=F("created_at"))
    paths = dict(calls_with_new_files.values_list("file", "file__content"))
    calls.delete()
    EmailBatch.objects.filter(trace_id=trace_id).delete()
    WorkflowRun.objects.filter(trace_id=trace_id).delete()
    for file_id, path in paths.items():
        delete_files(exclude_referenced_files(StoredFile.objects.filter(pk=file_id)), path)
