import pytest

from tests.routes.api_factories import ApiObjects
from tools_app.database.models import DataSource
from tools_app.models import ApprovalRule, Quota, Tool


@pytest.fixture
def make_api_objects(example, model):
    """Return a factory of `ApiObjects` for an owner. Every email requires a second approver."""
    ApprovalRule.objects.create(tool=Tool.objects.get(name="send_email"), past=0)
    Quota.objects.update(amount=10**6)
    source = DataSource.objects.get(name="sales")
    source.verified_queries.create(question="Regions", sql="SELECT name FROM regions")
    manager = example.create_api_client("manager")
    return lambda owner: ApiObjects(owner, manager, model)
