from uuid import uuid4

from django.db import models
from django.utils.translation import gettext_lazy as _

from tools_app.models import Grant


class Manual(models.Model):
    audit_type = "knowledge.manual"

    name = models.CharField(
        _("title"), max_length=200, unique=True, help_text=_("Answers cite it by this.")
    )
    enabled = models.BooleanField(_("enabled"), default=True)
    file_name = models.CharField(_("read from"), max_length=255, editable=False)
    # Changes when the passages do, which invalidates each process's cached index.
    revision = models.UUIDField(default=uuid4, editable=False)

    class Meta:
        verbose_name = _("manual")
        verbose_name_plural = _("manuals")
        ordering = ["name"]
        permissions = [("use_manual", _("Can search this manual"))]

    def __str__(self) -> str:
        return self.name


class ManualGrant(Grant):
    audit_type = "knowledge.manualgrant"

    content_object = models.ForeignKey(Manual, models.CASCADE, related_name="grants")


class Passage(models.Model):
    audit_type = "knowledge.passage"

    manual = models.ForeignKey(Manual, models.CASCADE, related_name="passages")
    place = models.TextField()  # The location in the manual, such as "page 3" or a heading.
    text = models.TextField()

    class Meta:
        ordering = ["id"]
        default_permissions = ()

    def __str__(self) -> str:
        return self.place


class Vector(models.Model):
    """The embedding of one text by one embedding model."""

    audit_type = "knowledge.vector"

    digest = models.CharField(primary_key=True, max_length=64)
    numbers = models.BinaryField()  # A unit vector, as little-endian float32 values.

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.digest
