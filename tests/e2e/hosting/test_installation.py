"""Install as documented, outside the repository and without development dependencies."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.e2e.reference_scenario import assert_thank_you_emails_sent, get_top_customers
from tests.support.clients import extract_tool_calls
from tests.support.installation import Installation
from tests.support.model import REFERENCE_PROMPT, REFERENCE_SCRIPT
from tests.support.prerequisites import ROOT
from tests.support.servers import find_executable

pytestmark = pytest.mark.full


def run_program(name, *arguments, cwd=ROOT, **environment):
    process = subprocess.run(
        [find_executable(name), *arguments],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def build_wheel(directory):
    run_program("uv", "build", "--out-dir", directory)  # Builds the wheel from the sdist.
    return next(directory.glob("*.whl"))


def create_git_url(directory):
    """Commit the working tree, with uncommitted changes, to a new repository; return its URL."""
    run_program("git", "init", directory)
    git_options = [
        f"--git-dir={directory}/.git",
        "-c",
        "user.name=Test",
        "-c",
        "user.email=t@example.com",
    ]
    run_program("git", *git_options, f"--work-tree={ROOT}", "add", "--all")
    run_program(
        "git",
        *git_options,
        "commit",
        "--no-gpg-sign",
        "--no-verify",
        "--message=Copy",
        cwd=directory,
    )
    return f"git+{directory.as_uri()}"


@pytest.mark.parametrize("create_source", [build_wheel, create_git_url])
def test_installed_demo_runs_the_reference_scenario(create_source, tmp_path, model, smtp):
    constraints = tmp_path / "versions.txt"
    constraints.write_text(
        run_program("uv", "export", "--frozen", "--no-emit-project", "--no-hashes")
    )
    uv_environment = {
        "UV_TOOL_DIR": str(tmp_path / "tools"),
        "UV_TOOL_BIN_DIR": str(tmp_path / "bin"),
    }
    options = ["--python", sys.executable, "--constraints", constraints]
    run_program(
        "uv",
        "tool",
        "install",
        *options,
        create_source(tmp_path / "source"),
        cwd=tmp_path,
        **uv_environment,
    )

    site = Installation(
        tmp_path / "home",
        [tmp_path / "bin/agentplatform"],
        is_migrated=False,
        OPENAI_BASE_URL=model.url,
        OPENAI_MODEL="scripted",
        EMAIL_URL=smtp.url,
        HOME=str(tmp_path / "home"),
    )
    del site.environment["AGENTPLATFORM_DATA_DIR"]
    model.set_script(*REFERENCE_SCRIPT)
    with site.run_server():
        client = site.create_session_client("sales_east")
        assets = re.findall(r'"(/static/[^"]+)"', client.get("/").text)
        assert {client.get(path).status_code for path in assets} == {200}
        with client.open_socket() as socket:
            client.wait_for_delivery(
                client.approve_call(extract_tool_calls(socket.send_message(REFERENCE_PROMPT))[-1])
            )
    assert_thank_you_emails_sent(
        smtp, get_top_customers(site.directory / ".agentplatform/example_sales.sqlite3")[:3]
    )
    assert site.process.returncode == 0 and "Traceback" not in site.log


def test_compose_file_is_valid_and_matches_nginx_config(tmp_path):
    directory = tmp_path / "deploy"
    shutil.copytree(ROOT / "deploy", directory, ignore=shutil.ignore_patterns(".env", "tls"))
    shutil.copy(directory / "env.example", directory / ".env")
    command = ("docker-compose", "config", "--format=json")
    with pytest.raises(AssertionError, match="required variable"):
        run_program(*command, cwd=directory)

    secrets = {"AGENTPLATFORM_SECRET_KEY": "key", "POSTGRES_PASSWORD": "password"}
    services = json.loads(run_program(*command, cwd=directory, **secrets))["services"]
    one, two, nginx = (
        services[name]["networks"]["default"]["ipv4_address"] for name in ("one", "two", "nginx")
    )
    assert (
        re.findall(r"server (\S+):8000", (directory / "nginx.conf").read_text()) == [one, two] * 2
    )
    assert services["one"]["environment"]["AGENTPLATFORM_PROXIES"] == nginx
