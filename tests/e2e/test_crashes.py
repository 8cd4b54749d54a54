"""SIGKILL the server at random points of a mail merge.

For the full-size run, set TEST_KILLS=20 and TEST_LETTERS=10000.
"""

import os
import random
import time
from collections import Counter
from contextlib import ExitStack

import pytest
from django.db import connection

from tests.e2e.mail_merge_setup import create_recipients, prepare_merge
from tests.support.databases import create_temporary_database
from tests.support.installation import Installation
from tests.support.prerequisites import wait_until
from tests.support.smtp import MailServer, find_free_port

pytestmark = pytest.mark.full

KILL_COUNT = int(os.environ.get("TEST_KILLS", 4))
EMAIL_COUNT = int(os.environ.get("TEST_LETTERS", 1500))


def test_no_email_is_lost_or_duplicated_after_sigkill(tmp_path):
    rng, port = random.Random(4), find_free_port()
    with ExitStack() as stack:
        smtp = stack.enter_context(MailServer(store_content=False))
        site = Installation(tmp_path, EMAIL_URL=smtp.url)
        if connection.vendor == "postgresql":
            site.environment["DATABASE_URL"] = stack.enter_context(
                create_temporary_database("postgres", tmp_path)
            ).url
        with site.run_server(port=port):
            rejected_addresses = create_recipients(site, smtp, EMAIL_COUNT)
            finance, manager = site.create_api_client("finance"), site.create_api_client("manager")
            call = prepare_merge(finance)
            site.process.kill()

        for kill_index, kill_threshold in enumerate(
            sorted(rng.sample(range(EMAIL_COUNT * 8 // 10), KILL_COUNT))
        ):
            with site.run_server("serve", port):
                if kill_index == 0:
                    manager.approve_call(call)  # The waiting call has also survived a SIGKILL.
                target_count = max(kill_threshold, len(smtp.received) + 1)
                wait_until(
                    lambda target_count=target_count: len(smtp.received) >= target_count, 120
                )
                time.sleep(rng.random() / 100)
                site.process.kill()
        assert len(smtp.received) < EMAIL_COUNT - len(rejected_addresses), (
            "the merge ended before the last kill"
        )

        with site.run_server("serve", port):
            progress = finance.wait_for_delivery(call, timeout_seconds=240)
            script = "for l in OutboxMessage.objects.all(): print(l.state, l.address)"
            lines = site.run("shell", "-v0", "-c", script).stdout.splitlines()

    states = {email_address: state for state, email_address in map(str.split, lines)}
    received = Counter(smtp.recipients)
    print(progress, "received:", len(received))
    assert len(states) == EMAIL_COUNT and set(received.values()) == {1}
    for email_address, state in states.items():
        if state != "unknown":
            assert (state, received[email_address]) == (
                ("refused", 0) if email_address in rejected_addresses else ("sent", 1)
            )
    assert progress.get("unknown", 0) <= KILL_COUNT
