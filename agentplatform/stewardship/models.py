from django.conf import settings
from django.db import models
from django.utils import timezone

from tools_app.database.models import Table


class DescriptionDraft(models.Model):
    """Descriptions that a model has drafted for one table. None is used until staff accept it."""

    audit_type = "stewardship.descriptiondraft"

    table = models.OneToOneField(Table, models.CASCADE, related_name="+")
    requested_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    requested_at = models.DateTimeField(default=timezone.now)
    is_finished = models.BooleanField(default=False)
    error = models.TextField(blank=True)
    descriptions = models.JSONField(default=dict)  # By column name. The table's own key is "".

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.table)
