"""Load and remove the demo: its users, roles, data policy, templates and assistants."""

import secrets

from django.contrib.auth.models import Group, User
from django.db import transaction
from django.utils.translation import gettext as _

from agentplatform.accounts.first_user import (
    ADMINISTRATORS_ROLE_NAME,
    DEFAULT_TOOLS,
    get_or_create_administrators_role,
)
from agentplatform.chat.models import Assistant
from agentplatform.demo import hr_tools, storefront
from agentplatform.demo.models import DemoObject, create_demo_object
from agentplatform.demo.seed import sales_data, store_and_employees
from agentplatform.demo.seed.evaluation_cases import create_evaluation_cases
from agentplatform.demo.seed.templates import create_manual, create_templates
from agentplatform.demo.seed.workflows import create_statements_workflow, create_thank_you_workflow
from agentplatform.demo.tool_provider import create_tools
from audit_app import recording
from audit_app.actions import Action
from audit_app.recording import Actor
from tools_app.access.grants import ANSWER, APPROVE, grant_permissions
from tools_app.database.access_rules import grant_full_access, set_table_access
from tools_app.database.models import DataSource, Mask
from tools_app.database.schema_sync import sync_schema
from tools_app.execution.catalog import get_tools_with_effects
from tools_app.models import Quota, QuotaMetric, Tool

ROLE_BY_USERNAME = {
    "admin": ADMINISTRATORS_ROLE_NAME,
    "sales_east": "Sales",
    "finance": "Finance",
    "manager": "Managers",
    "shopper": "Shoppers",
}
STAFF_TOOLS = [*DEFAULT_TOOLS, "ask_for_person"]
SHOPPER_SUGGESTIONS = [
    "Which pumps do you sell, and is the garden pump in stock?",
    "Where are my orders?",
    "取消我还没付款的订单。",
]
BACK_OFFICE_SUGGESTIONS = [
    "Find last month's East China customers with sales over 500,000, rank them by collection "
    "rate, and send the top three a thank-you letter with the product manual attached.",
    "找出上个月华东地区销售额超过50万的客户，按回款率排序，给前三名发送感谢信并附上产品手册。",
    "What were our ten largest orders last month?",
]
# The Sales role's access to each table: (mask by column, row filter). An empty mask hides the
# column; unlisted columns are unmasked.
SALES_POLICY: dict[str, tuple[dict[str, str], str]] = {
    "regions": ({}, ""),
    "products": ({"cost": ""}, ""),
    "customers": ({"phone": Mask.PARTIAL, "credit_limit": ""}, "region.name = user.region"),
    "orders": ({}, "visible(customer)"),
    "monthly_sales": ({"collected": ""}, "region = user.region"),
}


def is_loaded() -> bool:
    return DemoObject.objects.exists()


@transaction.atomic
def load_demo(actor: Actor) -> None:
    is_new_site = not Group.objects.filter(name=ADMINISTRATORS_ROLE_NAME).exists()
    roles = {
        name: create_demo_object(Group, name=name)
        for name in ROLE_BY_USERNAME.values()
        if name != ADMINISTRATORS_ROLE_NAME
    }
    back_office = create_demo_object(
        Assistant,
        name="back_office",
        title="Back office",
        prompt="You work for Example Pumps Ltd. Money is in CNY.",
        suggestions="\n".join(BACK_OFFICE_SUGGESTIONS),
    )
    store_assistant = create_demo_object(
        Assistant,
        name="storefront",
        title="Storefront",
        prompt="You help shoppers at the online store of Example Pumps Ltd. Money is in CNY.",
        suggestions="\n".join(SHOPPER_SUGGESTIONS),
        all_tools=False,
        max_rounds=3,
    )
    store_assistant.tools.set(
        [*create_tools(storefront.__name__), Tool.objects.get(name="ask_for_person")]
    )
    staff_tools = [*Tool.objects.filter(name__in=STAFF_TOOLS), *create_tools(hr_tools.__name__)]
    roles[ADMINISTRATORS_ROLE_NAME] = (
        create_demo_object(Group, name=ADMINISTRATORS_ROLE_NAME)
        if is_new_site
        else get_or_create_administrators_role(actor)
    )

    templates_by_name = create_templates(actor)
    thank_you_template = templates_by_name["thank_you"]
    staff_tools.append(create_thank_you_workflow(actor))
    finance_objects = [
        templates_by_name["overdue"],
        templates_by_name["statement"],
        create_statements_workflow(actor),
    ]

    grant_permissions(
        roles[ADMINISTRATORS_ROLE_NAME],
        [back_office, store_assistant, thank_you_template, *Tool.objects.all()],
        actor,
    )
    grant_permissions(roles["Shoppers"], [store_assistant, *store_assistant.tools.all()], actor)
    for name in ("Sales", "Finance", "Managers"):
        grant_permissions(roles[name], [back_office, thank_you_template, *staff_tools], actor)
    for name in (ADMINISTRATORS_ROLE_NAME, "Finance", "Managers"):
        grant_permissions(roles[name], finance_objects, actor)
    grant_permissions(
        roles["Managers"],
        get_tools_with_effects().exclude(assistant=store_assistant),
        actor,
        APPROVE,
    )
    grant_permissions(roles["Managers"], [back_office, store_assistant], actor, ANSWER)
    manual = create_manual()
    for name in (ADMINISTRATORS_ROLE_NAME, "Sales", "Finance", "Managers"):
        grant_permissions(roles[name], [manual], actor)
    Quota.objects.create(role=roles["Sales"], meter=QuotaMetric.RECIPIENTS, amount=200)
    create_data_source(roles, actor)
    users = {
        username: create_user(username, roles[role]) for username, role in ROLE_BY_USERNAME.items()
    }
    users["sales_east"].attributes.create(name="region", value="East China")
    users["shopper"].attributes.create(name="customer_id", value=store_and_employees.SHOPPER_ID)
    store_and_employees.create_store()
    store_and_employees.create_employees(users)
    create_evaluation_cases(users, [back_office, store_assistant])


