from uuid import uuid4

from django.db import models

from tools_app.fields import HasSecret


class Site(HasSecret):
    """A singleton row that the startup checks compare against.

    Its id is also saved in the file storage, and its secret decrypts only with the site's secret
    key.
    """

    audit_type = "hosting.site"

    id = models.UUIDField(primary_key=True, default=uuid4)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"site {self.pk}"
