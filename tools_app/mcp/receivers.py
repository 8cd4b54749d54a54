from typing import Any

from django.db.models.signals import post_delete
from django.dispatch import receiver

from tools_app.mcp.models import RemoteTool
from tools_app.models import Tool


@receiver(post_delete, sender=RemoteTool)
def delete_tool(instance: RemoteTool, **kwargs: Any) -> None:
    # Otherwise a new server of the same name would inherit the tool's grants.
    Tool.objects.filter(pk=instance.tool_id).delete()
