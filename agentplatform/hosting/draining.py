"""Graceful shutdown: the server finishes in-flight work and rejects new requests."""

import asyncio
import logging
import os
import threading
from collections.abc import Collection
from typing import Any

from django.utils.translation import gettext as _
from pydantic_core import to_json

from agentplatform.chat import recovery
from agentplatform.core import task_engine, tasks
from agentplatform.core.event_loop import wait_for_background_tasks
from agentplatform.core.thread_pools import run_in_database_thread

logger = logging.getLogger(__name__)

DEFAULT_DRAIN_SECONDS = 60
FLUSH_DELAY_SECONDS = 0.25  # For work already submitted to a thread, and output not yet sent.
CLEANUP_TIMEOUT_SECONDS = 15


class DrainingMiddleware:
    """ASGI middleware that tracks in-flight HTTP requests and rejects new ones during shutdown."""

    def __init__(self, application: Any) -> None:
        self.application = application
        self.request_tasks: set[Any] = set()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if tasks.shutdown_event.is_set():
            await reject_request(scope, send)
            return
        if scope["type"] == "http":
            self.request_tasks.add(task := asyncio.current_task())
            assert task
            task.add_done_callback(self.request_tasks.discard)
        await self.application(scope, receive, send)


async def drain_work(
    timeout_seconds: float, request_tasks: Collection[asyncio.Task[Any]] = ()
) -> None:
    """Wait for in-flight work to finish. Exit the process if it exceeds `timeout_seconds`."""
    # Forces the exit even if the database, or a thread that Python joins at exit, hangs.
    exit_timer = threading.Timer(timeout_seconds + CLEANUP_TIMEOUT_SECONDS, os._exit, [1])
    exit_timer.daemon = True
    exit_timer.start()

    async def wait_until_drained() -> None:
        await asyncio.gather(
            asyncio.to_thread(task_engine.stop_engine, timeout_seconds + CLEANUP_TIMEOUT_SECONDS),
            asyncio.sleep(FLUSH_DELAY_SECONDS),
        )
        if request_tasks:
            await asyncio.wait(request_tasks)
        await wait_for_background_tasks()

    tasks.shutdown_event.set()
    _done, unfinished = await asyncio.wait(
        [asyncio.create_task(wait_until_drained())], timeout=timeout_seconds + FLUSH_DELAY_SECONDS
    )
    if unfinished:
        logger.error("Drain timed out after %g seconds; interrupting work.", timeout_seconds)
        await run_in_database_thread(recovery.interrupt_running_turns)
    await asyncio.sleep(FLUSH_DELAY_SECONDS)
    if unfinished:
        os._exit(1)


async def reject_request(scope: Any, send: Any) -> None:
    if scope["type"] == "websocket":
        await send({"type": "websocket.close"})
        return
    detail = _("This server is shutting down and did not process the request. Retry shortly.")
    body = to_json({"status": "draining", "detail": detail})
    headers = [(b"content-type", b"application/json"), (b"retry-after", b"1")]
    await send({"type": "http.response.start", "status": 503, "headers": headers})
    await send({"type": "http.response.body", "body": body})
