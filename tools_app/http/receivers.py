from typing import Any

from django.db.models.signals import post_delete, post_save
from django.dispatch import receiver

from tools_app.definitions.providers import invalidate_specs
from tools_app.http.models import Argument, Operation
from tools_app.models import Tool


@receiver([post_save, post_delete], sender=Argument)
def update_tool_revision(instance: Argument, **kwargs: Any) -> None:
    invalidate_specs(Tool.objects.filter(operation=instance.operation_id))


@receiver(post_delete, sender=Operation)
def delete_tool(instance: Operation, **kwargs: Any) -> None:
    """Delete the tool and its grants, so that a new operation of the same name inherits none."""
    Tool.objects.filter(pk=instance.tool_id).delete()
