"""The process's event loop, on which turns, tool calls and workflow runs execute.

A server or command supplies its own loop. Anywhere else, such as in a shell or under Django's test
client, one is started in a thread on first use.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any

from django.utils import translation

logger = logging.getLogger(__name__)

_loop: asyncio.AbstractEventLoop | None = None
_loop_lock = threading.Lock()
_background_tasks: set[Any] = set()  # The event loop keeps only weak references to tasks.


def set_process_loop(loop: asyncio.AbstractEventLoop | None) -> None:
    global _loop
    _loop = loop


def get_process_loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _loop_lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_loop.run_forever, name="event-loop", daemon=True).start()
        return _loop


def run_main[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a command's `coroutine` like `asyncio.run`, with its loop as the process's loop."""
    previous_loop = _loop
    with asyncio.Runner() as runner:
        set_process_loop(runner.get_loop())
        try:
            return runner.run(coroutine)
        finally:
            set_process_loop(previous_loop)


def start_task[T](coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start `coroutine` as a task that outlives its creator. Call on the event loop."""
    task = asyncio.create_task(coroutine)
    _background_tasks.add(task)
    task.add_done_callback(_on_task_done)
    return task


def start_task_threadsafe[T](coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """Call `start_task` from any thread, keeping the active language."""
    language = translation.get_language()

    async def run_task() -> T:
        with translation.override(language):
            return await start_task(coroutine)

    return asyncio.run_coroutine_threadsafe(run_task(), get_process_loop())


def call_on_loop(callback: Callable[..., object], *args: Any) -> None:
    """Schedule `callback` on the event loop from any thread."""
    get_process_loop().call_soon_threadsafe(callback, *args)


def has_background_tasks() -> bool:
    return bool(_background_tasks)


async def wait_for_background_tasks() -> None:
    """Wait until all tasks from `start_task` finish. Commands call this before exiting."""
    while _background_tasks:
        await asyncio.wait(list(_background_tasks))


def _on_task_done(task: asyncio.Task[Any]) -> None:
    _background_tasks.discard(task)
    if not task.cancelled() and (error := task.exception()):
        logger.error("A background task failed", exc_info=error)
