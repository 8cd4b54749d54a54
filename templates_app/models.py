from typing import Any, ClassVar

from django.core.exceptions import ValidationError
from django.db import models
from django.utils import timezone
from django.utils.crypto import get_random_string
from django.utils.translation import gettext_lazy as _

from audit_app.recording import get_audit_type
from templates_app.validation import find_template_errors


def generate_short_id(prefix: str) -> str:
    """Return a random id that a language model can copy: short, with no look-alike characters."""
    return prefix + get_random_string(11, "abcdefghjkmnpqrstuvwxyz23456789")


def generate_file_id() -> str:
    return generate_short_id("f")


class StoredFile(models.Model):
    """An immutable file. Files with identical content share one blob in storage."""

    audit_type = "templates_app.storedfile"

    id = models.CharField(primary_key=True, max_length=12, default=generate_file_id)
    name = models.CharField(max_length=255)
    content_type = models.CharField(max_length=150)
    size = models.BigIntegerField()
    content = models.FileField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name

    def read(self) -> bytes:
        with self.content.storage.open(str(self.content)) as file:
            return file.read()


class Version(models.Model):
    """A snapshot of a record's draft at publication. It is kept after the record is deleted."""

    audit_type = "templates_app.version"

    series = models.CharField(max_length=120)
    number = models.PositiveIntegerField()
    name = models.CharField(max_length=100)
    content = models.JSONField()
    published_by = models.CharField(max_length=150)
    published_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["series", "number"], name="version_number")]

    def __str__(self) -> str:
        return f"{self.name} v{self.number}"


def get_related_values(manager: Any, *fields: str) -> list[dict[str, Any]]:
    """Return the equivalent of `manager.values(*fields)`, using the prefetch cache."""
    return [{name: getattr(instance, name) for name in fields} for instance in manager.all()]


class Publishable(models.Model):
    """A model whose own fields are a draft. Only its published version is used."""

    versioned_fields: ClassVar[tuple[str, ...]]

    name = models.SlugField(
        _("name"),
        max_length=100,
        unique=True,
        allow_unicode=True,
        help_text=_("Letters, digits and underscores, such as thank_you."),
    )
    description = models.CharField(_("description"), max_length=300, blank=True)
    published = models.ForeignKey(
        Version, models.PROTECT, null=True, editable=False, related_name="+"
    )

    class Meta:
        abstract = True
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def series(self) -> str:
        return f"{get_audit_type(self)}:{self.pk}"

    def get_draft(self) -> dict[str, Any]:
        return {name: self.serializable_value(name) for name in self.versioned_fields}

    def restore_draft(self, content: dict[str, Any]) -> None:
        """Overwrite the draft with `content`, clearing references to deleted records."""
        for name in self.versioned_fields:
            field: Any = self._meta.get_field(name)
            is_deleted = field.is_relation and not field.related_model.objects.filter(
                pk=content[name]
            )
            setattr(self, field.attname, None if is_deleted else content[name])
        self.save()

    def has_unpublished_changes(self) -> bool:
        return self.published is None or self.published.content != self.get_draft()


class Attachment(Publishable):
    """A named file in the library, such as the latest product manual."""

    audit_type = "templates_app.attachment"

    versioned_fields = ("file",)

    file = models.ForeignKey(StoredFile, models.PROTECT, editable=False, related_name="+")
    shared = models.BooleanField(
        _("for any email"),
        default=False,
        help_text=_("Anyone who sends mail may attach it. Otherwise only templates can."),
    )

    class Meta(Publishable.Meta):
        verbose_name = _("attachment")
        verbose_name_plural = _("attachments")


class Layout(Publishable):
    """The shared HTML wrapper around the body of mail and document templates."""

    audit_type = "templates_app.layout"

    versioned_fields = ("html", "file")

    html = models.TextField(
        _("HTML"),
        default='<img src="{{ logo }}" alt="" height="40">\n{{ content }}',
        help_text=_(
            "Write {{ content }} where the template goes, and {{ logo }} as an image's src."
        ),
    )
    file = models.ForeignKey(
        StoredFile, models.PROTECT, null=True, editable=False, related_name="+"
    )

    class Meta(Publishable.Meta):
        verbose_name = _("layout")
        verbose_name_plural = _("layouts")


