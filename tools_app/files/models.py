from django.conf import settings
from django.db import models
from django.utils import timezone

from templates_app.models import StoredFile
from tools_app.models import Result


class Upload(models.Model):
    """A file that a user uploaded. Only its owner can use it."""

    audit_type = "files.upload"

    file = models.OneToOneField(StoredFile, models.CASCADE, primary_key=True, related_name="+")
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    result = models.ForeignKey(Result, models.SET_NULL, null=True, related_name="+")
    summary = models.TextField()  # The upload's prompt line, precomputed to keep turns fast.
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.file.name
