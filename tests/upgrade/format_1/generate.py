"""Generate the format 1 fixtures. This script runs on commit dde373d, and uses that commit's names.

In a checkout of dde373d, with Python 3.14:

    uv sync --no-install-package onnxruntime
    PYTHONPATH=. .venv/bin/python generate.py OUTPUT.tar.zst [EMPTY_POSTGRESQL_DATABASE_URL]

The archive holds `data/` (the data directory), `backup.zip`, `expected.json` and, for PostgreSQL,
`database.sql`. The committed archives are released data: do not regenerate them.
"""

import json
import os
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import django

OUTPUT_PATH = Path(sys.argv[1]).resolve()
DATABASE_URL = sys.argv[2] if len(sys.argv) > 2 else ""
SITE_DIRECTORY = Path(tempfile.mkdtemp())
os.chdir(SITE_DIRECTORY)
os.environ["AGENTPLATFORM_DATA_DIR"] = str(SITE_DIRECTORY / "data")
os.environ["DATABASE_URL"] = DATABASE_URL
os.environ["DJANGO_SETTINGS_MODULE"] = "agentplatform.settings"
django.setup()

from audit_app.trail import Actor
from django.contrib.auth.models import Group, Permission, User
from django.contrib.sessions.models import Session
from django.db import connection
from tests.support.needs import eventually
from tools_app.grants import grant
from tools_app.http.drafts import add_operation
from tools_app.notices.models import Channel, Notice

from agentplatform.accounts.models import GroupRole, Identity, Issuer, Outsider, SignInProvider
from agentplatform.chat.models import Assistant
from agentplatform.evaluation.models import Report
from agentplatform.llm.models import Provider
from agentplatform.workflows import lines
from agentplatform.workflows.models import Schedule
from audit_app.actions import Action
from audit_app.models import Entry
from audit_app.review import remark
from templates_app.models import MailTemplate
from templates_app.versions import publish
from tests.agentplatform.workflows.conftest import paused
from tests.support.clients import Client
from tests.support.installation import Installation
from tests.support.model import MAIN_JOB, SENTENCE, SENTENCE_ZH, ScriptedModel
from tests.support.smtp import MailServer
from tools_app.database.models import Source
from tools_app.http.models import Connection
from tools_app.knowledge.models import Vector
from tools_app.languages.models import Preference
from tools_app.mail.models import Account, AllowedDomain, Letter
from tools_app.mcp.models import Server
from tools_app.models import ApprovalRule, Call, Tool

SYSTEM = Actor.system()
FAR_FUTURE = datetime(2100, 1, 1, tzinfo=UTC)
EMAIL = {"template": "thank_you", "data": {"name": "Kim"}}
QUEUED_RECIPIENTS = ["queued1@example.com", "queued2@example.com"]
UPLOAD_TEXT = "name,email,code\n李雷,li@example.com,007\n"


def save_with_secret(record, secret):
    record.secret = secret
    record.save()
    return record


