"""Tests deploy/monitoring with a real Prometheus and two real server processes."""

import json
import math
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from tests.support.clients import Client
from tests.support.installation import Installation
from tests.support.model import make_text_reply, make_tool_call_reply
from tests.support.prerequisites import ROOT, require_dependency, wait_until
from tests.support.smtp import MailServer, find_free_port
from tests.tools_app.mail.conftest import send_approved_email

pytestmark = pytest.mark.full

MONITORING_DIRECTORY = ROOT / "deploy" / "monitoring"
ALERT_RULES_PATH = MONITORING_DIRECTORY / "alerts.yml"
NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off; client_body_temp_path tmp; proxy_temp_path tmp;
    fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
    upstream site { server %s; server %s; }
    server { listen 127.0.0.1:%d; location / { proxy_pass http://site; } }
}
"""


def require_program(name):
    return require_dependency(shutil.which(name), f"{name} on PATH")


def run_promtool(*arguments):
    result = subprocess.run(
        [require_program("promtool"), *arguments], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


@contextmanager
def run_process(directory, name, *arguments):
    with (directory / f"{name}.log").open("w") as log:
        process = subprocess.Popen([require_program(name), *arguments], cwd=directory, stderr=log)
    try:
        yield
    finally:
        process.kill()
        process.wait()


class PrometheusClient(Client):
    def query_values(self, query):
        body = self.get("query", params={"query": query}).json()
        assert body["status"] == "success", (query, body)
        return [float(series["value"][1]) for series in body["data"]["result"]]

    def wait_for_values(self, query, *expected):
        wait_until(lambda: sorted(self.query_values(query)) == list(expected), 60)

    def get_alert_names(self):
        return {alert["labels"]["alertname"] for alert in self.get_json("alerts")["data"]["alerts"]}


@contextmanager
def run_prometheus(directory, key, targets):
    """Run Prometheus with the shipped configuration, changing only its targets and intervals."""
    shutil.copytree(MONITORING_DIRECTORY, directory)
    config = yaml.safe_load((directory / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["scrape_configs"][0]["static_configs"][0]["targets"] = targets
    (directory / "prometheus.yml").write_text(yaml.dump(config))
    (directory / "metrics.key").write_text(key)
    run_promtool("check", "config", directory / "prometheus.yml")
    address = f"127.0.0.1:{find_free_port()}"
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with run_process(directory, "prometheus", *options, f"--web.listen-address={address}"):
        wait_until(lambda: "Server is ready" in (directory / "prometheus.log").read_text(), 60)
        prometheus = PrometheusClient(f"http://{address}")
        prometheus.wait_for_values("count(count_over_time(agentplatform_turn_rounds_count[5m]))", 2)
        yield prometheus


class ServerPair:
    def __init__(self, first_server, second_server, mail):
        self.mail, self.key = mail, first_server.run("api_key", "admin").stdout
        self.targets = [
            server.base_url.removeprefix("http://") for server in (first_server, second_server)
        ]
        self.first_client, self.second_client = (
            Client(server.base_url, self.key.strip()) for server in (first_server, second_server)
        )


@pytest.fixture(scope="module")
def server_pair(tmp_path_factory, model_server):
    require_program("prometheus")
    first_directory = tmp_path_factory.mktemp("first")
    second_directory = tmp_path_factory.mktemp("second")
    with MailServer() as mail:
        environment = {"OPENAI_BASE_URL": model_server.url, "OPENAI_MODEL": "scripted"}
        environment |= {
            "EMAIL_URL": mail.url,
            "AGENTPLATFORM_DATA_DIR": str(first_directory / "data"),
        }
        with (
            Installation(first_directory, **environment).run_server() as first_server,
            Installation(second_directory, **environment).run_server("serve") as second_server,
        ):
            yield ServerPair(first_server, second_server, mail)


def load_dashboard_queries():
    panels = json.loads((MONITORING_DIRECTORY / "dashboard.json").read_text())["panels"]
    expressions = [target["expr"] for panel in panels for target in panel.get("targets", ())]
    return [re.sub(r"\$__(rate_interval|range)", "5m", query) for query in expressions]


def test_each_alert_fires_only_past_its_threshold():
    run_promtool("test", "rules", Path(__file__).with_name("alert_cases.yml"))


def test_failures_on_either_process_reach_alerts_and_dashboard(server_pair, model, tmp_path):
    with run_prometheus(
        tmp_path / "prometheus", server_pair.key, server_pair.targets
    ) as prometheus:
        assert prometheus.get_alert_names() == set()
        for selector in re.findall(
            r"(agentplatform_\w+(?:{.*?})?)[\[)]", ALERT_RULES_PATH.read_text()
        ):
            assert set(prometheus.query_values(selector)) == {0}, selector

        model.set_script(
            *[make_tool_call_reply("calculate", expression=f"{n} + 1") for n in range(6)],
            make_text_reply("Done."),
        )
        assert server_pair.first_client.send_message()["status"] == "done"
        server_pair.second_client.get_tool_result("calculate", expression="1 + 1")
        overflow_sql = "select sum(9223372036854775807) from customers"
        assert (
            server_pair.second_client.call_tool("run_sql", source="sales", sql=overflow_sql)[
                "status"
            ]
            == "failed"
        )
        server_pair.mail.rcpt_responses["b@example.com"] = "550 5.1.1 No such user"
        assert server_pair.first_client.wait_for_delivery(
            send_approved_email(server_pair.first_client)
        ) == {"sent": 2, "refused": 1}

        prometheus.wait_for_values(
            'agentplatform_tool_calls_total{tool="calculate",status="ok"} > 0', 1, 6
        )
        prometheus.wait_for_values("agentplatform_site_dead_letters", 1, 1)
        # Each alert is triggered by a single event, the first of its kind since the process
        # started.
        expected = {"ToolSuccessLow", "BounceRateHigh", "TurnTooDeep"}
        wait_until(lambda: prometheus.get_alert_names() == expected, 60)

        # A tool's duration series appears only at its first call.
        server_pair.first_client.get_tool_result("calculate", expression="2 + 2")
        for query in load_dashboard_queries():
            wait_until(lambda q=query: any(map(math.isfinite, prometheus.query_values(q))), 60)


def test_counters_stay_separate_behind_load_balancer(server_pair, tmp_path):
    for client, count in [(server_pair.first_client, 5), (server_pair.second_client, 2)]:
        for _ in range(count):
            client.get_tool_result("current_time")
    port = find_free_port()
    series = 'agentplatform_tool_calls_total{tool="current_time",status="ok"}'
    (tmp_path / "nginx.conf").write_text(NGINX_CONFIG % (*server_pair.targets, port))
    with (
        run_process(tmp_path, "nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"),
        run_prometheus(
            tmp_path / "prometheus", server_pair.key, [f"127.0.0.1:{port}"]
        ) as prometheus,
    ):
        prometheus.wait_for_values(f"count(count_over_time({series}[5m]) >= 3)", 2)
        assert sorted(prometheus.query_values(f"last_over_time({series}[5m])")) == [2, 5]
        assert prometheus.query_values(f"sum(increase({series}[5m]))") == [0]
