"""Run the code examples in the docs verbatim.

Those in docs/getting-started.md are run by browser/test_new_site.py.
"""

import json
import re
import shlex
import shutil
import subprocess
import time

import jwt
import pytest
from django.contrib.auth.models import Group, User
from django.core.management import get_commands

from agentplatform.workflows import step_arguments
from tests.agentplatform.accounts.test_import import (
    confirm_import,
    get_user_summary,
    preview_import,
)
from tests.agentplatform.test_external_users import SECRET, build_issuer_form
from tests.support.clients import Client
from tests.support.installation import Installation
from tests.support.model import (
    REFERENCE_PROMPT,
    REFERENCE_SCRIPT,
    make_text_reply,
    make_tool_call_reply,
)
from tests.support.prerequisites import ROOT, require_dependency
from tools_app.database import filter_syntax
from tools_app.documents.spreadsheets import write_xlsx

GRANT_ALL_SCRIPT = """
from tools_app.access.grants import grant_permissions
from audit_app.recording import Actor
grant_permissions(Group.objects.get(name="Sales"), Tool.objects.all(), Actor.for_system())
"""


def get_code_blocks(page, language):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.M | re.S)
    matching_blocks = [text for block_language, text in blocks if block_language == language]
    assert matching_blocks, f"{page} has no {language} example"
    return matching_blocks


@pytest.fixture
def installation(tmp_path, model):
    model_settings = {"OPENAI_BASE_URL": model.url, "OPENAI_MODEL": "scripted"}
    return Installation(tmp_path, PYTHONPATH=".", **model_settings)


def run_shell_script(site, script, **variables):
    """Run script in bash, substituting site's command and base_url for the documented ones."""
    require_dependency(shutil.which("bash") and shutil.which("curl"), "bash and curl")
    script = re.sub(
        r"^(uv run manage.py|agentplatform)", shlex.join(site.program), script, flags=re.M
    )
    script = re.sub(r"(http://)?(localhost|127.0.0.1):8000", site.base_url, script)
    command, environment = ["bash", "-ec", script], site.environment | variables
    return subprocess.check_output(command, env=environment, cwd=site.directory, text=True)


@pytest.mark.full
def test_readme_prompt_and_shell_examples(installation, model):
    quoted_lines = re.findall(r"^> (.*)", (ROOT / "README.md").read_text("utf-8"), re.M)
    assert " ".join(quoted_lines) == REFERENCE_PROMPT
    with (installation.directory / "customers.xlsx").open("wb") as file:
        write_xlsx(file, ["name"], [["Kim"]])
    shutil.copy(
        ROOT / "agentplatform/demo/seed/assets/product-manual.pdf",
        installation.directory / "manual.pdf",
    )

    with installation.run_server() as site:
        key = site.run("api_key", "admin").stdout.strip()

        def run_shell_example(page):
            return run_shell_script(site, get_code_blocks(f"docs/{page}.md", "sh")[0], KEY=key)

        model.set_script(*REFERENCE_SCRIPT)
        assert (
            site.create_api_client("sales_east").send_message(REFERENCE_PROMPT)["status"]
            == "waiting_approval"
        )
        model.set_script(
            make_tool_call_reply("query_records", table="orders", limit=10),
            make_text_reply("These ten."),
        )
        assert json.loads(run_shell_example("api"))["answer"] == "These ten."
        assert json.loads(run_shell_example("files"))["name"] == "customers.xlsx"
        assert "detail" not in json.loads(run_shell_example("mail"))
        assert run_shell_example("mcp").startswith("mcp_")
        assert re.search(r"^\d+:\w+$", run_shell_example("audit"), re.M)

        site.run(
            "shell", "-c", "User.objects.create_user('mei.chen').groups.set(Group.objects.all())"
        )
        listed_tools = Client(site.base_url, run_shell_example("sign-in").strip()).get_json(
            "tools/"
        )["results"]
        assert [tool["name"] for tool in listed_tools] == ["export_result", "query_records"]


@pytest.mark.full
def test_custom_tool_examples(installation):
    (installation.directory / "warehouse").mkdir()
    source = "\n".join(get_code_blocks("docs/tools.md", "python"))
    (installation.directory / "warehouse/tools.py").write_text(source)
    installation.environment["AGENTPLATFORM_APPS"] = "warehouse"
    with installation.run_server() as site:
        sales = site.create_api_client("sales_east")
        assert sales.call_tool("low_stock")["status"] == "denied"
        site.run("shell", "-c", GRANT_ALL_SCRIPT)
        assert sales.get_tool_result("low_stock")["rows"] == [["valve", 3]]
        order = sales.call_tool("reorder", product="valve")
        assert order["card"]["title"] == "Order 47 of valve"
        assert sales.approve_call(order)["result"] == "Ordered 47."
        assert sales.get_tool_result("low_stock")["rows"] == []


def test_query_filter_and_workflow_step_examples(sales):
    (arguments,) = map(json.loads, get_code_blocks("docs/data.md", "json"))
    assert len(sales.get_tool_result("aggregate_records", **arguments)["columns"]) == 3
    filters = get_code_blocks("docs/data.md", "sql")[0].splitlines()
    assert [filter_syntax.get_attribute_names(row_filter) for row_filter in filters] == [
        {"region"},
        {"regions"},
        {"username"},
        set(),
    ]
    step = step_arguments.parse_arguments(
        get_code_blocks("docs/workflows.md", "")[0].replace("$sales_over", "500000")
    )
    assert sales.get_tool_result("query_records", **step)["rows"]

    query, mail = json.loads(get_code_blocks("docs/evaluations.md", "json")[0])
    mail["arguments"]["result"] = sales.get_tool_result(query["tool"], **query["arguments"])["id"]
    assert sales.call_tool(mail["tool"], **mail["arguments"])["status"] == "waiting_approval"


def test_user_import_csv_example(admin):
    Group.objects.get_or_create(name="Approvers")
    confirm_import(admin, preview_import(admin, get_code_blocks("docs/sign-in.md", "csv")[0]))
    assert get_user_summary("mei.chen")[:3] == ["mei@example.com", "Approvers", "Sales"]
    assert User.objects.get(username="mei.chen").attributes.count() == 2


def test_external_user_token_example(admin):
    claims = get_code_blocks("docs/outside-users.md", "")[0]
    form = build_issuer_form(new_secret=SECRET, iss="https://shop.example.com", claims=claims)
    admin.post("/admin/accounts/issuer/add/", data=form)
    namespace = {"jwt": jwt, "time": time, "secret": SECRET}
    exec(get_code_blocks("docs/outside-users.md", "python")[0], namespace)
    assert Client(admin.base_url, namespace["token"]).get_json("conversations/")["results"] == []
    assert User.objects.get(externaluser__subject="42").attributes.get().value == "42"


def test_every_command_is_documented():
    project_commands = {
        name for name, app in get_commands().items() if app.startswith("agentplatform")
    }
    table = (ROOT / "docs/administration.md").read_text("utf-8").partition("## Roles")[0]
    assert project_commands - set(re.findall(r"`(\w+)", table)) == set()