def add_configuration(model, smtp):
    # A relative path, so that the fixture names no directory of the generating machine.
    Source.objects.update(url="sqlite:///data/example_sales.sqlite3")
    sales, manager = Group.objects.get(name="Sales"), User.objects.get(username="manager")
    provider = Provider(preset="other", model="scripted", base_url=model.url, prompt_price="1.25")
    save_with_secret(provider, "model-key")
    account = Account(host="127.0.0.1", port=smtp.port, security="none", sender="us@example.com")
    save_with_secret(account, "smtp-password")
    AllowedDomain.objects.create(role=Group.objects.get(name="Finance"), domain="example.com")
    ApprovalRule.objects.create(tool=Tool.objects.get(name="send_email"), role=sales, past=0)
    Preference.objects.update_or_create(user=manager, defaults={"language": "zh-hans"})
    manager.user_permissions.add(Permission.objects.get(codename="view_letter"))
    Vector.objects.create(digest="0" * 64, numbers=bytes(range(16)))
    topics = {"alerts": False, "approvals": False, "handovers": False}
    save_with_secret(Channel(name="Team", service="webhook", **topics), "https://chat.invalid/")

    template = MailTemplate.objects.get(name="overdue")
    template.variants.create(name="short", weight=1, subject="Overdue: {{ name }}")
    publish(template, SYSTEM)

    crm = save_with_secret(Connection(name="CRM", base_url="https://crm.invalid"), "crm-key")
    draft = {"name": "find_lead", "description": "Find a lead.", "path": "/leads/{id}"}
    operation = add_operation(crm, draft | {"fields": "id"}, SYSTEM)
    operation.arguments.get_or_create(name="id", defaults={"place": "path"})
    grant(sales, [operation.tool], SYSTEM)
    save_with_secret(Server(name="wiki", url="https://wiki.invalid/mcp"), "mcp-key").tools.create(
        tool=Tool.objects.create(name="wiki_find", provider="mcp"),
        remote_name="find",
        definition_text='{"name": "find", "description": "", "inputSchema": {"type": "object"}}',
    )

    issuer = Issuer(name="shop", iss="https://shop.invalid", audience="chat")
    issuer.role = Group.objects.get(name="Shoppers")
    issuer.assistant = Assistant.objects.get(name="storefront")
    save_with_secret(issuer, "a shared signing secret of at least 32 bytes")
    Outsider.objects.create(username="shop:1001", issuer=issuer, subject="1001")
    sso = SignInProvider(title="SSO", name="sso", issuer="https://sso.invalid", client_id="site")
    save_with_secret(sso, "client-secret")
    GroupRole.objects.create(provider=sso, group="sales", role=sales)
    Identity.objects.create(provider=sso, subject="m-1", user=manager)


def use_site(site, model, smtp):
    """Use the site through its API, and return what the upgrade test needs to know."""
    keys = {name: site.run("api_key", name).stdout.strip() for name in ("sales_east", "manager")}
    sales, manager = (Client(site.address, key) for key in keys.values())
    admin = site.signed_in("admin")
    visitor = Client(site.address)
    visitor.get("/accounts/login/")
    visitor.post("/accounts/login/", data={"username": "finance", "password": "wrong"})

    model.will(*MAIN_JOB)
    finished = sales.ask(SENTENCE_ZH)
    sales.delivered(manager.approve(finished["tool_calls"][-1]))
    sales.finished_turn(finished["conversation"])
    sales.post(f"turns/{finished['turn']}/rating/", json={"rating": 1, "comment": "Right."})
    sales.post(f"conversations/{finished['conversation']}/person/").raise_for_status()
    manager.post(f"handovers/{finished['conversation']}/reply/", json={"message": "您好。"})
    waiting = sales.ask(SENTENCE)

    upload = sales.post("files/", files={"file": ("客户.csv", UPLOAD_TEXT.encode())}).json()
    result = sales.result("read_file", file=upload["id"])
    export = sales.call("export_result", result=result["id"], format="csv")
    leave = {"first_day": "2100-01-04", "last_day": "2100-01-04", "kind": "sick"}
    sales.approve(sales.call("request_leave", **leave))
    plan = sales.result("propose_plan", title="Time", steps=[{"tool": "current_time"}])

    arguments = lines.write(EMAIL | {"to": ["scheduled@example.com"]})
    step = {"name": "email", "tool": "send_email", "arguments": arguments}
    workflow = sales.send_json("workflows/", {"title": "Monthly thanks", "steps": [step]})
    timing = {"workflow": workflow["name"], "every": "month", "time": "09:00", "zone": "UTC"}
    schedule = sales.send_json("schedules/", timing)
    run = sales.send_json(f"schedules/{schedule['id']}/run/")
    scheduled_call = paused(sales, run["id"])["calls"]["email"]
    manager.post(f"calls/{scheduled_call['id']}/standing/", json={"limit": 1}).raise_for_status()
    sales.delivered(paused(sales, run["id"], "done")["calls"]["email"])

    smtp.answers = {"gone@example.com": "550 5.1.1 No such user"}
    sales.delivered(manager.approve(sales.call("send_email", to=["gone@example.com"], **EMAIL)))
    smtp.answers = dict.fromkeys(QUEUED_RECIPIENTS, "451 Try later")
    queued = manager.approve(sales.call("send_email", to=QUEUED_RECIPIENTS, **EMAIL))
    eventually(lambda: Letter.objects.filter(state="queued", attempts__gt=0).count() == 2)
    eventually(lambda: not Notice.objects.filter(due_at__isnull=False).exists())

    paths = [
        f"conversations/{finished['conversation']}/",
        f"conversations/{waiting['conversation']}/",
        f"results/{result['id']}/",
        f"calls/{export['id']}/",
        f"runs/{run['id']}/",
        f"runs/{plan['run']}/",
        "workflows/",
        "schedules/",
    ]
    export_path = f"calls/{export['id']}/files/{export['result']['id']}/"
    return {
        "api_keys": keys,
        "passwords": site.passwords,
        "admin_session": admin.cookies["sessionid"],
        "responses": {path: sales.read(path) for path in paths},
        "downloads": {export_path: sales.get(export_path).content.decode()},
        "upload": {"id": upload["id"], "rows": result["rows"]},
        "waiting_conversation": waiting["conversation"],
        "waiting_call": waiting["tool_calls"][-1],
        "queued_call": queued,
        "queued_recipients": QUEUED_RECIPIENTS,
        "schedule_run": run["id"],
        "sent_email_id": Letter.objects.filter(state="sent").earliest("pk").pk,
    }


