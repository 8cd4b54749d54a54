"""Runs Daphne together with the site's background tasks."""

import asyncio
import gc
import os
import signal
import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any
lazy import resource

from daphne.endpoints import build_endpoint_description_strings
from daphne.server import Server, twisted_loop
from django.conf import settings
from django.core.management import CommandError
from django.utils.module_loading import import_string

from agentplatform.chat.event_bus import relay
from agentplatform.core import task_engine
from agentplatform.core.event_loop import set_process_loop
from agentplatform.hosting.draining import DEFAULT_DRAIN_SECONDS, DrainingMiddleware, drain_work
from agentplatform.hosting.proxies import get_trusted_proxies, wrap_with_proxy_headers
from agentplatform.hosting.startup_checks import hold_server_lock
from agentplatform.llm.client import close_clients, preload_sdk


class DaphneServer(Server):
    """Calls `on_listening` with the bound port, which the kernel chooses if `port` is 0."""

    listen_exception: Any = None
    drain_future: Future[None] | None = None

    def __init__(self, host: str, port: int, on_listening: Callable[[int], None], **options: Any):
        (endpoint,) = build_endpoint_description_strings(host=host, port=port)
        self.draining_middleware = DrainingMiddleware(
            wrap_with_proxy_headers(get_trusted_proxies(), import_string(settings.ASGI_APPLICATION))
        )
        super().__init__(
            self.draining_middleware, endpoints=[f"{endpoint}:backlog=2048"], **options
        )
        self.on_listening = on_listening
        set_process_loop(twisted_loop)

    def listen_success(self, port: Any) -> None:
        super().listen_success(port)
        self.on_listening(port.getHost().port)

    def listen_error(self, failure: Any) -> None:
        self.listen_exception = failure.value
        self.stop()

    def stop_gracefully(self, timeout_seconds: float) -> None:
        """Drain for up to `timeout_seconds`, then stop. A second call exits immediately."""

        async def drain_and_stop() -> None:
            await drain_work(timeout_seconds, self.draining_middleware.request_tasks)
            self.stop()

        if self.drain_future:
            os._exit(1)
        self.drain_future = asyncio.run_coroutine_threadsafe(drain_and_stop(), twisted_loop)


def tune_for_concurrency() -> None:
    gc.collect()  # Migrations leave many unreachable objects.
    gc.freeze()  # The objects loaded so far are permanent, so collections need not scan them.
    if sys.platform != "win32":
        # Each turn holds two connections, and the usual file descriptor limit is 1,024.
        _soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        # macOS reports an unlimited hard limit, but rejects it as the soft limit.
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def run_server(
    host: str,
    port: int,
    on_ready: Callable[[str], None],
    drain_seconds: float = DEFAULT_DRAIN_SECONDS,
    *,
    is_worker: bool = True,
) -> None:
    """Serve until interrupted. Call `on_ready` with the site's URL once the port is open."""
    is_wildcard_host = host in ("0.0.0.0", "::")
    hostname = "127.0.0.1" if is_wildcard_host else f"[{host}]" if ":" in host else host
    settings.ALLOWED_HOSTS.append(hostname)

    def start_services(bound_port: int) -> None:
        settings.LOCAL_URL = f"http://{hostname}:{bound_port}"
        task_engine.start_engine(is_worker=is_worker)
        task_engine.start_periodic_tasks(is_worker=is_worker)
        preload_sdk()
        tune_for_concurrency()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, lambda *_: server.stop_gracefully(drain_seconds))
        twisted_loop.call_soon(on_ready, settings.PUBLIC_URL or settings.LOCAL_URL)

    asyncio.set_event_loop(twisted_loop)
    server = DaphneServer(host, port, start_services, signal_handlers=False)
    with hold_server_lock():
        try:
            server.run()
        finally:
            task_engine.stop_engine()
            twisted_loop.run_until_complete(close_clients())
            twisted_loop.run_until_complete(relay.close())
    if server.listen_exception:
        raise CommandError(f"{server.listen_exception} Choose another port with --port.")
