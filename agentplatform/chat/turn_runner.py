"""Run a turn: call the model and its tools in a loop until it answers or needs approval.

Each turn is its own asyncio task. Websockets and HTTP requests only subscribe to its events, so it
continues after they disconnect.
"""

import asyncio
import json  # Needed for sort_keys, which pydantic_core lacks.
import logging
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any
from uuid import UUID, uuid4

from django.utils import translation
from django.utils.translation import gettext as _

from agentplatform.chat import context_window, event_bus, quotas, turns
from agentplatform.chat.events import CallChanged, Event, TextDeltaEmitter, TurnChanged
from agentplatform.chat.first_token_wait import ModelWaitTracker
from agentplatform.chat.models import Step, Turn, TurnStatus
from agentplatform.chat.prompt import CALL_NOW_PROMPT, LAST_ROUND_PROMPT
from agentplatform.chat.reply_checks import (
    drop_premature_calls,
    find_described_tools,
    get_harmless_tools,
    iter_warnings,
)
from agentplatform.chat.signals import turn_paused
from agentplatform.chat.turn_context import TurnContext
from agentplatform.core import metrics
from agentplatform.core.db.compiled_queries import build_instance
from agentplatform.core.exceptions import RequestRejectedError
from agentplatform.core.thread_pools import (
    TOOL_THREADS,
    run_in_database_thread,
    run_in_thread,
    run_in_transaction,
)
from agentplatform.llm.client import ToolChoice
from agentplatform.llm.exceptions import LengthLimitError, ModelError
from agentplatform.llm.models import ModelProvider, Usage
from agentplatform.llm.retries import ModelRequest
from agentplatform.llm.stream import Json, RequestedToolCall, StreamedReply
from tools_app.definitions.registry import TOOL_NAME_PATTERN
from tools_app.execution.executor import execute_tool
from tools_app.execution.serializers import (
    ToolCallSchema,
    serialize_executed_call,
    serialize_running_call,
)
from tools_app.json_values import to_json_value
from tools_app.models import ToolCall, ToolCallStatus

logger = logging.getLogger(__name__)

MAX_IDENTICAL_FAILURES = 2
MAX_REJECTED_ROUNDS = 4  # In a row. On a CPU, each round can take a minute.
RUNNING_EVENT_DELAY_SECONDS = 0.05  # A call that finishes sooner emits no "running" event.
SQL_TOKEN_PATTERN = re.compile(r"""'[^']*'|"[^"]*"|[^\s;'"]+""")


running_turns: dict[UUID, TurnRunner] = {}  # Keyed by conversation id.


def build_turn_event(turn: Turn, text_emitters: Sequence[TextDeltaEmitter] = ()) -> TurnChanged:
    return TurnChanged.model_validate(
        {"conversation": turn.conversation_id, "turn": turn.pk, "question": turn.question}
        | {"status": str(turn.status), "error": turn.error or None}
        | {
            "frames": {
                emitter.step_number: emitter.frame_count
                for emitter in text_emitters
                if emitter.frame_count
            }
        }
    )


