"""Run one turn in a terminal, printing its events and prompting for approvals."""

import asyncio
import sys
from collections.abc import Callable
from uuid import UUID

from django.contrib.auth.models import User
from django.utils.translation import gettext as _
from pydantic_core import to_json

from agentplatform.chat import event_bus, turns
from agentplatform.chat.events import CallChanged, Event, ModelWaitChanged, TextAdded, TurnChanged
from agentplatform.chat.turn_runner import TurnRunner
from agentplatform.core.event_loop import start_task, wait_for_background_tasks
from agentplatform.core.thread_pools import run_in_database_thread
from audit_app.actions import EntryPoint
from tools_app.access.principal import Principal
from tools_app.access.provenance import AccessChecker
from tools_app.definitions.effects import Card
from tools_app.execution import approvals
from tools_app.execution.serializers import ResultSchema, ToolCallSchema, serialize_calls
from tools_app.models import ToolCall

MAX_PRINTED_ROWS = 20
# Removed from the output, so that text from a model or a row cannot move the cursor and overwrite
# an approval prompt.
CONTROL_CHARACTERS = dict.fromkeys([*range(9), *range(11, 32), *range(127, 160)])


class TerminalChat:
    def __init__(self, user: User, write: Callable[[str], object]) -> None:
        self.principal = Principal(user, scope=None)
        self.write = lambda text: write(text.translate(CONTROL_CHARACTERS))
        self.pending_calls: dict[UUID, ToolCallSchema] = {}
        self.printed_call_ids: set[UUID] = set()
        self.is_waiting_for_model = False

    async def run_turn(self, turn_request: turns.TurnRequest) -> TurnChanged:
        """Run a turn, and return the event that reports its final or paused status."""
        context = await run_in_database_thread(
            turns.create_turn, self.principal, EntryPoint.COMMAND, turn_request
        )
        events: asyncio.Queue[Event] = asyncio.Queue()
        event_bus.add_subscriber(context.turn.conversation_id, events.put_nowait)
        start_task(TurnRunner(context).run_turn())
        while True:
            match event := await events.get():
                case TextAdded():
                    self.write(event.text)
                case ModelWaitChanged():
                    self.print_model_wait(event)
                case CallChanged() if event.call.status != "running":
                    self.print_tool_call(event.call)
                case TurnChanged(status="waiting_approval"):
                    if not await self.prompt_for_approvals():
                        return event
                case TurnChanged() if event.status != "running":
                    self.write("\n")
                    await self.wait_for_workflows(str(event.turn))
                    return event

    async def wait_for_workflows(self, trace_id: str) -> None:
        """Print workflow calls and prompt for their approvals, which can outlast the turn."""
        while True:
            await wait_for_background_tasks()
            for call in await run_in_database_thread(self.list_unprinted_calls, trace_id):
                self.print_tool_call(call)
            if not (self.pending_calls and await self.prompt_for_approvals()):
                return

    def list_unprinted_calls(self, trace_id: str) -> list[ToolCallSchema]:
        calls = ToolCall.objects.filter(trace_id=trace_id).exclude(pk__in=self.printed_call_ids)
        return serialize_calls(
            list(calls.order_by("created_at")), AccessChecker(self.principal.user)
        )

    def print_model_wait(self, event: ModelWaitChanged) -> None:
        """Print one line for each wait, to standard error, so that piped answers stay clean."""
        was_waiting = self.is_waiting_for_model
        self.is_waiting_for_model = event.elapsed_seconds is not None
        if self.is_waiting_for_model and not was_waiting:
            print(_("The model is still reading your request."), file=sys.stderr)

    def print_tool_call(self, call: ToolCallSchema) -> None:
        self.printed_call_ids.add(call.id)
        lines = [f"\n[{call.tool}] {call.status}"]
        if call.status == "waiting_approval" and call.card:
            self.pending_calls[call.id] = call
            lines += format_approval_card(call.card)
        elif isinstance(call.result, ResultSchema):
            result = call.result
            rows = [result.columns, *result.rows[:MAX_PRINTED_ROWS]]
            lines += [result.sql, "", *(" | ".join(map(str, row)) for row in rows), *result.notes]
            lines.append(
                _("(%(shown)d of %(total)d rows)") % {"shown": len(rows) - 1, "total": result.total}
            )
        else:
            lines.append(call.error or to_json(call.result).decode())
        self.write("\n".join(lines) + "\n\n")

    async def prompt_for_approvals(self) -> bool:
        """Prompt the user to approve or reject each pending call.

        Return False if a call cannot be decided here: stdin is at EOF, another approver is
        required, or recording the decision fails.
        """
        while self.pending_calls:
            call = self.pending_calls.pop(next(iter(self.pending_calls)))
            if call.approval and not call.approval.can_approve:
                approver_names = ", ".join(call.approval.approvers) or _("none available")
                self.write(_("Waiting for a second approver: %s.") % approver_names + "\n")
                return False
            try:
                prompt = _("%s: approve? [y/N] ") % (call.card.title if call.card else call.tool)
                answer = input(prompt)  # Blocking the event loop is safe: nothing else is running.
            except EOFError:
                hint = _("Waiting. Approve it on the chat page, or POST /api/v1/calls/%s/approve/")
                self.write(f"\n{hint % call.id}\n")
                return False
            decision_args = call.id, self.principal, EntryPoint.COMMAND
            try:
                if answer.strip().lower() in ("y", "yes", "是"):
                    await asyncio.wrap_future(
                        await run_in_database_thread(approvals.approve_tool_call, *decision_args)
                    )
                else:
                    await run_in_database_thread(approvals.reject_tool_call, *decision_args)
            except approvals.ApprovalError as error:
                self.write(f"{error}\n")
                return False
        return True


def format_approval_card(card: Card) -> list[str]:
    lines = [card.title, *(f"{name}: {value}" for name, value in card.facts.items())]
    lines += (_("Attached: %s") % file.name for file in card.files)
    for preview in card.previews:
        lines += ["", f"--- {preview.to}: {preview.subject}", preview.text]
    return lines + [f"! {warning}" for warning in card.warnings]
