import pytest
from django.contrib.auth.models import User

from audit_app.admin_mixins import get_change_url
from audit_app.models import AuditEntry
from tests.support.forms import read_form


@pytest.mark.parametrize("deactivated_by", ["admin", "update"])
def test_reactivation_does_not_revive_sessions_or_api_keys(example, admin, finance, deactivated_by):
    user = User.objects.get(username="sales_east")
    clients = [
        example.create_api_client(user.username),
        example.create_session_client(user.username),
    ]

    def set_active(is_active):
        fields = read_form(admin.get(get_change_url(user)).text, "user_form")
        admin.post(get_change_url(user), data=fields | {"is_active": ["on"] * is_active})
        assert User.objects.get(pk=user.pk).is_active == is_active

    set_active(True)
    assert [client.get("tools/").ok for client in clients] == [True, True]
    if deactivated_by == "admin":
        set_active(False)
        assert not user.api_keys.exists()
    else:
        User.objects.filter(pk=user.pk).update(is_active=False)
    set_active(True)

    assert [client.get("tools/").ok for client in clients] == [False, False]
    assert (
        AuditEntry.objects.filter(action="record.deleted", target_type="accounts.key").count() == 1
    )
    assert (
        finance.get("tools/").ok and example.create_session_client(user.username).get("tools/").ok
    )
