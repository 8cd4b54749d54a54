import pytest
from django.contrib import admin as django_admin
from django.contrib.auth.models import Group, User

from agentplatform.accounts.models import ApiKey, SignInProvider
from agentplatform.accounts.staff_roles import STAFF_ROLE_PERMISSIONS, create_staff_roles
from agentplatform.hosting.bootstrap import prepare_site
from templates_app.models import MailTemplate
from tests.agentplatform.test_admin import EMPTY_INLINES, get_admin_url
from tests.conftest import SYSTEM
from tools_app.access.grants import get_granted_roles
from tools_app.database.models import DataSource, Relation, Table
from tools_app.models import ApprovalRule, Tool

EMAIL_ARGUMENTS = {"template": "thank_you", "to": ["kim@example.com"], "data": {"name": "Kim"}}
EDITABLE_MODELS = {
    "Template editors": {"mailtemplate", "documenttemplate", "layout", "attachment"},
    "Data stewards": {"table", "verifiedquery"},
    "Auditors": {"auditentry"},  # Only an entry's flag and notes.
}


@pytest.fixture
def log_in_with_roles(example, admin):
    create_staff_roles(SYSTEM)

    def create_member(*roles):
        user = User.objects.create_user("new")
        groups = [role.pk for role in Group.objects.filter(name__in=roles)]
        form = {"username": "new", "is_active": "on", "groups": groups}
        admin.post(get_admin_url(User, "change", user.pk), data=EMPTY_INLINES | form)
        return example.create_session_client("new")

    return create_member


def can_open_page(browser, path):
    return browser.get(path, allow_redirects=False).status_code == 200


def test_new_site_gets_default_roles_and_deleted_role_stays_deleted(site):
    prepare_site()
    assert {role.name for role in Group.objects.all()} == STAFF_ROLE_PERMISSIONS.keys()
    User.objects.create_user("first")
    Group.objects.filter(name="Auditors").delete()
    prepare_site()
    assert Group.objects.count() == 3


@pytest.mark.parametrize("role", STAFF_ROLE_PERMISSIONS)
def test_each_role_edits_only_its_own_models(log_in_with_roles, role):
    browser, editable_models = log_in_with_roles(role), set()
    for model in django_admin.site._registry:
        record = model._default_manager.first()
        paths = [
            get_admin_url(model, "add"),
            *([get_admin_url(model, "change", record.pk)] if record else []),
        ]
        if any(browser.post(path, allow_redirects=False).status_code == 200 for path in paths):
            editable_models.add(model._meta.model_name)
    assert editable_models == EDITABLE_MODELS.get(role, set())
    assert can_open_page(browser, "/admin/audit_app/auditentry/") == (role == "Auditors")


def test_combined_staff_roles_cannot_escalate_privileges(log_in_with_roles):
    browser = log_in_with_roles(*STAFF_ROLE_PERMISSIONS)
    user, superuser = User.objects.get(username="new"), User.objects.get(username="admin")
    role, source = Group.objects.get(name="Template editors"), DataSource.objects.get()
    superuser_form = {"username": "new", "is_active": "on", "is_superuser": "on"}
    for path, form in [
        (get_admin_url(User, "change", user.pk), superuser_form),
        (get_admin_url(User, "change", superuser.pk), {"_make_key": ""}),
        (get_admin_url(User, "add"), superuser_form),
        (f"/admin/auth/user/{superuser.pk}/password/", {}),
        ("/admin/auth/user/import/", {"seen": ""}),
        (
            get_admin_url(Group, "change", role.pk),
            {"name": "x", "may_use_tool": Tool.objects.first().pk},
        ),
        (get_admin_url(ApprovalRule, "add"), {"need": 0, "past": 0}),
        (get_admin_url(SignInProvider, "add"), {}),
        (get_admin_url(ApiKey, "add"), {}),
        (f"/admin/database/datasource/{source.pk}/access/?role={role.pk}", {"allow_all": ""}),
        (f"/admin/database/datasource/{source.pk}/view-as/?user=admin", {}),
    ]:
        assert browser.post(path, data=EMPTY_INLINES | form).status_code == 403, path
    action_data = {"action": "create_password_links", "_selected_action": superuser.pk}
    assert (
        "/accounts/password/"
        not in browser.post(get_admin_url(User, "changelist"), data=action_data).text
    )

    form = {"name": "mine", "weight": 1, "enabled": "on", "subject": "Hi", "html": "Hi"}
    browser.post(get_admin_url(MailTemplate, "add"), data=EMPTY_INLINES | form | {"roles": role.pk})
    assert not get_granted_roles(MailTemplate.objects.get(name="mine"))

    # Row filters follow relations, so a data steward must not be able to change one.
    relation = Relation.objects.first()
    form = {f"{p}-{n}_FORMS": 0 for p in ("columns", "metrics") for n in ("TOTAL", "INITIAL")}
    form |= {"relations-TOTAL_FORMS": 1, "relations-INITIAL_FORMS": 1, "cache_seconds": 0}
    form |= {"relations-0-id": relation.pk, "relations-0-DELETE": "on", "description": "Mine"}
    browser.post(get_admin_url(Table, "change", relation.table_id), data=form)
    assert Relation.objects.get(pk=relation.pk).table.description == "Mine"
    assert browser.get_json("tools/")["results"] == []


def test_approver_can_second_approve_only_other_users_calls(log_in_with_roles, sales):
    ApprovalRule.objects.create(past=0)
    browser = log_in_with_roles("Approvers", "Sales")
    own_call = browser.call_tool("send_email", **EMAIL_ARGUMENTS)
    assert browser.post(f"calls/{own_call['id']}/approve/").status_code == 403
    assert browser.approve_call(sales.call_tool("send_email", **EMAIL_ARGUMENTS))["status"] == "ok"
    assert not can_open_page(browser, "/admin/")