class TurnRunner:
    """Runs one turn. Events go to the conversation's subscribers, and to listener if it is set."""

    def __init__(self, context: TurnContext, listener: event_bus.Subscriber | None = None) -> None:
        self.context, self.turn, self.listener = context, context.turn, listener
        self.call_schemas: dict[UUID, ToolCallSchema] = {}
        self.failure_counts: Counter[str] = Counter()  # Keyed by `get_call_key`.
        self.rejected_round_count = 0
        self.rejected_call_keys: set[str] = set()  # Calls that would fail again, so are not run.
        self.discarded_usage: list[Usage] = []  # Of the replies that were requested again.
        self.answer = ""
        self.text_emitters: list[TextDeltaEmitter] = []  # One for each step.
        self.model_request: ModelRequest | None = None  # Set until its reply and usage are saved.
        self.rounds_task: asyncio.Task[TurnStatus] | None = None

    def emit_event(self, event: Event) -> None:
        event_bus.publish_event(self.turn.conversation_id, event)
        if self.listener:
            self.listener(event)

    def handle_command(self, command: event_bus.TurnCommand) -> None:
        if command == "stop" and self.rounds_task and not self.rounds_task.cancelling():
            self.rounds_task.cancel()
        elif command == "repeat":  # A new subscriber has received only the stored state.
            unsaved_events: list[Event] = [
                CallChanged(turn=self.turn.pk, call=call)
                for call in self.call_schemas.values()
                if call.status == "running"
            ]
            # Replay only the current step. Earlier steps were in the subscriber's snapshot,
            # filtered by their current permissions.
            for event in [
                *unsaved_events,
                *(self.text_emitters[-1].build_replay_events() if self.text_emitters else ()),
            ]:
                event_bus.publish_event(self.turn.conversation_id, event)

    async def run_turn(self) -> None:
        translation.activate(self.turn.language)
        conversation_id = self.turn.conversation_id
        running_turns[conversation_id] = self
        event_bus.set_command_handler(conversation_id, self.handle_command)
        self.emit_event(build_turn_event(self.turn))
        with turns.lease.hold_row(self.turn.pk):
            status, error = await self.run_with_timeout()
        try:
            await self.save_step([], status, error)
        finally:
            if running_turns.get(conversation_id) is self:
                del running_turns[conversation_id]
                event_bus.set_command_handler(conversation_id, None)
            metrics.TURNS.labels(status).inc()
            if status != TurnStatus.WAITING:
                metrics.TURN_ROUNDS.observe(
                    sum(bool(step.calls) for step in self.context.current_turn.steps)
                )
            self.emit_event(build_turn_event(self.turn, self.text_emitters))
            # Break the reference cycles, so that the runner is freed without the garbage collector.
            self.text_emitters, self.rounds_task = [], None
        if status == TurnStatus.WAITING:
            await run_in_database_thread(lambda: turn_paused.send(Turn, turn=self.turn))

    async def run_with_timeout(self) -> tuple[TurnStatus, str]:
        if self.turn.conversation.handover:
            return TurnStatus.DONE, ""  # A staff member will answer.
        timeout_seconds = self.context.assistant.time_limit
        try:
            async with asyncio.timeout(timeout_seconds) as timeout:
                model_wait = ModelWaitTracker(self.turn.pk, timeout, self.emit_event)
                self.rounds_task = asyncio.create_task(self.run_rounds(model_wait))
                return await self.rounds_task, ""
        except TimeoutError:
            return TurnStatus.FAILED, _(
                "This took more than %d seconds, so it was stopped."
            ) % timeout_seconds
        except asyncio.CancelledError:
            return TurnStatus.STOPPED, ""
        except (ModelError, RequestRejectedError) as error:
            return TurnStatus.FAILED, str(error)
        except Exception:
            logger.exception("Turn %s crashed", self.turn.pk)
            return TurnStatus.FAILED, _("Something went wrong on the server.")

    async def run_rounds(self, model_wait: ModelWaitTracker) -> TurnStatus:
        context = self.context
        if context.prompt_request.is_incomplete:
            await run_in_thread(TOOL_THREADS, partial(context.build_prompt, can_block=True))
        while True:
            stop_reason = self.get_stop_reason()
            reply = await self.request_checked_reply(stop_reason, model_wait)
            if stop_reason or not reply.tool_calls:
                return TurnStatus.DONE
            reply.tool_calls = drop_premature_calls(reply.tool_calls)
            call_records = [build_call_record(call) for call in reply.tool_calls]
            call_keys = list(map(get_call_key, reply.tool_calls))
            for call_record, key in zip(call_records, call_keys, strict=True):
                if key in self.rejected_call_keys:
                    call_record["is_repeat"] = True
                    self.failure_counts[key] += 1
            await self.save_step(call_records, TurnStatus.RUNNING)

            async with asyncio.TaskGroup() as group:
                tasks = [
                    (key, group.create_task(self.execute_tool_call(call, UUID(record["call"]))))
                    for call, record, key in zip(
                        reply.tool_calls, call_records, call_keys, strict=True
                    )
                    if key not in self.rejected_call_keys
                ]
            calls = [task.result() for _key, task in tasks]
            context.add_tool_calls(calls)
            if any(call.status == ToolCallStatus.WAITING for call in calls):
                return TurnStatus.WAITING
            self.record_failures({key: task.result().status for key, task in tasks})
            if context.spending_quotas:
                await run_in_database_thread(
                    quotas.check_quotas, context.caller.user, context.spending_quotas
                )

    def record_failures(self, statuses_by_key: dict[str, str]) -> None:
        is_rejected = all(status == ToolCallStatus.INVALID for status in statuses_by_key.values())
        self.rejected_round_count = self.rejected_round_count + 1 if is_rejected else 0
        for key, status in statuses_by_key.items():
            if status in (ToolCallStatus.INVALID, ToolCallStatus.DENIED):
                self.rejected_call_keys.add(key)
            elif status != ToolCallStatus.OK:  # An outage or a timeout may pass.
                self.failure_counts[key] += 1

    def get_stop_reason(self) -> str:
        """Return why no more tool calls are allowed, or "" if they are.

        The user sees this text if the model requests a tool call anyway.
        """
        if len(self.context.current_turn.steps) >= (
            max_rounds := self.context.assistant.max_rounds
        ):
            return _("I stopped after %d rounds of tool calls, before finishing.") % max_rounds
        if max(self.failure_counts.values(), default=0) >= MAX_IDENTICAL_FAILURES:
            return _("I stopped, because the same call kept failing.")
        if self.rejected_round_count >= MAX_REJECTED_ROUNDS:
            return _("I stopped, because I could not write a valid call.")
        return ""

    async def request_checked_reply(
        self, stop_reason: str, model_wait: ModelWaitTracker
    ) -> StreamedReply:
        context = self.context
        if not context.providers:
            raise ModelError(_("No model is connected yet. An administrator can connect one."))
        emitter = TextDeltaEmitter(self.turn.pk, len(context.current_turn.steps), self.emit_event)
        self.text_emitters.append(emitter)
        self.model_request = request = (
            self.build_request("none", model_wait, "")
            if stop_reason
            else self.build_request("auto", model_wait, context.get_next_step_reminder())
        )
        try:
            if not stop_reason:
                await self.request_call_or_answer(request, model_wait)
            elif (await request.run()).tool_calls:  # Some servers ignore tool_choice.
                request.reply.append_text("\n\n" * bool(request.reply.text) + stop_reason)
            return self.model_request.reply
        finally:
            self.finish_reply(self.model_request.reply, is_last=bool(stop_reason))

    async def request_call_or_answer(
        self, request: ModelRequest, model_wait: ModelWaitTracker
    ) -> None:
        length_error = None
        try:
            await request.run()
        except LengthLimitError as error:
            length_error = error
        text, is_cut_off = request.reply.text, length_error is not None
        if not request.reply.tool_calls and (
            names := find_described_tools(text, self.context, is_cut_off=is_cut_off)
        ):
            await self.require_call(names, model_wait)
        if self.model_request is request and length_error:
            raise length_error

    def finish_reply(self, reply: StreamedReply, *, is_last: bool) -> None:
        """Also runs for a partial reply, after an error or a stop."""
        if is_last or not reply.tool_calls:
            for warning in iter_warnings(reply.text, self.context):
                reply.append_text(f"\n\n> **{warning}**")
        arguments = (call.arguments for call in reply.tool_calls)
        self.context.add_quoted_permissions("\n".join([reply.text, *arguments]))
        self.answer = reply.text

    async def require_call(self, described_names: set[str], model_wait: ModelWaitTracker) -> None:
        """Ask again, and replace the current reply if the model then makes a call."""
        reminder = CALL_NOW_PROMPT.format(names=" or ".join(sorted(described_names)))
        request = self.build_request("required", model_wait, reminder)
        first_request: Any = self.model_request
        try:
            with suppress(ModelError):  # Some servers reject a required call.
                reply = await request.run()
                # Being forced must not make the model start an action that it never proposed.
                allowed_names = described_names | get_harmless_tools(self.context)
                if reply.tool_calls and all(c.name in allowed_names for c in reply.tool_calls):
                    self.model_request = request
                    self.text_emitters[-1].replace_text(reply.text)
        finally:
            discarded = first_request if self.model_request is request else request
            self.discarded_usage += discarded.usage_records

    def build_request(
        self, tool_choice: ToolChoice, model_wait: ModelWaitTracker, reminder: str
    ) -> ModelRequest:
        context, is_required = self.context, tool_choice == "required"
        system_prompt = context.system_prompt + f"\n\n{LAST_ROUND_PROMPT}" * (tool_choice == "none")

        def build_messages(provider: ModelProvider, max_bytes: int) -> list[Json]:
            return context_window.build_messages(
                system_prompt,
                context.stored_turns,
                provider.model_key,
                max_bytes,
                context.prompt_request.question_notes,
                reminder,
            )

        # The text of a second attempt is shown only if it replaces the first.
        on_text = (lambda text: None) if is_required else self.text_emitters[-1].emit_delta
        return ModelRequest(
            context.providers,
            build_messages,
            context.tool_definitions,
            tool_choice,
            on_text,
            model_wait.track_wait,
        )

    async def save_step(
        self, call_records: list[Json], status: TurnStatus, error: str = ""
    ) -> None:
        model_request, self.model_request, step = self.model_request, None, None
        if model_request and (call_records or model_request.reply.text.strip()):
            step = build_instance(
                Step,
                turn=self.turn,
                number=len(self.context.current_turn.steps),
                text=model_request.reply.text,
                calls=call_records,
                model=model_request.provider.model_key,
                extra=to_json_value(model_request.reply.extra),
            )
            self.context.current_turn.steps.append(step)
        usage_records, self.discarded_usage = self.discarded_usage, []
        usage_records += model_request.usage_records if model_request else []
        await self.write_progress(step, usage_records, status, error)

    async def write_progress(
        self, step: Step | None, usage_records: list[Usage], status: str, error: str
    ) -> None:
        await run_in_transaction(
            turns.save_progress, self.context, step, usage_records, status, error
        )

    async def execute_tool_call(self, requested_call: RequestedToolCall, call_id: UUID) -> ToolCall:
        arguments = requested_call.parse_arguments()
        caller = self.context.build_caller(requested_call.name)
        call_schema = serialize_running_call(
            caller, call_id, requested_call.name[:64], arguments or {}
        )
        with ExitStack() as stack:
            if len(self.context.current_turn.steps[-1].calls) > 1:
                # Emit now, so that concurrent calls appear in request order.
                self.emit_call_event(call_schema)
            else:
                timer = asyncio.get_running_loop().call_later(
                    RUNNING_EVENT_DELAY_SECONDS, self.emit_call_event, call_schema
                )
                stack.callback(timer.cancel)
            call = await execute_tool(caller, requested_call.name, arguments, call_id)
        self.emit_call_event(await serialize_executed_call(call))
        return call

    def emit_call_event(self, call: ToolCallSchema) -> None:
        self.call_schemas[call.id] = call
        self.emit_event(CallChanged(turn=self.turn.pk, call=call))


def get_call_key(call: RequestedToolCall) -> str:
    """Return a key that is equal for calls that differ only in argument order or SQL layout."""
    arguments = call.parse_arguments() or {"": call.arguments}
    if isinstance(sql := arguments.get("sql"), str):
        arguments = arguments | {"sql": SQL_TOKEN_PATTERN.findall(sql)}
    return json.dumps([call.name, arguments], sort_keys=True)


def build_call_record(call: RequestedToolCall) -> Any:
    """Return the Step.calls item for call, as later requests will replay it.

    Invalid JSON arguments and invalid tool names are replaced, because providers reject them in the
    history.
    """
    return to_json_value(
        {
            "call": str(uuid4()),
            "id": call.id,
            "name": call.name if TOOL_NAME_PATTERN.fullmatch(call.name) else "unknown_tool",
            "arguments": call.arguments if call.parse_arguments() else "{}",
            "extra": call.extra,
        }
    )
