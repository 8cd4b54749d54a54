"""Prometheus metrics of the current process.

Label values come from code or from records configured in the admin, never from user input or model
output.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import cache, partial
from typing import Any

import prometheus_client

SLOW_QUERY_SECONDS = 1
UNKNOWN_TOOL = "unknown"

prometheus_client.disable_created_metrics()  # The `_created` series would double the series count.


# `labels()` costs more than an increment, and is safe to cache because no series is removed.
class Counter(prometheus_client.Counter):
    labels: Any = cache(prometheus_client.Counter.labels)


class Histogram(prometheus_client.Histogram):
    labels: Any = cache(prometheus_client.Histogram.labels)


make_counter = partial(Counter, namespace="agentplatform")
make_histogram = partial(
    Histogram,
    namespace="agentplatform",
    buckets=(0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180),
)

TOOL_CALLS = make_counter("tool_calls", "Tool calls by outcome.", ["tool", "status"])
TOOL_SECONDS = make_histogram("tool_seconds", "Time spent running a tool.", ["tool"])

QUERY_SECONDS = make_histogram("query_seconds", "Time spent reading from a source.", ["source"])
SLOW_QUERIES = make_counter("slow_queries", "Reads that took more than a second.", ["source"])
POOL_WAIT_SECONDS = make_histogram("pool_wait_seconds", "Time to get a connection.", ["source"])
CONNECTION_FAILURES = make_counter("connection_failures", "Connections not obtained.", ["source"])

EMAIL_DELIVERY_ATTEMPTS = make_counter(
    "letters", "Delivery attempts by outcome; queued means deferred.", ["state"]
)

MODEL_TOKENS = make_counter("model_tokens", "Tokens used.", ["model", "direction"])
MODEL_COST = make_counter("model_cost", "Cost, at the prices set in the admin.", ["model"])
MODEL_FAILURES = make_counter("model_failures", "Requests that failed, even if retried.", ["model"])
FIRST_TOKEN_SECONDS = make_histogram(
    "first_token_seconds", "Time to a reply's first chunk.", ["model"]
)
TURNS = make_counter("turns", "Turns by how they ended or paused.", ["status"])
TURN_ROUNDS = make_histogram(
    "turn_rounds", "Rounds of tool calls in a turn.", buckets=(0, 1, 2, 3, 4, 5, 8, 15, 50)
)


def record_usage(model: str, prompt_tokens: int, completion_tokens: int, cost: Decimal) -> None:
    MODEL_TOKENS.labels(model, "prompt").inc(prompt_tokens)
    MODEL_TOKENS.labels(model, "completion").inc(completion_tokens)
    MODEL_COST.labels(model).inc(float(cost))


@contextmanager
def measure_connection_wait(source: str) -> Iterator[None]:
    with (
        POOL_WAIT_SECONDS.labels(source).time(),
        CONNECTION_FAILURES.labels(source).count_exceptions(),
    ):
        yield


@contextmanager
def measure_query(source: str) -> Iterator[None]:
    start_time = time.perf_counter()
    try:
        yield
    finally:
        elapsed_seconds = time.perf_counter() - start_time
        QUERY_SECONDS.labels(source).observe(elapsed_seconds)
        if elapsed_seconds > SLOW_QUERY_SECONDS:
            SLOW_QUERIES.labels(source).inc()
