"""Add bulk data to the demo site: users, roles, tools, tables and records of every type."""

import secrets
from dataclasses import dataclass

from django.contrib.auth.models import Group, User
from django.db import transaction

from agentplatform.accounts.api_keys import create_api_key
from agentplatform.accounts.first_user import ADMINISTRATORS_ROLE_NAME
from agentplatform.chat.models import Assistant
from agentplatform.evaluation.models import Report
from templates_app.models import DocumentTemplate, Layout, MailTemplate
from templates_app.versions import publish_version
from tests.support.databases import SYSTEM
from tools_app.access.grants import APPROVE, grant_permissions
from tools_app.database.models import Mask, TableAccessRule
from tools_app.http.models import Connection
from tools_app.http.operation_drafts import add_operation
from tools_app.knowledge.manuals import replace_passages
from tools_app.knowledge.models import Manual
from tools_app.models import ApprovalRule, Attribute, Tool

FILL_LEDGER_SQL = """
INSERT INTO ledger SELECT n, n % 50000, CASE n % 4 WHEN 0 THEN 'east' ELSE 'west' END,
    n % 9973 + 0.5, 'A note on the order', '13812345678'
FROM (SELECT a.n * 1000 + b.n AS n FROM thousand a, thousand b) AS numbers
WHERE n >= {start} AND n < {rows}
"""
COLUMN_DEFINITIONS = ", ".join(f"column_{n} INT" for n in range(15))


@dataclass(frozen=True)
class SiteSize:
    """The number of objects of each type that `add_bulk_data` creates."""

    rows: int  # Total in `ledger`, not an increment. A quarter have region 'east'.
    tables: int
    tools: int
    users: int
    roles: int
    turns: int  # In one conversation, with four messages per turn.
    records: int  # Of every other type: templates, workflows, pending calls and so on.


def make_unique_name(prefix):
    return f"{prefix}_{secrets.token_hex(4)}"


def create_ledger_table(database):
    database.run(
        "CREATE TABLE thousand (n INT)",
        "CREATE TABLE ledger (id INTEGER PRIMARY KEY, customer INT, region VARCHAR(9), "
        "amount DECIMAL(9, 2), note VARCHAR(40), phone VARCHAR(20))",
        "CREATE INDEX by_customer ON ledger (customer)",
    )
    database.insert_rows("thousand", [(n,) for n in range(1000)])


def fill_ledger_table(database, row_count):
    ((start,),) = database.run("SELECT COUNT(*) FROM ledger")
    database.run(FILL_LEDGER_SQL.format(start=start, rows=row_count), postgres=["ANALYZE"])


@transaction.atomic
def add_bulk_data(database, size):
    """Create the objects that `size` specifies and grant them to `admin`.

    A row filter limits `admin` to region 'east' in `ledger`. Email requires a second approver.
    """
    admin = User.objects.get(username="admin")
    admin_role = Group.objects.get(name=ADMINISTRATORS_ROLE_NAME)
    if database.source is None:
        create_ledger_table(database)
        admin.attributes.create(name="region", value="east")
        ApprovalRule.objects.create(past=0)
    fill_ledger_table(database, size.rows)
    database.run(
        "BEGIN",
        *(
            f"CREATE TABLE {make_unique_name('table')} (id INT PRIMARY KEY, {COLUMN_DEFINITIONS}, "
            "ledger_id INT REFERENCES ledger (id))"
            for _ in range(size.tables)
        ),
        "COMMIT",
    )
    database.register_source(allowed_role=ADMINISTRATORS_ROLE_NAME)
    database.grant_table_access(
        ADMINISTRATORS_ROLE_NAME, "ledger", "region = user.region", phone=Mask.PARTIAL
    )

    tools = add_tools(size.tools)
    grant_permissions(admin_role, [*tools, *add_records(size.records, admin)], SYSTEM)
    roles = Group.objects.bulk_create(
        Group(name=make_unique_name("role")) for _ in range(size.roles)
    )
    tables = list(database.source.tables.filter(name__startswith="table_"))
    for index, role in enumerate(roles):
        grant_permissions(role, tools[index :: size.roles], SYSTEM)
        TableAccessRule.objects.bulk_create(
            TableAccessRule(role=role, table=table, columns={"id": Mask.CLEAR})
            for table in tables[index :: size.roles]
        )
    for role in roles[::5]:
        grant_permissions(role, Tool.objects.filter(name="send_email"), SYSTEM, APPROVE)
        admin.groups.add(role)
    add_users(size.users, roles)


def add_tools(count):
    """Create HTTP tools that are listed and sent to the model, but never called."""
    crm = Connection.objects.get_or_create(name="CRM", base_url="https://crm.invalid")[0]
    operation_fields = {
        "description": "Find a thing in the CRM.",
        "path": "/things/{id}",
        "fields": "id",
    }
    return [
        add_operation(crm, operation_fields | {"name": make_unique_name("find")}, SYSTEM).tool
        for _ in range(count)
    ]


def add_users(count, roles):
    users = User.objects.bulk_create(
        User(username=make_unique_name("person")) for _ in range(count)
    )
    Attribute.objects.bulk_create(
        Attribute(user=user, name="region", value="west") for user in users
    )
    for index, role in enumerate(roles):
        role.user_set.add(*users[index :: len(roles)])
        create_api_key(users[index], SYSTEM)


def add_records(count, admin):
    """Create `count` records of each type, and yield the grantable ones."""
    for _ in range(count):
        layout = Layout.objects.create(name=make_unique_name("layout"), html="{{ content }}")
        template_fields = {"html": "{{ table }}", "layout": layout}
        document = DocumentTemplate.objects.create(name=make_unique_name("list"), **template_fields)
        mail_template = MailTemplate.objects.create(
            name=make_unique_name("letter"), subject="Hello", document=document, **template_fields
        )
        for template in (layout, document, mail_template):
            publish_version(template, SYSTEM)
        manual = Manual.objects.create(name=make_unique_name("manual"))
        replace_passages(manual, "manual.txt", [("Care", "Drain the pump before a frost. " * 200)])
        ApprovalRule.objects.create(
            tool=Tool.objects.get(name="send_email"), role=admin.groups.first(), past=0
        )
        report = Report.objects.create(model="scripted", started_by=admin, case_count=1)
        report.outcomes.create(case="one", tags="", verdict="passed")
        assistant = Assistant.objects.create(name=make_unique_name("assistant"), title="Another")
        yield from (document, mail_template, manual, assistant)
