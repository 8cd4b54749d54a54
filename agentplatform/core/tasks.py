"""Declares background tasks, in each app's `tasks.py`. `task_engine` runs them on DBOS.

The site's database is the source of truth. A task takes only ids, claims its own rows, and is safe
to run twice. DBOS enqueues outside Django's transaction, and does not take over a dead process's
work, so a periodic task finds the rows whose task was lost.
"""

import inspect
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

from django.db import InterfaceError, OperationalError, connection, transaction

from agentplatform.core.event_loop import start_task_threadsafe

logger = logging.getLogger(__name__)

DATABASE_OUTAGE_ERRORS = (OperationalError, InterfaceError)

# Once set, long tasks stop at the next safe point, and the server rejects new work.
shutdown_event = threading.Event()


class Queue(NamedTuple):
    name: str
    max_concurrency: int | None = None  # For each worker process.
    # The delay before a worker sees another process's task. Its own tasks start immediately.
    poll_seconds: float = 1


@dataclass(frozen=True)
class Task[**P]:
    function: Callable[P, Any]
    queue: Queue

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Any:
        return self.function(*args, **kwargs)

    def enqueue(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """Enqueue the task after the current transaction commits.

        Management commands have no engine. There, an async task runs on the process's event loop,
        and any other is left to a worker's periodic task.
        """
        transaction.on_commit(lambda: self.dispatch(*args, **kwargs), robust=True)

    def dispatch(self, *args: P.args, **kwargs: P.kwargs) -> None:
        if enqueue := registry.enqueue:
            enqueue(self, args, kwargs)
        elif inspect.iscoroutinefunction(self.function):
            start_task_threadsafe(self.function(*args, **kwargs))


class PeriodicTask(NamedTuple):
    function: Callable[[], None]
    interval: timedelta
    is_per_process: bool


class Registry:
    def __init__(self) -> None:
        self.tasks: dict[str, Task[...]] = {}
        self.periodic_tasks: dict[str, PeriodicTask] = {}
        # Set while the engine runs.
        self.enqueue: Callable[[Task[...], tuple[Any, ...], dict[str, Any]], None] | None = None


registry = Registry()


def get_task_name(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__name__}"


def register_task[**P](queue: Queue, function: Callable[P, Any]) -> Task[P]:
    registry.tasks[get_task_name(function)] = registered_task = Task(function, queue)
    return registered_task


def task[**P](queue: Queue) -> Callable[[Callable[P, Any]], Task[P]]:
    """Declare a function, sync or async, that a worker runs when `.enqueue()` is called."""
    return partial(register_task, queue)


def periodic_task(
    interval: timedelta, *, is_per_process: bool = False
) -> Callable[[Callable[[], None]], Callable[[], None]]:
    """Declare a function that one worker runs each `interval`, and each worker at startup.

    With `is_per_process`, every server and worker runs it instead, for the state in its own memory
    or on its own disk.
    """

    def decorator(function: Callable[[], None]) -> Callable[[], None]:
        declaration = PeriodicTask(function, interval, is_per_process)
        registry.periodic_tasks[get_task_name(function)] = declaration
        return function

    return decorator


@contextmanager
def isolate_failure(row: object, on_error: Callable[[], object] | None = None) -> Iterator[None]:
    """Log an exception raised for one row of a periodic task, so that the other rows still run.

    `on_error` records the failure, so that the row is not retried on every run. Database outages
    propagate, because they would fail every row.
    """
    try:
        yield
    except DATABASE_OUTAGE_ERRORS:
        raise
    except Exception:
        logger.exception(
            "A periodic task failed for %s %s", type(row).__name__, getattr(row, "pk", row)
        )
        if on_error:
            with isolate_failure(row):
                on_error()


def retry_until_connected(write: Callable[[], None]) -> None:
    """Call `write` until the database is reachable or shutdown begins. It must be idempotent."""
    while True:
        try:
            return write()
        except DATABASE_OUTAGE_ERRORS:
            connection.close()
            if shutdown_event.wait(1):
                raise
