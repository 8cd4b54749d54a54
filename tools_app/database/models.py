from typing import Any
from uuid import uuid4

from django.contrib.auth.models import Group
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils.translation import gettext_lazy as _

from agentplatform.core.timezones import validate_timezone
from tools_app.fields import HasSecret


class DataSource(HasSecret):
    """An external database. Its password is stored encrypted in `secret`, not in `url`."""

    audit_type = "database.source"

    endpoint_fields = ("url",)

    name = models.SlugField(_("name"), unique=True, allow_unicode=True)
    description = models.CharField(_("description"), max_length=300, blank=True)
    enabled = models.BooleanField(_("enabled"), default=True)
    url = models.CharField(
        _("address"),
        max_length=1000,
        help_text=_(
            "Such as postgresql://reader@db.example.com/sales, mysql://reader@db.example.com/sales "
            "or sqlite:////srv/sales.db. Use an account that can only read."
        ),
    )
    timezone = models.CharField(
        _("time zone of its timestamps"),
        max_length=64,
        blank=True,
        validators=[validate_timezone],
        help_text=_("For those stored without one, such as UTC. Empty means the site's own."),
    )
    row_cap = models.PositiveIntegerField(
        _("row cap"), default=1000, validators=[MinValueValidator(1), MaxValueValidator(100_000)]
    )
    time_limit = models.FloatField(
        _("time limit (seconds)"),
        default=3,
        validators=[MinValueValidator(0.1), MaxValueValidator(600)],
        help_text=_("The database stops a query after this long. Each tool has its own limit too."),
    )
    read_at = models.DateTimeField(_("schema last read"), null=True, editable=False)
    # Regenerated when the source or any of its dictionary records changes. It is part of the cache
    # keys, so every process reloads the dictionary.
    revision = models.UUIDField(default=uuid4, editable=False)
    # Set by a migration that changes how types are recorded. See `refresh_column_types`.
    has_outdated_types = models.BooleanField(default=False, editable=False)

    class Meta:
        db_table = "database_source"
        verbose_name = _("data source")
        verbose_name_plural = _("data sources")
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def save(self, *args: Any, **kwargs: Any) -> None:
        self.revision = uuid4()
        super().save(*args, **kwargs)


class DictionaryRecord(models.Model):
    class Meta:
        abstract = True

    def save(self, *args: Any, **kwargs: Any) -> None:
        super().save(*args, **kwargs)
        self.update_source_revision()

    def delete(self, *args: Any, **kwargs: Any) -> Any:
        deleted = super().delete(*args, **kwargs)
        self.update_source_revision()
        return deleted

    def update_source_revision(self) -> None:
        table: Any = getattr(self, "table", self)
        DataSource.objects.filter(pk=table.source_id).update(revision=uuid4())


class ReflectedRecord(DictionaryRecord):
    """A table or column reflected from the database, with a description and synonyms from staff."""

    name = models.CharField(_("name"), max_length=255, editable=False)
    comment = models.TextField(_("comment in the database"), blank=True, editable=False)
    description = models.CharField(_("description"), max_length=500, blank=True)
    synonyms = models.CharField(
        _("synonyms"), max_length=300, blank=True, help_text=_("Separated by commas.")
    )
    # A dropped table or column keeps its record, descriptions and access rules, because a nightly
    # load may drop and recreate it. If it returns, those rules are suspended until confirmed.
    missing = models.BooleanField(_("gone from the database"), default=False, editable=False)

    class Meta:
        abstract = True


class Table(ReflectedRecord):
    audit_type = "database.table"

    source = models.ForeignKey(
        DataSource, models.CASCADE, related_name="tables", editable=False, verbose_name=_("source")
    )
    schema = models.CharField(max_length=255, editable=False)
    label = models.CharField(_("table"), max_length=511, db_index=True, editable=False)
    is_view = models.BooleanField(_("view"), default=False, editable=False)
    cache_seconds = models.PositiveIntegerField(
        _("cache (seconds)"),
        default=0,
        help_text=_("Reuse the rows of an identical query, under identical rights, for this long."),
    )

    class Meta:
        verbose_name = _("table")
        verbose_name_plural = _("tables")
        constraints = [
            models.UniqueConstraint(fields=["source", "schema", "name"], name="table_name")
        ]

    def __str__(self) -> str:
        return self.label


