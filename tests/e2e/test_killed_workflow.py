"""SIGKILL the server before each step of a workflow run."""

from contextlib import suppress

import pytest
import requests

from tests.agentplatform.workflows.conftest import save_workflow, wait_for_run_status
from tests.support.installation import Installation

# An app that kills the process once before each step. It shortens the lease, so that the next
# process reclaims the run at startup instead of after 20 seconds.
CRASHING_APP_SOURCE = '''
import os, signal
from datetime import timedelta
from pathlib import Path
from agentplatform.workflows import runner
from agentplatform.core import leases
from tools_app.kit import tool

execute, leases.LEASE_DURATION = runner.execute_tool, timedelta(seconds=2)

def kill_before_first_attempt(caller, name, arguments, call_id):
    if not (marker := Path(f"killed-{call_id}")).exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return execute(caller, name, arguments, call_id)

runner.execute_tool = kill_before_first_attempt

def note(text: str) -> str:
    """Write it down."""
    with open("notes", "a") as file:
        file.write(text)
    return text

tool(name="look", read_only=True)(note)
tool(name="act")(note)
'''


@pytest.mark.full
def test_each_step_executes_exactly_once(tmp_path):
    (tmp_path / "crash_app").mkdir()
    (tmp_path / "crash_app" / "__init__.py").touch()
    (tmp_path / "crash_app" / "tools.py").write_text(CRASHING_APP_SOURCE)
    site = Installation(tmp_path, AGENTPLATFORM_APPS="crash_app", PYTHONPATH=str(tmp_path))
    steps = [("look", "a"), ("act", "b"), ("look", "c")]
    with site.run_server():
        admin = site.create_api_client("admin")
        name = save_workflow(
            admin, *({"tool": tool, "arguments": f"text = {text}"} for tool, text in steps)
        ).json()["name"]
        with suppress(requests.RequestException):
            admin.post(f"workflows/{name}/run/")
        assert site.process.wait(60) == -9
    assert site.run("serve", "--port=0", expect_success=False).returncode == -9
    with site.run_server():
        admin.base_url = site.base_url
        run_id = admin.get_json("runs/")["results"][0]["id"]
        waiting_call = wait_for_run_status(admin, run_id)["calls"]["step2"]
        with suppress(requests.RequestException):
            admin.approve_call(waiting_call)
        assert site.process.wait(60) == -9
    with site.run_server():
        admin.base_url = site.base_url
        wait_for_run_status(admin, run_id, "done")
    assert (tmp_path / "notes").read_text() == "abc"
