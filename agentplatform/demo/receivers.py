"""Signal receivers that keep a loaded demo's sales data and grants up to date."""

from typing import Any

from django.contrib.auth.models import Group
from django.dispatch import receiver

from agentplatform.accounts.first_user import ADMINISTRATORS_ROLE_NAME
from agentplatform.core.signals import site_prepared, site_restored
from agentplatform.demo import tasks
from agentplatform.demo.models import DemoObject
from agentplatform.demo.seed import sales_data
from audit_app.recording import Actor
from tools_app.access.grants import grant_permissions
from tools_app.database.models import DataSource
from tools_app.models import Tool
from tools_app.signals import tools_discovered


@receiver(site_prepared)
def refresh_sales_data(**kwargs: Any) -> None:
    tasks.refresh_sales_data()


@receiver(site_restored)
def recreate_sales_database(**kwargs: Any) -> None:
    """Recreate the demo's sales database in DATA_DIR, because backups exclude data sources."""
    for demo_object in DemoObject.objects.filter(model=DataSource._meta.label):
        sales_data.write_database()
        DataSource.objects.filter(pk=demo_object.record_id).update(
            url=f"sqlite:///{sales_data.get_database_path()}"
        )


@receiver(tools_discovered)
def grant_new_tools_to_administrators(tools: list[Tool], **kwargs: Any) -> None:
    if DemoObject.objects.exists() and (
        role := Group.objects.filter(name=ADMINISTRATORS_ROLE_NAME).first()
    ):
        grant_permissions(role, tools, Actor.for_system())
