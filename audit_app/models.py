import hashlib
import json  # Stored entry hashes depend on this module's exact output.
from collections.abc import Sequence
from typing import Any, NoReturn

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from agentplatform.core.db.compiled_queries import allow_compiled_writes
from audit_app.actions import Action, EntryPoint


class ImmutableEntryError(Exception):
    """Raised on an attempt to update or delete an audit entry."""


class AuditEntryQuerySet(models.QuerySet["AuditEntry"]):
    def update(self, **changes: Any) -> NoReturn:
        raise ImmutableEntryError

    def delete(self) -> NoReturn:
        raise ImmutableEntryError


@allow_compiled_writes
class AuditEntry(models.Model):
    """One audited event. Actor and target are not foreign keys, so an entry outlives both."""

    audit_type = "audit_app.entry"

    at = models.DateTimeField(_("time"), default=timezone.now)
    action = models.CharField(_("action"), max_length=32, choices=Action)
    actor = models.CharField(_("who"), max_length=150)
    actor_id = models.BigIntegerField(_("user id"), null=True)
    entry_point = models.CharField(_("entry point"), max_length=16, choices=EntryPoint)
    trace_id = models.CharField(_("trace"), max_length=36)
    target_type = models.CharField(_("target type"), max_length=100, blank=True)
    target_id = models.CharField(_("target id"), max_length=128, blank=True)
    target = models.CharField(_("target"), max_length=200, blank=True)
    outcome = models.CharField(_("outcome"), max_length=20, blank=True)
    reason = models.TextField(_("reason"), blank=True)
    arguments = models.JSONField(_("arguments"), null=True)
    sql = models.TextField(_("SQL"), blank=True)
    row_count = models.BigIntegerField(_("rows"), null=True)
    duration_ms = models.FloatField(_("time taken (ms)"), null=True)
    details = models.JSONField(_("details"), null=True)
    # The ChainBlock number. Set once, by a periodic task.
    seal = models.BigIntegerField(_("seal"), null=True)

    objects = AuditEntryQuerySet.as_manager()

    class Meta:
        db_table = "audit_app_entry"
        verbose_name = _("audit entry")
        verbose_name_plural = _("audit entries")
        default_permissions = ["view"]
        permissions = [
            ("review_entry", _("Can flag and annotate audit entries")),
            ("export_entry", _("Can export audit entries")),
            ("view_metrics", _("Can read /metrics")),
        ]
        # Each index adds write cost to every turn. They are declared here because db_index=True on
        # a text column creates two indexes on PostgreSQL.
        indexes = [
            models.Index(fields=["at"], name="entry_time"),
            models.Index(fields=["actor", "at"], name="entry_actor"),
            models.Index(fields=["action", "at"], name="entry_action"),
            models.Index(fields=["trace_id"], name="entry_trace"),
            models.Index(fields=["id"], condition=models.Q(seal=None), name="entry_unsealed"),
        ]

    def __str__(self) -> str:
        return f"{self.get_action_display()}: {self.target}"

    def save(self, *args: Any, **kwargs: Any) -> None:
        if not self._state.adding:
            raise ImmutableEntryError
        super().save(*args, **kwargs)

    def delete(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ImmutableEntryError


class Flag(models.Model):
    """Marks an entry for review. Who flagged it, and why, is recorded in a separate audit entry."""

    audit_type = "audit_app.flag"

    entry = models.OneToOneField(AuditEntry, models.PROTECT, primary_key=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.pk)


class ChainBlock(models.Model):
    """One signed block of the audit log's hash chain."""

    audit_type = "audit_app.seal"

    number = models.BigIntegerField(primary_key=True)
    at = models.DateTimeField()
    previous = models.CharField(max_length=64)  # The digest of the previous block.
    entries = models.JSONField()  # [entry id, fingerprint] pairs.
    # On a block appended by pruning, the number of the last block that was deleted.
    pruned_through = models.BigIntegerField(default=0, db_index=True)
    signature = models.CharField(max_length=64)

    class Meta:
        db_table = "audit_app_seal"
        default_permissions = ()
        ordering = ["number"]

    def __str__(self) -> str:
        """Return NUMBER:DIGEST, the format that `verify_audit` prints and accepts as --head."""
        return f"{self.number}:{self.digest}"

    @property
    def digest(self) -> str:
        """An unkeyed hash, so that a saved head stays valid after SECRET_KEY is rotated."""
        return compute_digest(
            [self.number, self.at, self.previous, self.entries, self.pruned_through]
        )


def compute_digest(values: Sequence[Any]) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()
