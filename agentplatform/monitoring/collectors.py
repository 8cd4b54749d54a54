"""Collects the metrics that one process exposes to Prometheus."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, product
from typing import Any

from django.db import connection
from prometheus_client import REGISTRY, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from agentplatform.chat.models import TurnStatus
from agentplatform.core import metrics
from agentplatform.llm.models import ModelProvider
from agentplatform.monitoring import backlog
from tools_app.database.models import DataSource
from tools_app.definitions.providers import get_defined_tools
from tools_app.mail.models import (
    FAILURE_STATES,
    IN_PROGRESS_STATES,
    UNAPPROVED_STATES,
    DeliveryStatus,
)
from tools_app.models import ToolCallStatus


@dataclass
class MetricsCollector:
    # Added as a label to every per-process series. Without it, the counters of processes behind a
    # load balancer would alternate in one series, and Prometheus would read each decrease as a
    # reset.
    process: str

    def collect(self) -> Iterator[Metric]:
        initialize_series()
        for family in chain(REGISTRY.collect(), collect_pool_metrics()):
            yield self.add_process_label(family)
        yield from collect_site_metrics()

    def add_process_label(self, family: Metric) -> Metric:
        copy = Metric(family.name, family.documentation, family.type)
        for sample in family.samples:
            copy.add_sample(sample.name, sample.labels | {"process": self.process}, sample.value)
        return copy


def initialize_series() -> None:
    """Create every known series at 0, because `increase()` misses a series' first increment."""
    tools = [*get_defined_tools().filter(enabled=True).values_list("name", flat=True)]
    sources = list(DataSource.objects.values_list("name", flat=True))
    models = [
        provider.model
        for provider in (*ModelProvider.objects.all(), ModelProvider.from_environment())
        if provider
    ]
    label_values_by_metric: dict[Any, list[Any]] = {
        metrics.TOOL_CALLS: [
            [*tools, metrics.UNKNOWN_TOOL],
            set(ToolCallStatus) - {ToolCallStatus.RUNNING},
        ],
        metrics.QUERY_SECONDS: [sources],
        metrics.SLOW_QUERIES: [sources],
        metrics.POOL_WAIT_SECONDS: [sources],
        metrics.CONNECTION_FAILURES: [sources],
        metrics.EMAIL_DELIVERY_ATTEMPTS: [
            set(DeliveryStatus) - {*UNAPPROVED_STATES, DeliveryStatus.SENDING}
        ],
        metrics.MODEL_TOKENS: [models, ["prompt", "completion"]],
        metrics.MODEL_COST: [models],
        metrics.MODEL_FAILURES: [models],
        metrics.FIRST_TOKEN_SECONDS: [models],
        metrics.TURNS: [set(TurnStatus) - {TurnStatus.RUNNING, TurnStatus.INTERRUPTED}],
    }
    for metric, label_values in label_values_by_metric.items():
        for values in product(*label_values):
            metric.labels(*values)


def collect_pool_metrics() -> Iterator[Metric]:
    if pool := getattr(connection, "pool", None):  # SQLite has no connection pool.
        yield CounterMetricFamily(
            "agentplatform_own_pool_wait_seconds",
            "Time spent waiting for a connection to the site's own database.",
            pool.get_stats().get("requests_wait_ms", 0) / 1000,
        )


def collect_site_metrics() -> Iterator[Metric]:
    def make_gauge(name: str, description: str, value: float) -> Metric:
        return GaugeMetricFamily(f"agentplatform_site_{name}", description, value)

    queued_count, failed_count = (
        sum(backlog.count_emails_by_status(statuses).values())
        for statuses in (IN_PROGRESS_STATES, FAILURE_STATES)
    )
    age_seconds = backlog.get_mail_queue_age().total_seconds()
    pending_count = backlog.get_pending_calls().count()
    yield make_gauge("queued_letters", "Emails that are queued or being sent.", queued_count)
    yield make_gauge("mail_queue_age_seconds", "Age of the oldest queued email.", age_seconds)
    yield make_gauge(
        "dead_letters", "Emails that were refused, failed or have unknown status.", failed_count
    )
    yield make_gauge("waiting_approvals", "Tool calls awaiting approval.", pending_count)