class Column(ReflectedRecord):
    audit_type = "database.column"

    table = models.ForeignKey(Table, models.CASCADE, related_name="columns")
    position = models.PositiveIntegerField(editable=False)
    kind = models.CharField(_("kind"), max_length=10, editable=False)
    details = models.JSONField(default=dict, editable=False)  # The rest of its `ColumnInfo` type.
    scale = models.PositiveSmallIntegerField(default=0, editable=False)
    zoned = models.BooleanField(default=False, editable=False)  # Time-zone-aware column type.
    nullable = models.BooleanField(default=True, editable=False)
    primary_key = models.BooleanField(default=False, editable=False)
    meanings = models.TextField(
        _("value meanings"), blank=True, help_text=_("One a line, as: East China = SH, JS, ZJ")
    )

    class Meta:
        verbose_name = _("column")
        verbose_name_plural = _("columns")
        ordering = ["position"]
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["table", "name"], name="column_name")]

    def __str__(self) -> str:
        return self.name


class Relation(DictionaryRecord):
    """A many-to-one link from a row to at most one row of the `target` table."""

    audit_type = "database.relation"

    table = models.ForeignKey(Table, models.CASCADE, related_name="relations")
    name = models.CharField(_("name"), max_length=255)
    columns = models.JSONField(_("columns here"))
    target = models.ForeignKey(Table, models.CASCADE, related_name="+", verbose_name=_("leads to"))
    target_columns = models.JSONField(_("columns there"))

    class Meta:
        verbose_name = _("relation")
        verbose_name_plural = _("relations")
        ordering = ["name"]
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["table", "name"], name="relation_name")]

    def __str__(self) -> str:
        return self.name


class Metric(DictionaryRecord):
    audit_type = "database.metric"

    table = models.ForeignKey(Table, models.CASCADE, related_name="metrics")
    name = models.CharField(_("name"), max_length=100)
    formula = models.CharField(
        _("formula"), max_length=500, help_text=_("Such as sum(paid) / sum(billed)")
    )
    description = models.CharField(_("description"), max_length=300, blank=True)

    class Meta:
        verbose_name = _("metric")
        verbose_name_plural = _("metrics")
        ordering = ["name"]
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["table", "name"], name="metric_name")]

    def __str__(self) -> str:
        return self.name


class VerifiedQuery(DictionaryRecord):
    """A question with SQL that a data steward has checked. It is an example, and grants nothing."""

    audit_type = "database.verifiedquery"

    source = models.ForeignKey(
        DataSource, models.CASCADE, related_name="verified_queries", verbose_name=_("source")
    )
    question = models.CharField(
        _("question"), max_length=300, help_text=_("As someone would ask it.")
    )
    sql = models.TextField(
        "SQL", max_length=4000, help_text=_("Write $name for a value that can change.")
    )
    parameters = models.TextField(
        _("parameters"),
        max_length=2000,
        blank=True,
        help_text=_("One a line, with its usual value, as: month = last_month"),
    )
    notes = models.TextField(
        _("notes"),
        max_length=1000,
        blank=True,
        help_text=_("What the model and users should know, such as what is left out and why."),
    )

    class Meta:
        verbose_name = _("verified query")
        verbose_name_plural = _("verified queries")
        ordering = ["question"]

    def __str__(self) -> str:
        return self.question


class Mask(models.TextChoices):
    CLEAR = "clear", _("Shown")
    PARTIAL = "partial", _("Partly masked")
    RECIPIENT = "recipient", _("Mail recipient only")
    FULL = "full", _("Fully masked")


class TableAccessRule(models.Model):
    """The columns and rows of one table that one role may read. No rule means no access."""

    audit_type = "database.access"

    role = models.ForeignKey(Group, models.CASCADE, related_name="+")
    table = models.ForeignKey(Table, models.CASCADE, related_name="accesses")
    columns = models.JSONField()  # {name: mask}; a column that is not listed is not readable.
    row_filter = models.TextField(blank=True)
    # Moved out of `columns` by a schema change that could widen access, until staff restore them.
    # While `columns` is empty, the rule grants nothing.
    suspended_columns = models.JSONField(default=dict)

    class Meta:
        db_table = "database_access"
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["role", "table"], name="one_access")]

    def __str__(self) -> str:
        return f"{self.role}: {self.table}"
