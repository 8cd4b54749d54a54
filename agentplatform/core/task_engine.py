"""Runs the tasks that `core.tasks` declares on DBOS's queues and schedules."""

import inspect
import logging
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from contextvars import Context
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from django.conf import settings
from django.db import connection, connections
from django.utils import timezone, translation
from django.utils.module_loading import autodiscover_modules
from sqlalchemy import URL
lazy from dbos import DBOS, SetWorkflowID

from agentplatform.core.event_loop import start_task_threadsafe
from agentplatform.core.request_id import request_id, set_request_id
from agentplatform.core.tasks import (
    PeriodicTask,
    Queue,
    Task,
    get_task_name,
    periodic_task,
    registry,
    shutdown_event,
)

logger = logging.getLogger(__name__)

PERIODIC_QUEUE = Queue("periodic")
SUCCESS_HISTORY_AGE = timedelta(minutes=15)
MAX_HISTORY_AGE = timedelta(days=7)  # For failed tasks, and those of processes that died.
PRUNE_BATCH_SIZE = 500
# A schedule's run that waited longer than this, and than its interval, has been superseded.
MAX_SCHEDULE_DELAY = timedelta(seconds=30)

_periodic_task_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
_running_threads: set[threading.Thread] = set()


def start_engine(*, is_worker: bool = True) -> None:
    """Launch DBOS. Unless `is_worker`, this process only enqueues tasks."""
    autodiscover_modules("tasks")
    DBOS.workflow(name="run_task")(run_task)
    DBOS.workflow(name="run_periodic_task")(run_periodic_task)
    DBOS(
        config={
            "name": "agentplatform",
            "system_database_url": prepare_system_database(),
            # By default DBOS derives the version from a source hash, and a worker would ignore the
            # tasks that another release enqueued.
            "application_version": "1",
            # By default all processes share one executor id, so each would rerun the others'
            # running tasks at startup.
            "executor_id": uuid4().hex,
            "sys_db_pool_size": 4,
            "log_level": "ERROR",
        }
    )
    if not is_worker:
        DBOS.listen_queues([])
    DBOS.launch()
    for queue in {PERIODIC_QUEUE, *(task.queue for task in registry.tasks.values())}:
        DBOS.register_queue(
            queue.name,
            worker_concurrency=queue.max_concurrency,
            polling_interval_sec=queue.poll_seconds,
        )
    registry.enqueue = partial(enqueue_task, is_worker)


def start_periodic_tasks(*, is_worker: bool = True) -> None:
    schedules = {}
    for name, task in registry.periodic_tasks.items():
        if task.is_per_process:
            threading.Thread(target=repeat_task, args=[task], name=name, daemon=True).start()
        else:
            schedules[name] = format_cron(task.interval)
    if not is_worker:
        return
    for schedule in DBOS.list_schedules():
        if schedule["schedule_name"] not in schedules:
            DBOS.delete_schedule(schedule["schedule_name"])
    DBOS.apply_schedules(
        [
            {
                "schedule_name": name,
                "workflow_fn": run_periodic_task,
                "schedule": cron,
                "context": name,
                "queue_name": PERIODIC_QUEUE.name,
            }
            for name, cron in schedules.items()
        ]
    )
    for name in schedules:
        DBOS.enqueue_workflow(PERIODIC_QUEUE.name, run_periodic_task, timezone.now(), name)


def stop_engine(timeout_seconds: float = 10) -> None:
    """Stop taking tasks at once, and wait up to `timeout_seconds` for the running ones."""
    shutdown_event.set()
    if registry.enqueue:
        registry.enqueue = None
        # With any timeout, DBOS waits at least a second.
        DBOS.destroy(workflow_completion_timeout_sec=int(timeout_seconds) * bool(_running_threads))


def format_cron(interval: timedelta) -> str:
    """Return a six-field cron expression. `interval` must divide a minute, an hour or a day."""
    seconds = int(interval.total_seconds())
    for index, (unit, period) in enumerate([(1, 60), (60, 3600), (3600, 86400)]):
        if 0 < seconds < period and seconds % unit == period % seconds == 0:
            return " ".join([*"0" * index, f"*/{seconds // unit}", *"*" * (5 - index)])
    raise ValueError(f"interval must divide a minute, an hour or a day; got {interval}")