class Template(Publishable):
    enabled = models.BooleanField(_("enabled"), default=True)
    layout = models.ForeignKey(
        Layout, models.PROTECT, null=True, blank=True, related_name="+", verbose_name=_("layout")
    )
    samples = models.TextField(
        _("variables"),
        blank=True,
        help_text=_(
            "One per line, with a sample, as: name = Acme. For a list of a recipient's rows, write "
            "each column as: rows.amount = 12.50 | 300"
        ),
    )
    html = models.TextField(
        _("HTML"),
        blank=True,
        help_text=_(
            "Write {{ name }} or ${name} where a value goes, and {{ table }} for all the rows."
        ),
    )

    class Meta(Publishable.Meta):
        abstract = True

    def clean(self) -> None:
        parts = {name: getattr(self, name, "") for name in ("subject", "html", "text")}
        if errors := find_template_errors(parts, self.samples):
            raise ValidationError(errors)
        if not (parts["html"] or parts["text"]):
            raise ValidationError({"html": _("The body is empty.")})


class DocumentTemplate(Template):
    audit_type = "templates_app.documenttemplate"

    versioned_fields = ("html", "samples", "layout", "landscape")

    landscape = models.BooleanField(_("landscape"), default=False)

    class Meta(Template.Meta):
        verbose_name = _("document template")
        verbose_name_plural = _("document templates")
        permissions = [("use_documenttemplate", _("Can make PDFs from this template"))]


class MailTemplate(Template):
    audit_type = "templates_app.mailtemplate"

    versioned_fields = (
        *("subject", "html", "text", "samples", "layout", "document"),
        *("allow_subject", "variant_by", "weight"),
    )

    subject = models.CharField(_("subject"), max_length=300)
    allow_subject = models.BooleanField(_("senders may replace the subject"), default=False)
    text = models.TextField(
        _("text"), blank=True, help_text=_("Leave empty to derive it from the HTML.")
    )
    attachments = models.ManyToManyField(Attachment, blank=True, verbose_name=_("attachments"))
    document = models.ForeignKey(
        DocumentTemplate,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="+",
        verbose_name=_("PDF for each recipient"),
    )
    variant_by = models.CharField(
        _("choose a variant by"),
        max_length=100,
        blank=True,
        help_text=_("A variable, such as language. Leave empty to choose by weight."),
    )
    weight = models.PositiveSmallIntegerField(_("weight of the original"), default=1)

    class Meta(Template.Meta):
        verbose_name = _("mail template")
        verbose_name_plural = _("mail templates")
        permissions = [("use_mailtemplate", _("Can send this template"))]

    def get_draft(self) -> dict[str, Any]:
        return super().get_draft() | {
            "attachments": sorted(attachment.pk for attachment in self.attachments.all()),
            "variants": get_related_values(self.variants, *Variant.versioned_fields),
        }

    def restore_draft(self, content: dict[str, Any]) -> None:
        super().restore_draft(content)
        self.attachments.set(Attachment.objects.filter(pk__in=content["attachments"]))
        self.variants.all().delete()
        for variant in content["variants"]:
            self.variants.create(**variant)


class Variant(models.Model):
    """Alternative content for a mail template. Empty fields fall back to the template's."""

    audit_type = "templates_app.variant"

    versioned_fields = ("name", "when", "weight", "subject", "html", "text")

    template = models.ForeignKey(MailTemplate, models.CASCADE, related_name="variants")
    name = models.CharField(_("name"), max_length=50)
    when = models.CharField(
        _("for the values"), max_length=300, blank=True, help_text=_("Separated by commas.")
    )
    weight = models.PositiveSmallIntegerField(_("weight"), default=1)
    subject = models.CharField(_("subject"), max_length=300, blank=True)
    html = models.TextField(_("HTML"), blank=True)
    text = models.TextField(_("text"), blank=True)

    class Meta:
        verbose_name = _("variant")
        verbose_name_plural = _("variants")
        ordering = ["name"]
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["template", "name"], name="variant_name")]

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        parts = {"subject": self.subject, "html": self.html, "text": self.text}
        if errors := find_template_errors(parts, self.template.samples):
            raise ValidationError(errors)
