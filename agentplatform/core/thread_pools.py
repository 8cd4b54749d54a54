"""Thread pools for blocking work.

Fixed pool sizes bound the number of database connections. Requests, database operations and tools
have separate pools, so a slow tool cannot block another user's turn or request.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

from django.db import close_old_connections, connection, transaction
from django.utils import translation

# SQLite allows one writer, and its busy handler makes other threads sleep for many milliseconds at
# a time.
DATABASE_THREADS = ThreadPoolExecutor(1 if connection.vendor == "sqlite" else 4, "database")
REQUEST_THREADS = ThreadPoolExecutor(16, "request")
TOOL_THREADS = ThreadPoolExecutor(TOOL_THREAD_COUNT := 32, "tool")
tool_thread_semaphore = asyncio.Semaphore(TOOL_THREAD_COUNT)


def run_in_thread[T](
    pool: ThreadPoolExecutor, function: Callable[..., T], *args: Any
) -> asyncio.Future[T]:
    loop, language = asyncio.get_running_loop(), str(translation.get_language())

    def run() -> T:
        # Copying the context is not enough: asgiref's Local does not share the active language with
        # other threads.
        translation.activate(language)
        try:
            return function(*args)
        finally:
            close_old_connections()

    return loop.run_in_executor(pool, copy_context().run, run)


async def run_in_database_thread[T](function: Callable[..., T], *args: Any) -> T:
    """Run a short operation on the site's database. Cancellation is deferred until it finishes."""
    return await await_deferring_cancellation(run_in_thread(DATABASE_THREADS, function, *args))


async def run_in_transaction[T](function: Callable[..., T], *args: Any) -> T:
    return await run_in_database_thread(transaction.atomic(function), *args)


async def await_deferring_cancellation[T](future: asyncio.Future[T]) -> T:
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await asyncio.wait([future])
        raise
