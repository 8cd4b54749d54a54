"""Tools run without the site's own server: under Django's test client, and in a shell."""

import pytest
from django.contrib.auth.models import User

from tests.support.installation import Installation
from tools_app.models import ToolCall

SHELL_SCRIPT = """
from agentplatform.core.event_loop import start_task_threadsafe
from agentplatform.demo.loader import load_demo
from agentplatform.hosting.bootstrap import Actor, prepare_site
from tools_app.access.principal import Principal
from tools_app.execution import approvals, executor
from tools_app.kit import Caller

prepare_site()
load_demo(Actor.for_system())
user = User.objects.get(username="sales_east")
arguments = {"template": "thank_you", "to": ["kim@example.com"], "data": {"name": "Kim"}}
coroutine = executor.execute_tool(Caller(user, "command"), "send_email", arguments)
call = start_task_threadsafe(coroutine).result()
principal = Principal(user, scope=None)
print(call.status, approvals.approve_tool_call(call.pk, principal, "command").result().status)
"""


def test_tool_call_works_under_the_django_test_client(example, client):
    client.force_login(User.objects.get(username="sales_east"))
    response = client.post(
        "/api/v1/tools/calculate/call/", {"expression": "6 * 7"}, content_type="application/json"
    )
    assert response.status_code == 200
    assert response.json()["result"] == ToolCall.objects.get(status="ok").value
    assert "42" in str(response.json()["result"])


@pytest.mark.full
def test_call_can_be_approved_in_a_shell(tmp_path):
    output = Installation(tmp_path).run("shell", "-v0", "-c", SHELL_SCRIPT).stdout
    assert output.split() == ["waiting_approval", "ok"]