def create_user(username: str, role: Group) -> User:
    is_admin = role.name == ADMINISTRATORS_ROLE_NAME
    user = create_demo_object(
        User,
        username=username,
        email=f"{username}@example.com",
        is_staff=is_admin,
        is_superuser=is_admin,
    )
    user.groups.add(role)
    demo_object = DemoObject.objects.get(model=User._meta.label, record_id=user.pk)
    demo_object.secret = secrets.token_hex(8)
    user.set_password(demo_object.secret)
    demo_object.password_hash = user.password
    user.save()
    demo_object.save()
    return user


def create_data_source(roles: dict[str, Group], actor: Actor) -> None:
    sales_data.write_database()
    source = create_demo_object(
        DataSource, name="sales", url=f"sqlite:///{sales_data.get_database_path()}"
    )
    sync_schema(source, actor)
    tables = {table.name: table for table in source.tables.all()}
    monthly_sales = tables["monthly_sales"]
    region_meanings = "\n".join(
        f"{name}\n{name_zh} = {name}" for name, (name_zh, _cities) in sales_data.REGIONS.items()
    )
    tables["regions"].columns.filter(name="name").update(meanings=region_meanings)
    monthly_sales.columns.filter(name="region").update(meanings=region_meanings)
    monthly_sales.columns.filter(name="sales").update(synonyms="销售额")
    monthly_sales.columns.filter(name="collection_rate").update(
        description="percent", synonyms="回款率"
    )
    monthly_sales.metrics.create(
        name="overall_collection_rate", formula="100 * sum(collected) / sum(sales)"
    )
    monthly_sales.relations.create(
        name="customer", columns=["customer_id"], target=tables["customers"], target_columns=["id"]
    )
    tables["overdue_orders"].description = "Orders past due, and what is still owed"
    tables["overdue_orders"].save()
    monthly_sales.description = "One row for each customer and month"
    monthly_sales.save()

    for name in (ADMINISTRATORS_ROLE_NAME, "Finance", "Managers"):
        grant_full_access(roles[name], source, actor)
    for name, (mask_overrides, row_filter) in SALES_POLICY.items():
        masks = {c.name: mask_overrides.get(c.name, Mask.CLEAR) for c in tables[name].columns.all()}
        set_table_access(
            roles["Sales"], tables[name], {c: m for c, m in masks.items() if m}, row_filter, actor
        )


def list_credentials() -> list[tuple[str, str, str]]:
    """Return (username, password, role names) for each active demo user."""
    credentials = []
    for demo_object in DemoObject.objects.filter(model=User._meta.label):
        if (user := demo_object.get_object()) and user.is_active:
            is_unchanged = user.password == demo_object.password_hash or user.check_password(
                demo_object.secret
            )
            password = demo_object.secret if is_unchanged else _("(changed)")
            credentials.append((user.username, password, ", ".join(map(str, user.groups.all()))))
    return credentials


@transaction.atomic
def remove_demo(actor: Actor) -> None:
    """Delete the demo's objects. Keep the audit log, and any role that has non-demo members."""
    store_and_employees.delete_store_and_employees()
    for demo_object in DemoObject.objects.reverse():
        record = demo_object.get_object()
        if record and not (isinstance(record, Group) and record.user_set.exists()):
            recording.record_entry(Action.RECORD_DELETED, actor, record)
            record.delete()
        demo_object.delete()
    transaction.on_commit(lambda: sales_data.get_database_path().unlink(missing_ok=True))
