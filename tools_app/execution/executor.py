"""Runs every tool call: check the grant, validate the arguments, get approval, run and audit.

Denials and failures are returned as a ToolCall with a status and an error, not raised.
"""

import asyncio
import contextlib
import inspect
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import UUID, uuid4

from django.utils.translation import gettext as _

from agentplatform.core import metrics
from agentplatform.core.event_loop import start_task
from agentplatform.core.thread_pools import (
    TOOL_THREADS,
    run_in_database_thread,
    run_in_thread,
    run_in_transaction,
    tool_thread_semaphore,
)
from templates_app.engine import TemplateError
from tools_app.access.caller import Caller, ReadLog
from tools_app.access.provenance import WITHHELD_MESSAGE, AccessChecker
from tools_app.definitions.effects import Effect
from tools_app.exceptions import Denied, Invalid, ToolCrashError, ToolError, ToolTimeoutError
from tools_app.execution import calls
from tools_app.execution.catalog import GrantedTool, authorize_tool
from tools_app.json_values import sanitize_text, to_json_value
from tools_app.models import ToolCall, ToolCallStatus

logger = logging.getLogger(__name__)


async def execute_tool(
    caller: Caller, name: str, arguments: Any, call_id: UUID | None = None
) -> ToolCall:
    """Run a read-only tool. For any other tool, prepare its effect and wait for approval.

    The call is returned in the waiting status, unless an approval rule approves it automatically.
    """
    call = calls.build_tool_call(call_id or uuid4(), caller, sanitize_text(name)[:64])
    caller = replace(caller, read_log=ReadLog(), call_id=call.id)
    try:
        with capture_errors(call):
            if isinstance(arguments, dict):
                call.arguments = to_json_value(arguments)
            granted_tool = await run_in_database_thread(authorize_tool, caller, call.tool)
            if not isinstance(arguments, dict):
                raise Invalid(_("The arguments must be one complete JSON object. Call again."))
            kwargs = granted_tool.spec.bind_arguments(caller, call.arguments)
            function = partial(granted_tool.spec.function, **kwargs)
            if granted_tool.spec.read_only:
                calls.mark_succeeded(
                    call, caller, granted_tool, await run_with_timeout(function, call, granted_tool)
                )
            elif granted_tool.spec.effect_type:
                calls.mark_waiting(call, await run_with_timeout(function, call, granted_tool))
            else:
                calls.mark_waiting(call, None)
    finally:
        # A tool's output is never returned before its audit entry is stored.
        await run_in_transaction(calls.save_new_call, call, caller)
        # RUNNING means that a rule auto-approved the call. It runs in a shielded task, so that
        # stopping the turn cannot interrupt the effect.
        auto_approved_task = (
            start_task(execute_approved_call(call))
            if call.status == ToolCallStatus.RUNNING
            else None
        )
    return await asyncio.shield(auto_approved_task) if auto_approved_task else call


async def execute_approved_call(call: ToolCall) -> ToolCall:
    """Commit an approved call's effect, if the requester still has the required permissions."""
    caller = calls.get_call_caller(call)
    try:
        with calls.lease.hold_row(call.pk), capture_errors(call):
            granted_tool, effect = await run_in_database_thread(reauthorize_call, caller, call)
            if effect:
                function = partial(effect.commit, caller)
            elif call.effect or granted_tool.spec.effect_type:
                raise ToolError(str(calls.TOOL_CHANGED_MESSAGE))
            else:
                function = partial(
                    granted_tool.spec.function,
                    **granted_tool.spec.bind_arguments(caller, call.arguments),
                )
            calls.mark_succeeded(
                call, caller, granted_tool, await run_with_timeout(function, call, granted_tool)
            )
    finally:
        await run_in_database_thread(calls.save_outcome, call, caller)
    return call


def reauthorize_call(caller: Caller, call: ToolCall) -> tuple[GrantedTool, Effect | None]:
    granted_tool = authorize_tool(caller, call.tool)
    if not AccessChecker(caller.user).can_read(call.provenance):
        raise Denied(str(WITHHELD_MESSAGE))
    caller.read_log.inherit_provenance(call.provenance)
    return granted_tool, calls.get_effect(call)


async def run_with_timeout(
    function: Callable[[], Any], call: ToolCall, granted_tool: GrantedTool
) -> Any:
    is_async = inspect.iscoroutinefunction(function)
    # Start the timeout only once a thread is available, so that queueing under load does not count
    # against it.
    has_thread_slot = not is_async and await tool_thread_semaphore.acquire()
    start_time = time.perf_counter()
    try:
        async with asyncio.timeout(granted_tool.settings.time_limit) as timeout:
            try:
                output = function() if is_async else await run_in_thread(TOOL_THREADS, function)
            finally:
                if has_thread_slot:
                    tool_thread_semaphore.release()
            return await output if inspect.isawaitable(output) else output
    except TimeoutError:
        if not timeout.expired():
            raise
        message = _("%(tool)s did not finish within %(seconds)g seconds.") % {
            "tool": call.tool,
            "seconds": granted_tool.settings.time_limit,
        }
        advice = _("Request less data, or tell the user that the call timed out.")
        raise ToolTimeoutError(
            f"{message} {calls.OUTCOME_UNKNOWN_MESSAGE if call.decided_by else advice}"
        ) from None
    finally:
        elapsed_seconds = time.perf_counter() - start_time
        call.duration_ms += elapsed_seconds * 1000
        metrics.TOOL_SECONDS.labels(call.tool).observe(elapsed_seconds)


@contextlib.contextmanager
def capture_errors(call: ToolCall) -> Iterator[None]:
    try:
        yield
    except ToolError as error:
        calls.mark_failed(call, error.status, str(error), error.code)
    except TemplateError as error:
        calls.mark_failed(call, Invalid.status, str(error), Invalid.code)
    except asyncio.CancelledError:
        if call.decided_by:
            calls.mark_failed(
                call, ToolCallStatus.FAILED, str(calls.OUTCOME_UNKNOWN_MESSAGE), "interrupted"
            )
        else:
            calls.mark_failed(
                call, ToolCallStatus.CANCELLED, _("The call was stopped before it finished.")
            )
        raise
    except Exception, SystemExit:
        # The exception message may contain sensitive data, so it goes only to the server log.
        logger.exception("Tool %s crashed in call %s", call.tool, call.id)
        message = _("%s failed because of an internal error.") % call.tool
        advice = (
            calls.OUTCOME_UNKNOWN_MESSAGE if call.decided_by else _("Do not retry; tell the user.")
        )
        calls.mark_failed(call, ToolCrashError.status, f"{message} {advice}", ToolCrashError.code)
