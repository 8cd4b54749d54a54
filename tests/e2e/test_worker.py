"""Web and worker processes run apart, and a draining process starts no background work."""

import os
import re
import subprocess
import time
from contextlib import contextmanager

import pytest

from tests.agentplatform.workflows.conftest import wait_for_run_status
from tests.agentplatform.workflows.test_schedules import MONTHLY_SCHEDULE
from tests.support.clients import Client
from tests.support.databases import SourceDatabase, create_temporary_database
from tests.support.installation import Installation
from tests.support.model import make_text_reply
from tests.support.prerequisites import require_dependency, wait_until
from tests.support.smtp import MailServer, find_free_port

pytestmark = pytest.mark.full


@contextmanager
def run_worker(site):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    metrics_port = find_free_port()
    command = [*site.program, "worker", f"--metrics-port={metrics_port}"]
    with subprocess.Popen(command, env=site.environment, **options) as process:
        try:
            first_line = process.stdout.readline()
            assert first_line == "The worker is running.\n", first_line + process.stdout.read()
            yield Client(f"http://127.0.0.1:{metrics_port}")
        finally:
            process.terminate()
        assert (process.communicate(timeout=90)[0], process.returncode) == ("", 0)


def test_worker_names_the_settings_that_it_lacks(tmp_path):
    error = Installation(tmp_path).run("worker", expect_success=False).stderr
    assert "needs DATABASE_URL, REDIS_URL, AGENTPLATFORM_URL" in error


def test_web_process_leaves_runs_and_emails_to_the_worker(tmp_path):
    redis_url = require_dependency(os.environ.get("TEST_REDIS_URL"), "a server in TEST_REDIS_URL")
    with create_temporary_database("postgres", tmp_path) as database, MailServer() as smtp:
        site = Installation(
            tmp_path, DATABASE_URL=database.url, REDIS_URL=redis_url, EMAIL_URL=smtp.url
        )
        with site.run_server():
            sales = site.create_api_client("sales_east")
        site.environment["AGENTPLATFORM_URL"] = site.base_url
        with site.run_server("serve", site.base_url.rpartition(":")[2], "--no-worker"):
            run_id = sales.send_json("workflows/thank_top_customers/run/", {})["id"]
            time.sleep(3)  # Three polls of the queue.
            assert sales.get_json(f"runs/{run_id}/")["calls"] == {}
            with run_worker(site):
                calls = wait_for_run_status(sales, run_id)["calls"].values()
                (call,) = (call for call in calls if call["tool"] == "send_email")
            sales.approve_call(call)
            time.sleep(3)
            assert smtp.received == []
            with run_worker(site) as worker:
                assert sales.wait_for_delivery(call) == {"sent": 3}
                wait_until(
                    lambda: re.search(r'letters_total\{.*"sent".*} 3', worker.get("/metrics").text)
                )
                wait_for_run_status(sales, run_id, "done")
        assert len(smtp.received) == 3 and "Traceback" not in site.log


def test_draining_server_starts_no_schedule(tmp_path, model):
    site = Installation(tmp_path, OPENAI_BASE_URL=model.url, OPENAI_MODEL="scripted")
    # The turn keeps the server draining for longer than the interval of run_due_schedules.
    model.set_script(make_text_reply("Done."), first_token_s=15)
    database = SourceDatabase("sqlite", f"sqlite:///{tmp_path}/data/platform.sqlite3")
    with site.run_server(), database:
        sales = site.create_api_client("sales_east")
        sales.send_json("schedules/", MONTHLY_SCHEDULE)
        with sales.open_socket() as socket:
            socket.send("ask", message="Go on.")
            wait_until(lambda: model.stats.requests)
            site.process.terminate()
            wait_until(lambda: sales.get("/healthz").status_code == 503)
            database.run("UPDATE workflows_schedule SET next_at = '2020-01-01 00:00:00'")
            assert socket.receive_until_paused()[-1]["status"] == "done"
        assert site.process.wait(60) == 0
        assert not database.run("SELECT id FROM workflows_run")
    with site.run_server("serve"):
        sales.base_url = site.base_url
        assert wait_until(lambda: sales.get_json("runs/")["results"])
