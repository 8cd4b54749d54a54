import pytest
from django.contrib.auth.models import Group, User

from agentplatform.core.backoff import Backoff
from tests.conftest import SYSTEM
from tests.tools_app.http.fake_server import run_fake_server
from tools_app.access.grants import grant_permissions
from tools_app.http import client
from tools_app.http.models import Connection
from tools_app.http.operation_drafts import add_operation

API_KEY = "key-for-tests"


@pytest.fixture
def api_server(monkeypatch):
    monkeypatch.setattr(client, "BACKOFF", Backoff((0.01, 0.01)))
    with run_fake_server() as server:
        yield server


@pytest.fixture
def clerk(site):
    user = User.objects.create_user("clerk")
    user.groups.create(name="Clerks")
    user.attributes.create(name="region", value="East")
    return site.create_api_client("clerk")


@pytest.fixture
def connection(site, api_server):
    return Connection.objects.create(name="CRM", base_url=f"{api_server.url}/api", secret=API_KEY)


@pytest.fixture
def create_operation(connection, clerk):
    """Return a factory that creates an operation, named `crm` by default, granted to `clerk`."""

    def create(*arguments, **fields):
        defaults = {"name": "crm", "description": "Use the CRM.", "path": "/things", "fields": "id"}
        operation = add_operation(connection, defaults | fields | {"arguments": arguments}, SYSTEM)
        grant_permissions(Group.objects.get(name="Clerks"), [operation.tool], SYSTEM)
        return operation

    return create


def update_fields(instance, **fields):
    for name, value in fields.items():
        setattr(instance, name, value)
    instance.save()


REGION_ARGUMENT = {"name": "region", "source": "attribute", "value": "region"}
