import asyncio
import os
import signal
import socket
from collections.abc import Iterator
from typing import Any

from django.core.management import CommandError, CommandParser
from django.db import connections
from django.utils.translation import gettext as _
from prometheus_client import Metric, start_http_server

from agentplatform.chat.event_bus import relay
from agentplatform.core import task_engine
from agentplatform.core.event_loop import run_main
from agentplatform.hosting.bootstrap import SiteCommand
from agentplatform.hosting.draining import DEFAULT_DRAIN_SECONDS, drain_work
from agentplatform.hosting.startup_checks import hold_server_lock, require_shared_services
from agentplatform.llm.client import close_clients, preload_sdk
from agentplatform.monitoring.collectors import MetricsCollector


class WorkerMetricsCollector(MetricsCollector):
    def collect(self) -> Iterator[Metric]:
        try:
            yield from super().collect()
        finally:
            connections.close_all()  # Each scrape runs in a new thread.


def serve_metrics(host: str, port: int) -> None:
    collector = WorkerMetricsCollector(process=f"{socket.gethostname()}:{port}")
    try:
        start_http_server(port, host, collector)
    except OSError as error:
        raise CommandError(f"Cannot listen on --metrics-port {port}: {error}") from None


class Command(SiteCommand):
    help = "Run background tasks, without serving HTTP."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--drain-seconds",
            type=float,
            default=DEFAULT_DRAIN_SECONDS,
            help="seconds to wait for running tasks after SIGTERM",
        )
        parser.add_argument("--metrics-host", default="127.0.0.1")
        parser.add_argument(
            "--metrics-port", type=int, help="serve this process's metrics, without authentication"
        )

    def handle(
        self, drain_seconds: float, metrics_host: str, metrics_port: int | None, **options: Any
    ) -> None:
        require_shared_services("worker")
        if metrics_port:
            serve_metrics(metrics_host, metrics_port)
        preload_sdk()
        with hold_server_lock():
            run_main(self.run_worker(drain_seconds))

    async def run_worker(self, drain_seconds: float) -> None:
        loop, stop_event = asyncio.get_running_loop(), asyncio.Event()

        def request_stop(*_args: object) -> None:
            if stop_event.is_set():
                os._exit(1)  # A second signal exits immediately.
            loop.call_soon_threadsafe(stop_event.set)

        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, request_stop)
        await asyncio.to_thread(task_engine.start_engine)
        await asyncio.to_thread(task_engine.start_periodic_tasks)
        self.write_output(_("The worker is running."))
        await stop_event.wait()
        await drain_work(drain_seconds)
        await close_clients()
        await relay.close()
