"""Back up a site during a mail merge, keep using it, then restore the backup to a new site."""

import stat
from collections import Counter

import pytest

from tests.agentplatform.workflows.conftest import wait_for_run_status
from tests.support.installation import Installation
from tests.support.model import FINAL_ANSWER, REFERENCE_SCRIPT
from tests.support.prerequisites import wait_until
from tests.support.servers import find_executable

pytestmark = pytest.mark.full

RECIPIENTS = [f"p{number}@example.com" for number in range(5)]
EMAIL_ARGUMENTS = {"template": "thank_you", "data": {"name": "Kim"}}


@pytest.fixture(params=["embedded", "postgresql and s3"])
def create_site(request, tmp_path, model, smtp):
    common_environment = {
        "EMAIL_URL": smtp.url,
        "OPENAI_BASE_URL": model.url,
        "OPENAI_MODEL": "scripted",
    }
    create_storage_environment = dict
    if request.param != "embedded":
        find_executable("pg_dump")
        create_storage_environment = request.getfixturevalue("create_shared_environment")
    return lambda name: Installation(
        tmp_path / name, is_migrated=False, **common_environment, **create_storage_environment()
    )


def test_restored_site_is_complete_and_sends_no_duplicate_email(create_site, tmp_path, model, smtp):
    original_site = create_site("old")
    restored_site = create_site("new")
    backup = tmp_path / "site.zip"
    model.set_script(*REFERENCE_SCRIPT)
    smtp.rcpt_responses = dict.fromkeys(RECIPIENTS[2:], "451 Try later")
    with original_site.run_server():
        sales = original_site.create_api_client("sales_east")
        session_client = original_site.create_session_client("finance")
        upload = sales.post("files/", files={"file": ("terms.txt", "Net 30 days.")}).json()
        turn = sales.send_message()
        run = wait_for_run_status(
            sales, sales.send_json("workflows/thank_top_customers/run/")["id"]
        )
        merge_call = sales.approve_call(
            sales.call_tool("send_email", to=RECIPIENTS, **EMAIL_ARGUMENTS)
        )
        wait_until(lambda: len(smtp.received) == 2, 60)
        original_site.run("backup", backup)

        smtp.rcpt_responses = {}
        sales.wait_for_delivery(sales.approve_call(turn["tool_calls"][-1]))
        assert sales.wait_for_turn_end(turn["conversation"])["answer"] == FINAL_ANSWER
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert "already exists" in original_site.run("backup", backup, expect_success=False).stderr
    assert (
        "already has a database"
        in original_site.run("restore", backup, expect_success=False).stderr
    )
    (original_site.directory / "data/example_sales.sqlite3").unlink()
    sent_counts = Counter(smtp.recipients)

    corrupt_backup = tmp_path / "damaged.zip"
    content = bytearray(backup.read_bytes())
    content[len(content) // 2] ^= 0xFF
    corrupt_backup.write_bytes(content)
    assert "is damaged" in restored_site.run("restore", corrupt_backup, expect_success=False).stderr

    assert (
        "emails 3, calls 2, workflow runs 1, turns 1" in restored_site.run("restore", backup).stdout
    )
    with restored_site.run_server():
        # The passwords are stored encrypted, so this shows that the secret key was restored.
        assert restored_site.passwords == original_site.passwords
        sales.base_url = session_client.base_url = restored_site.base_url
        assert session_client.get("approvals/").status_code == 401
        assert "Net 30 days." in str(sales.get_tool_result("read_file", file=upload["id"]))
        assert sales.wait_for_delivery(merge_call) == {"sent": 2, "unknown": 3}
        assert sales.get_json("approvals/")["results"] == []
        assert sales.get_last_turn(turn["conversation"])["status"] == "interrupted"
        assert sales.get_json(f"runs/{run['id']}/")["status"] == "stopped"
        assert Counter(smtp.recipients) == sent_counts

        new_call = sales.approve_call(sales.send_message()["tool_calls"][-1])
        assert sales.wait_for_delivery(new_call) == {"sent": 3}
        assert Counter(smtp.recipients).total() == sent_counts.total() + 3
    assert "Traceback" not in restored_site.log