def enqueue_task(
    is_worker: bool, task: Task[...], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    name, language = get_task_name(task.function), str(translation.get_language())
    id_prefix = f"{name}{[*args, *kwargs.values()]} "

    def enqueue_unless_queued(parent_request_id: str) -> None:
        # DBOS's deduplication ids also match running tasks, which may have read their rows already
        # or belong to a dead process.
        if DBOS.list_workflows(workflow_id_prefix=id_prefix, status="ENQUEUED", limit=1):
            return
        with SetWorkflowID(id_prefix + uuid4().hex):
            DBOS.enqueue_workflow(
                task.queue.name, run_task, name, args, kwargs, parent_request_id, language
            )

    # In an empty Context, so that a task enqueued by another does not become its child workflow.
    Context().run(enqueue_unless_queued, request_id.get())
    if is_worker:
        DBOS.wake_queue(task.queue.name)


def run_task(
    name: str, args: tuple[Any, ...], kwargs: dict[str, Any], parent_request_id: str, language: str
) -> None:
    function = partial(registry.tasks[name].function, *args, **kwargs)
    call_function(function, parent_request_id, language)


def run_periodic_task(scheduled_at: datetime, name: str) -> None:
    """Run the task, unless this run is stale or the previous one is still in progress."""
    task, lock = registry.periodic_tasks[name], _periodic_task_locks[name]
    is_stale = timezone.now() - scheduled_at > max(task.interval, MAX_SCHEDULE_DELAY)
    if not is_stale and not shutdown_event.is_set() and lock.acquire(blocking=False):
        try:
            call_function(task.function)
        finally:
            lock.release()


def repeat_task(task: PeriodicTask) -> None:
    while not shutdown_event.wait(task.interval.total_seconds()):
        try:
            task.function()
        except Exception:
            logger.exception("Task %s failed", get_task_name(task.function))
        finally:
            connections.close_all()


def call_function(
    function: Callable[[], Any], parent_request_id: str = "", language: str = ""
) -> None:
    """Call `function` outside the DBOS workflow's context. DBOS logs and stores its exception."""

    def call_and_wait() -> None:
        set_request_id(parent_request_id)
        translation.activate(language or settings.LANGUAGE_CODE)
        try:
            if inspect.iscoroutine(coroutine := function()):
                start_task_threadsafe(coroutine).result()
        finally:
            connections.close_all()

    _running_threads.add(threading.current_thread())
    try:
        Context().run(call_and_wait)
    finally:
        _running_threads.discard(threading.current_thread())


@periodic_task(timedelta(minutes=10), is_per_process=True)
def prune_task_history() -> None:
    """Run in every process: while no worker runs, web processes still enqueue scheduled runs."""
    for status, queue_name, age in [
        ("SUCCESS", None, SUCCESS_HISTORY_AGE),
        ("ENQUEUED", PERIODIC_QUEUE.name, SUCCESS_HISTORY_AGE),
        (None, None, MAX_HISTORY_AGE),
    ]:
        while workflows := DBOS.list_workflows(
            status=status,
            queue_name=queue_name,
            end_time=(timezone.now() - age).isoformat(),
            limit=PRUNE_BATCH_SIZE,
            load_input=False,
            load_output=False,
        ):
            DBOS.delete_workflows([workflow.workflow_id for workflow in workflows])


@periodic_task(timedelta(seconds=5), is_per_process=True)
def check_connection_pool() -> None:
    """Discard all broken connections, such as those left by a PostgreSQL restart.

    Otherwise the pool detects them one at a time with exponential backoff, and requests time out.
    """
    if pool := getattr(connection, "pool", None):
        pool.check()


def prepare_system_database() -> str:
    """Return the URL of DBOS's own database: a file beside SQLite's, or a schema in PostgreSQL."""
    if connection.vendor == "sqlite":
        path = Path(settings.DATA_DIR, "jobs.sqlite3")
        with closing(sqlite3.connect(path)) as system_database:
            system_database.execute("PRAGMA journal_mode=WAL")  # This is stored in the file.
        return f"sqlite:///{path}"
    database = connection.settings_dict
    options = {key: str(value) for key, value in database["OPTIONS"].items() if key != "pool"}
    host_and_port = {key.lower(): str(database[key]) for key in ("HOST", "PORT") if database[key]}
    url = URL.create(
        "postgresql",
        database["USER"] or None,
        database["PASSWORD"] or None,
        database=database["NAME"],
        # As a query parameter, the host can also be a Unix socket path.
        query=host_and_port | options,
    )
    return url.render_as_string(hide_password=False)
