"""Measure the overhead of monitoring: `uv run pytest -s tests/benchmarks/monitoring.py`."""

import asyncio
import time
import timeit
from datetime import timedelta
from decimal import Decimal
from uuid import uuid4

import pytest
from django.contrib.auth.models import User
from django.db import connection, transaction
from django.http import HttpResponse
from django.test.utils import CaptureQueriesContext
from django.urls import resolve
from django.utils import timezone
from django_prometheus.middleware import PrometheusAfterMiddleware, PrometheusBeforeMiddleware

from agentplatform.core import metrics
from agentplatform.llm.models import Usage
from agentplatform.monitoring.middleware import RequestMetricsMiddleware
from agentplatform.monitoring.request_ids import wrap_with_request_id
from tools_app.models import Tool, ToolCall

ROW_COUNT = 1_000_000


def report_cpu(name, function, batch_size=1):
    best = min(timeit.repeat(function, timer=time.thread_time, number=5000 // batch_size, repeat=7))
    print(f"\n{name}: {best / 5000 * 1e6:.1f} µs", end="")


def test_request_path_overhead(rf):
    request, response = rf.post("/api/v1/chat/"), HttpResponse("{}")
    request.resolver_match = resolve(request.path)

    def wrap_view(middleware_class):
        def handle_request(request):
            vars(request).pop("headers", None)
            middleware.process_view(request, None)
            return response

        middleware = middleware_class(handle_request)
        return middleware

    def record_turn_metrics():  # Three model calls and two tool calls that query a database.
        for _ in range(3):
            metrics.FIRST_TOKEN_SECONDS.labels("model").observe(0.4)
            metrics.record_usage("model", 900, 50, Decimal("0.001"))
        for _ in range(2):
            with metrics.measure_connection_wait("source"), metrics.measure_query("source"):
                metrics.TOOL_SECONDS.labels("tool").observe(0.01)
                metrics.TOOL_CALLS.labels("tool", "ok").inc()
        metrics.TURNS.labels("done").inc()
        metrics.TURN_ROUNDS.observe(2)

    async def discard_message(message):
        pass

    async def send_request_batch():
        app = wrap_with_request_id(
            lambda scope, receive, send: send({"type": "http.response.start", "status": 200})
        )
        for _ in range(100):
            await app({"headers": [(b"host", b"localhost")]}, None, discard_message)

    library_middleware = PrometheusBeforeMiddleware(wrap_view(PrometheusAfterMiddleware))
    project_middleware = wrap_view(RequestMetricsMiddleware)
    report_cpu("django-prometheus's two middlewares", lambda: library_middleware(request))
    report_cpu("RequestMetrics", lambda: project_middleware(request))
    report_cpu("A turn's metrics", record_turn_metrics)
    with asyncio.Runner() as runner:
        report_cpu("The request id", lambda: runner.run(send_request_batch()), batch_size=100)


def insert_copies(template, get_overrides):
    """Insert ROW_COUNT copies of `template` with raw SQL.

    `get_overrides(n)` returns the field values that differ in copy n.
    """
    fields = [field for field in template._meta.fields if not field.auto_created]
    base_values = {
        f.name: f.get_db_prep_save(getattr(template, f.attname), connection) for f in fields
    }
    columns = ", ".join(f'"{field.column}"' for field in fields)
    placeholders = ", ".join(["%s"] * len(fields))
    statement = f"INSERT INTO {template._meta.db_table} ({columns}) VALUES ({placeholders})"
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.executemany(
            statement, ([*(base_values | get_overrides(n)).values()] for n in range(ROW_COUNT))
        )


@pytest.mark.parametrize("days", [100, 1])
def test_dashboard_with_a_million_calls(example, client, days):
    admin, tools = User.objects.get(username="admin"), [t.name for t in Tool.objects.all()]
    timestamps = [timezone.now() - timedelta(days=n) for n in reversed(range(days))]
    db_timestamps = list(map(connection.ops.adapt_datetimefield_value, timestamps))
    insert_copies(
        ToolCall(user=admin, status="ok"),
        lambda n: (
            {"id": uuid4().hex, "created_at": db_timestamps[n * days // ROW_COUNT]}
            | {"tool": tools[n % len(tools)], "error_code": "timeout" * (n % 97 == 0)}
        ),
    )
    usage = Usage(model="m", prompt_tokens=900, completion_tokens=50, is_estimate=False, cost=1)
    insert_copies(usage, lambda n: {"at": db_timestamps[n * days // ROW_COUNT]})
    if connection.vendor == "postgresql":
        connection.cursor().execute("VACUUM ANALYZE")
    client.force_login(admin)
    for path in ("/admin/", "/metrics"):
        best = min(timeit.repeat(lambda p=path: client.get(p), number=1, repeat=5))
        with CaptureQueriesContext(connection) as queries:
            assert client.get(path).status_code == 200
        print(
            f"\n{path}, {ROW_COUNT // days:,} today: {best * 1000:.0f} ms, {len(queries)} queries"
        )
