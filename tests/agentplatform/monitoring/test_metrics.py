from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from agentplatform.core import metrics
from agentplatform.core.backoff import Backoff
from agentplatform.llm import retries
from agentplatform.llm.models import ModelProvider, Usage
from tests.support.clients import Client
from tests.support.model import (
    REFERENCE_SCRIPT,
    make_reply_sequence,
    make_text_reply,
    make_tool_call_reply,
)
from tests.support.prerequisites import wait_until
from tests.support.smtp import find_free_port
from tests.tools_app.mail.conftest import (
    request_thank_you_email,
    retry_queued_emails,
    send_approved_email,
)
from tools_app.database.models import DataSource
from tools_app.mail.models import EmailBatch, OutboxMessage


class MetricsReader:
    """Reads /metrics. Counters persist across tests, so compare them with `initial_samples`."""

    def __init__(self, client):
        self.client = client
        self.initial_samples = self.fetch_samples()

    def fetch_samples(self):
        # Parsing is slow, so skip django-prometheus's thousands of series.
        lines = self.client.get("/metrics").text.splitlines(keepends=True)
        families = text_string_to_metric_families(
            "".join(x for x in lines if "agentplatform_" in x)
        )
        return [sample for family in families for sample in family.samples]

    def get_value(self, name, samples=None, **labels):
        values = [
            sample.value
            for sample in samples or self.fetch_samples()
            if sample.name == f"agentplatform_{name}" and labels.items() <= sample.labels.items()
        ]
        assert values, f"no series {name} {labels}"
        return sum(values)

    def get_increase(self, name, **labels):
        return self.get_value(name, **labels) - self.get_value(name, self.initial_samples, **labels)

    def list_series(self):
        return {(sample.name, *sample.labels.values()) for sample in self.fetch_samples()}


@pytest.fixture
def metrics_reader(example, model):
    return MetricsReader(example.create_api_client("admin"))


def test_new_tool_source_and_model_series_start_at_zero(metrics_reader, add_tool):
    @add_tool(read_only=True)
    def never_called() -> str:
        """Wait to be used."""

    DataSource.objects.create(name="never_read", url="sqlite:////nowhere")
    ModelProvider.objects.create(model="never_asked")
    assert metrics_reader.get_value("tool_calls_total", tool="never_called", status="failed") == 0
    assert metrics_reader.get_value("slow_queries_total", source="never_read") == 0
    assert metrics_reader.get_value("model_failures_total", model="never_asked") == 0


def test_client_and_model_input_adds_no_series(metrics_reader, sales, model):
    def send_unknown_values(value):
        sales.request(value.upper(), "/healthz")
        sales.get(f"/{value}/")
        sales.get("/healthz", headers={"Content-Type": f"text/plain; charset={value}"})
        sales.call_tool(value)
        sales.call_tool("query_records", source=value, table=value)
        model.set_script(make_tool_call_reply(value), make_text_reply(value))
        sales.send_message(value)
        return metrics_reader.list_series()

    send_unknown_values("first")
    assert send_unknown_values("second") == send_unknown_values("third")


def test_turn_records_tokens_cost_latency_and_rounds_once(example, sales, model, monkeypatch):
    monkeypatch.setattr(retries, "BACKOFF", Backoff((0,)))
    ModelProvider.objects.create(
        model="priced", base_url=model.url, prompt_price=2, completion_price=8
    )
    reader = MetricsReader(example.create_api_client("admin"))
    model.set_script(
        make_reply_sequence({"status": 503}, REFERENCE_SCRIPT[0]),
        *REFERENCE_SCRIPT[1:],
        first_token_s=0.1,
    )
    turn = sales.send_message()
    assert reader.get_value("site_waiting_approvals") == 1
    sales.approve_call(turn["tool_calls"][-1])
    wait_until(lambda: reader.get_increase("turns_total", status="done"))

    usages = Usage.objects.all()
    assert reader.get_value("site_waiting_approvals") == 0
    assert reader.get_increase("model_tokens_total", direction="prompt") == sum(
        u.prompt_tokens for u in usages
    )
    assert reader.get_increase("model_cost_total") == pytest.approx(
        float(sum(u.cost for u in usages))
    )
    assert reader.get_increase("model_failures_total", model="priced") == 1
    assert reader.get_increase("first_token_seconds_count", model="priced") == 3
    assert reader.get_increase("first_token_seconds_bucket", le="0.025") == 0
    assert (reader.get_increase("turn_rounds_count"), reader.get_increase("turn_rounds_sum")) == (
        1,
        2,
    )


def test_query_slow_query_and_connection_metrics(metrics_reader, finance, monkeypatch, tmp_path):
    for threshold, expected_slow_count in [(600, 0), (0, 1)]:
        monkeypatch.setattr(metrics, "SLOW_QUERY_SECONDS", threshold)
        finance.get_tool_result("query_records", source="sales", table="customers", limit=1)
        assert (
            metrics_reader.get_increase("slow_queries_total", source="sales") == expected_slow_count
        )
    assert (
        metrics_reader.get_increase("query_seconds_count")
        == metrics_reader.get_increase("pool_wait_seconds_count")
        == 2
    )

    source = DataSource.objects.get()
    source.url = f"sqlite:///{tmp_path}/gone.sqlite3"
    source.save()
    assert (
        finance.call_tool("query_records", source="sales", table="customers")["status"] == "failed"
    )
    assert metrics_reader.get_increase("connection_failures_total", source="sales") == 1
    has_pool_metric = any(
        "own_pool_wait" in sample.name for sample in metrics_reader.initial_samples
    )
    assert has_pool_metric == (connection.vendor == "postgresql")


def test_mail_metrics_track_deferred_sent_and_failed_emails(
    metrics_reader, example, sales, smtp, settings
):
    request_thank_you_email(sales)  # Never approved, so it is not queued.
    settings.EMAIL_URL = f"smtp://127.0.0.1:{find_free_port()}"
    call = send_approved_email(sales)
    wait_until(lambda: OutboxMessage.objects.filter(attempts=1).count() == 3)
    EmailBatch.objects.update(released_at=timezone.now() - timedelta(hours=2))
    assert (
        metrics_reader.get_increase("letters_total", state="queued")
        >= metrics_reader.get_value("site_queued_letters")
        == 3
    )
    assert metrics_reader.get_value("site_mail_queue_age_seconds") >= 7200

    settings.EMAIL_URL, smtp.rcpt_responses["b@example.com"] = smtp.url, "550 No"
    retry_queued_emails(example)
    sales.wait_for_delivery(call)
    metrics_reader.client.post("bounces/", json={"address": "a@example.com"}).raise_for_status()
    assert [
        metrics_reader.get_increase("letters_total", state=s)
        for s in ("sent", "refused", "bounced")
    ] == [
        2,
        1,
        1,
    ]
    assert (
        metrics_reader.get_value("site_dead_letters"),
        metrics_reader.get_value("site_mail_queue_age_seconds"),
    ) == (1, 0)


def test_only_probe_paths_accept_unlisted_host(metrics_reader, example):
    host_header = {"Host": "process-2.internal:8000"}
    statuses = [
        metrics_reader.client.get(path, headers=host_header).status_code
        for path in ("/metrics", "/healthz")
    ]
    assert statuses == [200, 200]
    assert metrics_reader.client.get("/accounts/login/", headers=host_header).status_code == 400
    assert Client(example.base_url).get("/metrics", headers=host_header).status_code == 401
