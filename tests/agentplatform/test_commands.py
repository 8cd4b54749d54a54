"""Each test runs management commands as subprocesses, in a new data directory."""

import re
import shutil
import stat
import subprocess
import sys
import zipfile

import pytest

from tests.support.clients import Client
from tests.support.installation import Installation
from tests.support.prerequisites import ROOT, require_dependency

FIRST_USER_FORM = {"username": "kim", "password1": "a long phrase", "password2": "a long phrase"}


@pytest.mark.full
def test_new_site_has_secure_defaults_and_a_single_use_setup_link(tmp_path):
    with Installation(tmp_path, is_migrated=False).run_server("serve") as site:
        data_directory, client = tmp_path / "data", Client(site.base_url)
        assert [
            stat.S_IMODE(p.stat().st_mode) for p in (data_directory, data_directory / "secret_key")
        ] == [
            0o700,
            0o600,
        ]
        assert "DEBUG" not in client.get("/nowhere").text
        assert client.get("/", headers={"Host": "elsewhere.example"}).status_code == 400
        assert "/accounts/login/" in client.get("/").url

        setup_path = re.search(r"/accounts/setup/\S+", site.log)[0]
        assert client.get(setup_path.replace(":", "x", 1)).status_code == 404
        client.get(setup_path)
        assert "Connect a model" in client.post(setup_path, data=FIRST_USER_FORM).text
        assert client.get_tool_result("calculate", expression="1+1") == "2"
        assert client.get(setup_path).status_code == 404


@pytest.mark.full
def test_commands_explain_invalid_arguments(tmp_path):
    with Installation(tmp_path).run_server("serve") as site:
        client, setup_path = Client(site.base_url), re.search(r"/accounts/setup/\S+", site.log)[0]
        client.get(setup_path)
        client.post(setup_path, data=FIRST_USER_FORM)
        port = site.base_url.rpartition(":")[2]
        assert "--port" in site.run("serve", "--port", port, expect_success=False).stderr
        for arguments, expected_error in [
            (("api_key", "nobody"), "no active user"),
            (("ask", "--user", "kim", "Hello"), "No model is connected"),
            (("add_source", "x", "sqlite:///missing.db"), "no database file"),
            (("add_source", "x", "oracle://host/db"), "no adapter"),
            (("add_source", "x", "sqlite:///a", "--allow-all", "Admins"), "Administrators"),
        ]:
            failure = site.run(*arguments, expect_success=False)
            assert expected_error in failure.stderr and "Traceback" not in failure.stderr
        assert not (tmp_path / "missing.db").exists()


@pytest.mark.full
def test_demo_loads_once_discovers_custom_tools_and_can_be_removed(tmp_path):
    site = Installation(tmp_path, PYTHONPATH=str(tmp_path))
    with site.run_server():
        initial_passwords = site.passwords
        assert len(set(initial_passwords.values())) == 5
        assert (
            site.create_api_client("sales_east").call_tool("query_records", table="payments")[
                "status"
            ]
            == "denied"
        )
        assert (
            site.create_api_client("finance").get_tool_result("query_records", table="payments")[
                "total"
            ]
            > 2000
        )

    guide = (ROOT / "docs" / "tools.md").read_text(encoding="utf-8")
    (tmp_path / "warehouse").mkdir()
    (tmp_path / "warehouse" / "tools.py").write_text(
        "\n".join(re.findall(r"```python\n(.*?)```", guide, re.S))
    )
    site.environment["AGENTPLATFORM_APPS"] = "warehouse"
    with site.run_server():
        assert site.passwords == initial_passwords
        admin = site.create_session_client("admin")
        assert "low_stock" in admin.get("/admin/tools_app/tool/").text
        assert admin.get_tool_result("low_stock", below=5)["rows"] == [["valve", 3]]
        assert (
            admin.approve_call(admin.call_tool("reorder", product="valve"))["result"]
            == "Ordered 47."
        )
        assert site.create_session_client("finance").call_tool("low_stock")["status"] == "denied"

    site.run("demo", "--remove")
    assert not (tmp_path / "data" / "example_sales.sqlite3").exists()
    with site.run_server("serve"):
        assert "Create the administrator" in site.log


@pytest.mark.full
def test_wheel_runs_outside_the_repository(tmp_path):
    uv = require_dependency(shutil.which("uv"), "uv on PATH")
    subprocess.run([uv, "build", "--wheel", "-q", "-o", tmp_path], cwd=ROOT, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path)
    script = "import agentplatform.cli as cli; print(cli.__file__); cli.main()"
    with Installation(tmp_path, [sys.executable, "-c", script]).run_server() as site:
        assert site.log.startswith(str(tmp_path))
        page = (
            site.create_session_client("admin").get("/", headers={"Accept-Language": "zh-CN"}).text
        )
        assert "新对话" in page
        for path in [*re.findall(r'"(/static/[^"]+)"', page), "/static/vendor/marked/marked.js"]:
            assert Client(site.base_url).get(path).status_code == 200
