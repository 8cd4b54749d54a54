import re

import pytest
from django.contrib import admin as django_admin
from django.contrib.auth.models import Group, Permission, User
from django.db import connection
from django.urls import reverse

from audit_app.models import AuditEntry, ImmutableEntryError
from templates_app.models import MailTemplate
from tests.support.clients import Client
from tests.support.model import REFERENCE_SCRIPT
from tools_app.access.grants import get_granted_roles
from tools_app.database.models import DataSource
from tools_app.mail.models import OutboxMessage
from tools_app.models import Tool

EMPTY_INLINES = {
    f"{prefix}-{count}_FORMS": 0
    for prefix in ("attributes", "variants", "quotas", "domains")
    for count in ("TOTAL", "INITIAL")
}


def get_admin_url(model, view_name, *args):
    return reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_{view_name}", args=args)


@pytest.fixture
def editor(example):
    """Return a client for a staff user who has every model permission but is not a superuser."""
    user = User.objects.create_user("editor", is_staff=True)
    user.user_permissions.set(Permission.objects.all())
    return example.create_session_client("editor")


@pytest.fixture
def outbox_message(sales, model):
    model.set_script(*REFERENCE_SCRIPT)
    response = sales.send_message()
    sales.approve_call(response["tool_calls"][1])
    sales.wait_for_turn_end(response["conversation"])
    return OutboxMessage.objects.first()


@pytest.mark.full
def test_every_admin_page_loads(admin, editor, outbox_message):
    for model in django_admin.site._registry:
        pages = [get_admin_url(model, "changelist"), get_admin_url(model, "add")]
        if record := model._default_manager.first():
            pages += [
                get_admin_url(model, page, record.pk) for page in ("change", "delete", "history")
            ]
        assert admin.get(pages[0]).status_code == 200, pages[0]
        for page in pages:
            assert {admin.get(page).status_code, editor.get(page).status_code} <= {200, 403}, page


def test_change_permission_does_not_allow_granting_access(admin, editor):
    tool, shoppers = Tool.objects.get(name="query_records"), Group.objects.get(name="Shoppers")
    form = {"enabled": "on", "time_limit": 9, "reply_limit": 900, "roles": shoppers.pk}
    editor.post(get_admin_url(Tool, "change", tool.pk), data=form)
    assert Tool.objects.get(pk=tool.pk).time_limit == 9
    assert shoppers not in get_granted_roles(tool)
    for model in (User, Group, DataSource):
        assert (
            editor.post(get_admin_url(model, "change", model.objects.first().pk)).status_code == 403
        )
    access_url = reverse("admin:database_datasource_access", args=[DataSource.objects.get().pk])
    assert editor.post(access_url, data={"allow_all": ""}).status_code == 403
    assert editor.post(f"/admin/auth/user/{User.objects.first().pk}/password/").status_code == 403

    admin.post(get_admin_url(Tool, "change", tool.pk), data=form)
    assert list(get_granted_roles(tool)) == [shoppers]
    assert shoppers.user_set.get().has_perm("use_tool", tool), "django-guardian holds the grant"
    changes = AuditEntry.objects.filter(target="query_records", entry_point="admin")
    assert changes.get(actor="editor").details["time_limit"] == ["5.0", "9.0"]
    assert changes.get(action="grant.added").details == {"role": "Shoppers", "to": "use"}


def test_role_is_created_with_its_grants(example, admin):
    tool = Tool.objects.get(name="calculate")
    admin.post(
        get_admin_url(Group, "add"),
        data=EMPTY_INLINES | {"name": "Interns", "may_use_tool": tool.pk},
    )
    Group.objects.get(name="Interns").user_set.add(User.objects.create_user("intern"))
    assert [
        t["name"] for t in example.create_api_client("intern").get_json("tools/")["results"]
    ] == ["calculate"]


def test_template_is_validated_on_save_and_usable_after_publishing(admin):
    form = EMPTY_INLINES | {
        "name": "hello",
        "weight": 1,
        "enabled": "on",
        "subject": "Hi",
        "html": "Hi\n{% load x %}",
    }
    form["roles"] = Group.objects.get(name="Administrators").pk
    assert "Line 2" in admin.post(get_admin_url(MailTemplate, "add"), data=form).text
    form["html"] = "Hi"
    admin.post(get_admin_url(MailTemplate, "add"), data=form)
    email_arguments = {"template": "hello", "to": ["a@example.com"]}
    assert admin.call_tool("send_email", **email_arguments)["status"] == "denied"
    page = get_admin_url(MailTemplate, "change", MailTemplate.objects.get(name="hello").pk)
    admin.post(page, data=form | {"_publish": ""})
    assert admin.call_tool("send_email", **email_arguments)["status"] == "waiting_approval"


def test_outbox_hides_email_data_from_staff_without_data_access(admin, editor, outbox_message):
    for page in (
        get_admin_url(OutboxMessage, "changelist"),
        get_admin_url(OutboxMessage, "change", outbox_message.pk),
    ):
        assert outbox_message.address in admin.get(page).text
        assert outbox_message.address not in editor.get(page).text
    assert outbox_message.values["name"] not in editor.get(page).text
    assert 'srcdoc="&lt;div' in admin.get(page).text


def test_platform_database_is_rejected_as_a_data_source(admin):
    db_settings = connection.settings_dict
    database_url = f"sqlite:///{db_settings['NAME']}"
    if connection.vendor == "postgresql":
        authority = f"{db_settings['USER']}@{db_settings['HOST']}:{db_settings['PORT'] or 5432}"
        database_url = f"postgresql://{authority}/{db_settings['NAME']}"
    form = {"name": "own", "url": database_url, "row_cap": 10, "time_limit": 3}
    assert "own database" in admin.post(get_admin_url(DataSource, "add"), data=form).text
    assert DataSource.objects.count() == 1


def test_api_key_is_shown_once_and_can_be_revoked(example, admin):
    user = User.objects.get(username="finance")
    form = {"username": "finance", "is_active": "on", "_make_key": ""}
    form |= EMPTY_INLINES
    page = admin.post(get_admin_url(User, "change", user.pk), data=form)
    client = Client(example.base_url, re.search(r'id="key">(\w+)', page.text)[1])
    assert client.get("tools/").status_code == 200
    key = user.api_keys.get()
    admin.post(get_admin_url(type(key), "delete", key.pk), data={"post": "yes"})
    assert client.get("tools/").status_code == 401


def test_audit_entries_are_immutable_and_survive_user_deletion(admin, outbox_message):
    user = User.objects.get(username="sales_east")
    admin.post(get_admin_url(User, "delete", user.pk), data={"post": "yes"})
    assert not User.objects.filter(pk=user.pk).exists()
    entry = AuditEntry.objects.get(action="call.approved", actor="sales_east")
    assert (
        admin.post(get_admin_url(AuditEntry, "delete", entry.pk), data={"post": "yes"}).status_code
        == 403
    )
    for mutate in (
        entry.save,
        entry.delete,
        AuditEntry.objects.all().delete,
        AuditEntry.objects.update,
    ):
        with pytest.raises(ImmutableEntryError):
            mutate()
