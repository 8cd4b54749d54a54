import pytest
from django.contrib.auth.models import Permission, User
from django.forms import model_to_dict

from audit_app.models import AuditEntry
from tests.tools_app.http.conftest import API_KEY
from tools_app.http.models import Connection, Operation
from tools_app.models import Tool


@pytest.fixture
def superuser(site):
    User.objects.create_superuser("root")
    return site.create_session_client("root")


def test_changing_a_url_clears_the_secret(superuser, connection, api_server):
    def save_and_get_secret(**changes):
        data = model_to_dict(Connection.objects.get()) | changes
        response = superuser.post(f"/admin/http/connection/{connection.pk}/change/", data=data)
        assert response.history and API_KEY not in response.text
        return Connection.objects.get().secret

    assert save_and_get_secret(name="Our CRM") == API_KEY
    assert save_and_get_secret(base_url=f"{api_server.url}/v2") == ""
    assert save_and_get_secret(new_secret=API_KEY) == API_KEY
    assert save_and_get_secret(token_url=f"{api_server.url}/token") == ""
    assert API_KEY not in str(list(AuditEntry.objects.values()))


def test_non_administrator_staff_have_read_only_access(site, create_operation, api_server):
    operation = create_operation({"name": "q"})
    editor = User.objects.create_user("editor", is_staff=True)
    editor.user_permissions.set(Permission.objects.filter(content_type__app_label="http"))
    client = site.create_session_client("editor")
    for record, view_name in [(operation, "try"), (operation.connection, "pick")]:
        url = f"/admin/http/{record._meta.model_name}/{record.pk}"
        assert client.get(f"{url}/change/").status_code == 200
        for action in ("change", "delete", view_name):
            assert client.post(f"{url}/{action}/").status_code == 403
    assert api_server.requests == []


def test_try_view_requires_a_grant_and_is_audited(superuser, create_operation, api_server):
    response = superuser.post(f"/admin/http/operation/{create_operation().pk}/try/")
    assert "roles may use crm" in response.text and api_server.requests == []
    assert AuditEntry.objects.get(action="call.denied").entry_point == "admin"


def test_manually_added_operation_is_validated_renamed_and_deleted(superuser, connection):
    form = model_to_dict(Operation(connection=connection), exclude=["id", "changes_data"])
    form |= {"name": "one", "description": "One.", "path": "/things/{id}", "fields": "id"}
    form |= {"arguments-TOTAL_FORMS": 0, "arguments-INITIAL_FORMS": 0}
    for invalid_fields, expected_error in [
        ({"name": "run_sql"}, "already exists"),
        ({"fields": "a["}, "JMESPath"),
        ({"fields": ""}, "at least one"),
        ({"method": "DELETE", "changes_data": False}, "Only GET and POST"),
        ({"paging": "offset", "rows_at": "@"}, "one argument that paging fills"),
        ({"paging": "offset", "rows_at": "items[?open]"}, "cannot filter"),
    ]:
        assert (
            expected_error
            in superuser.post("/admin/http/operation/add/", data=form | invalid_fields).text
        )
    superuser.post("/admin/http/operation/add/", data=form)
    operation = Operation.objects.get()
    assert [argument.name for argument in operation.arguments.all()] == ["id"]

    superuser.post(f"/admin/http/operation/{operation.pk}/change/", data=form | {"name": "two"})
    assert Tool.objects.get(provider="http").name == "two"
    superuser.post(f"/admin/http/connection/{connection.pk}/delete/", data={"post": "yes"})
    assert not Tool.objects.filter(provider="http").exists()
