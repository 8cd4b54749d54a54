"""A stale admin form cannot undo a change that was saved after it was opened."""

import pytest
from django.contrib import admin as django_admin
from django.contrib.auth.models import Group, User

from audit_app.admin_mixins import get_change_url
from audit_app.optimistic_lock import OptimisticLockAdmin
from templates_app.models import MailTemplate
from tests.support.forms import get_checkbox_value, read_form
from tools_app.access.grants import get_granted_roles
from tools_app.models import Tool

CONFLICT = "Changed after you opened this page"
pytestmark = pytest.mark.postgres


class AdminForm:
    def __init__(self, client, record):
        self.client, self.url = client, get_change_url(record)
        self.form_id = f"{record._meta.model_name}_form"
        self.fields = read_form(client.get(self.url).text, self.form_id)

    def save(self, **edits):
        """Return whether the form was saved. If not, keep the page that came back."""
        response = self.client.post(self.url, data=self.fields | edits, allow_redirects=False)
        if response.status_code == 200:
            self.page, self.fields = response.text, read_form(response.text, self.form_id)
        return response.status_code == 302


def test_stale_template_form_keeps_both_edits_until_overwrite_is_chosen(admin):
    template = MailTemplate.objects.get(name="thank_you")
    first, second = AdminForm(admin, template), AdminForm(admin, template)
    assert first.save(subject="Theirs")
    assert first.save(subject="Theirs")  # A double click.

    assert not second.save(description="Mine") and not second.save()
    assert f"{CONFLICT}: Subject." in second.page and second.fields["description"] == ["Mine"]
    template.refresh_from_db()
    assert template.subject == "Theirs"

    overwrite = get_checkbox_value(second.page, "overwrite_version")
    assert AdminForm(admin, template).save(subject="Theirs again")
    assert not second.save(overwrite_version=overwrite)
    assert second.save(overwrite_version=get_checkbox_value(second.page, "overwrite_version"))
    template.refresh_from_db()
    assert template.description == "Mine"


def test_stale_role_form_does_not_restore_a_grant_revoked_on_the_tool_page(admin):
    role, tool = Group.objects.get(name="Sales"), Tool.objects.get(name="send_email")
    role_form = AdminForm(admin, role)
    assert AdminForm(admin, tool).save(roles=[])
    assert not role_form.save(name="Sellers") and CONFLICT in role_form.page
    assert not get_granted_roles(tool).exists()


def test_stale_user_form_does_not_restore_an_inline_value(admin):
    user = User.objects.get(username="sales_east")
    form = AdminForm(admin, user)
    user.attributes.filter(name="region").update(value="West China")
    assert not form.save(first_name="Kim") and CONFLICT in form.page
    assert user.attributes.get(name="region").value == "West China"


@pytest.mark.full
def test_every_editable_admin_has_the_lock_and_accepts_its_own_page(admin, rf):
    request, saved_count = rf.get("/"), 0
    request.user = User.objects.get(username="admin")
    for model_admin in django_admin.site._registry.values():
        if not model_admin.has_change_permission(request):
            continue
        assert isinstance(model_admin, OptimisticLockAdmin), model_admin
        if record := model_admin.get_queryset(request).first():
            form = AdminForm(admin, record)
            assert "form_version" in form.fields, model_admin
            assert form.save() or CONFLICT not in form.page, model_admin
            saved_count += 1
    assert saved_count >= 10
