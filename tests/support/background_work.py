"""Runs and awaits the in-process server's background work.

DBOS is called from a thread: it refuses synchronous calls under the event loop that Playwright
leaves running in the test's thread.
"""

from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS
from django.db import connections

from agentplatform.core import event_loop
from agentplatform.core.tasks import registry
from tests.support.prerequisites import wait_until

THREADS = ThreadPoolExecutor(thread_name_prefix="background-work")


def run_periodic_tasks():
    def run_all():
        try:
            for task in registry.periodic_tasks.values():
                task.function()
        finally:
            connections.close_all()

    THREADS.submit(run_all).result()


def has_unfinished_tasks():
    unfinished_tasks = DBOS.list_workflows(status=["ENQUEUED", "PENDING"], load_input=False)
    for task in unfinished_tasks:
        DBOS.wake_queue(task.queue_name)  # Do not wait for the queue's next poll.
    return bool(unfinished_tasks)


def is_idle():
    return not (
        event_loop.has_background_tasks()
        or THREADS.submit(has_unfinished_tasks).result()
        or event_loop.has_background_tasks()
    )


def wait_until_idle():
    """Wait until the server has no task on its event loop or in its queues."""
    wait_until(is_idle, 60)