def add_history():
    admin = User.objects.get(username="admin")
    report = Report.objects.create(model="scripted", started_by=admin, case_count=1)
    report.outcomes.create(case="one", tags="", verdict="passed")
    remark(
        Entry.objects.earliest("id"), Action.FLAGGED, "Check this.", Actor.person(admin, "admin")
    )
    notice = Notice.objects.earliest("pk")
    notice.untold.add(Channel.objects.get())
    notice.unmailed.add(admin)
    # The fixture must not expire.
    Call.objects.filter(status="waiting_approval").update(deadline=FAR_FUTURE)
    Schedule.objects.update(next_at=FAR_FUTURE)
    Session.objects.update(expire_date=FAR_FUTURE)
    # Each test points these at its own servers.
    Provider.objects.update(base_url="https://model.invalid/v1")
    Account.objects.update(host="smtp.invalid", port=25)


def write_archive(expected):
    Path("expected.json").write_text(json.dumps(expected, ensure_ascii=False, indent=1))
    names = ["data", "backup.zip", "expected.json"]
    if DATABASE_URL:
        options = ["--no-owner", "--no-privileges", "--file=database.sql"]
        subprocess.run(["pg_dump", *options, DATABASE_URL], check=True)
        names.append("database.sql")

    def anonymize_member(member):
        is_cache = member.name.startswith("data/fonts") or member.name.endswith(".lock")
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return None if is_cache else member

    with tarfile.open(OUTPUT_PATH, "w:zst", level=19) as archive:
        for name in names:
            archive.add(name, filter=anonymize_member)


def vacuum_sqlite_databases():
    """Drop free pages, which still hold overwritten values such as the absolute path."""
    connection.close()
    for path in Path("data").glob("*.sqlite3"):
        with closing(sqlite3.connect(path)) as database:
            database.execute("VACUUM")


def main():
    model, site = ScriptedModel(), Installation(SITE_DIRECTORY, DATABASE_URL=DATABASE_URL)
    with MailServer() as smtp, site.serving():
        add_configuration(model, smtp)
        expected = use_site(site, model, smtp)
    add_history()
    expected["audit_head"] = site.run("verify_audit").stdout.strip()
    vacuum_sqlite_databases()
    site.run("backup", "backup.zip")
    vacuum_sqlite_databases()
    write_archive(expected)
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f'SELECT 1 FROM "{table}" LIMIT 1')
            if not cursor.fetchone():
                print("Empty table:", table)


if __name__ == "__main__":
    main()
