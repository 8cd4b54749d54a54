"""Writes the audit log. Call `record_entry` in the transaction that makes the audited change."""

import re
from collections.abc import Container
from dataclasses import dataclass, field, replace
from typing import Any, Self
from uuid import uuid4

from django.db import transaction
from django.db.models import Model, QuerySet

from agentplatform.core.db.compiled_queries import build_instance, insert_instance
from audit_app.actions import Action, EntryPoint
from audit_app.models import AuditEntry, Flag

REDACTED = "[redacted]"
SECRET_NAME_PATTERN = re.compile(
    r"pass(w(or)?d|phrase)|secret|token$|(api|access|private).?key|authorization|credential", re.I
)


def generate_trace_id() -> str:
    return str(uuid4())


@dataclass(frozen=True, slots=True)
class Actor:
    """The user or system behind an action, with the entry point and trace id of that action."""

    name: str
    user_id: int | None
    entry_point: str
    trace_id: str = field(default_factory=generate_trace_id)

    @classmethod
    def for_user(cls, user: Any, entry_point: str, trace_id: str = "") -> Self:
        return cls(user.get_username(), user.pk, entry_point, trace_id or generate_trace_id())

    @classmethod
    def for_system(cls, entry_point: str = EntryPoint.SYSTEM, trace_id: str = "") -> Self:
        # User names cannot contain parentheses, so no user can impersonate the system.
        return cls("(system)", None, entry_point, trace_id or generate_trace_id())


def get_audit_type(model: Model | type[Model]) -> str:
    """Return the name under which audit entries refer to `model`.

    Entries are hashed and can never be rewritten, so each model of this project declares an
    `audit_type` that survives a rename. Third-party models use their label.
    """
    return getattr(model, "audit_type", model._meta.label_lower)


def record_entry(
    action: Action, actor: Actor, target: Model | None = None, **fields: Any
) -> AuditEntry:
    """Insert an AuditEntry. `fields` may contain ids, counts and SQL, but never row values."""
    for name in fields.keys() & {"arguments", "details"}:
        fields[name] = redact_secrets(fields[name])
    if target is not None:
        fields |= {
            "target_type": get_audit_type(target),
            "target_id": str(target.pk),
            "target": str(target)[:200],
        }
    actor_fields = {
        "actor": actor.name,
        "actor_id": actor.user_id,
        "entry_point": actor.entry_point,
    }
    return insert_instance(
        build_instance(AuditEntry, action=action, trace_id=actor.trace_id, **actor_fields, **fields)
    )


def redact_secrets(value: Any, extra_keys: Container[str] = ()) -> Any:
    """Redact the top-level keys in `extra_keys`, and keys named like secrets at any depth."""
    if isinstance(value, dict):
        return {
            key: REDACTED
            if key in extra_keys or SECRET_NAME_PATTERN.search(key)
            else redact_secrets(item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [redact_secrets(item) for item in value]
    return value


def get_target_entries(target: Model, trace_id: str) -> QuerySet[AuditEntry]:
    """Return the entries for `target`. `trace_id` is required, as no index covers the target."""
    return AuditEntry.objects.filter(
        trace_id=trace_id, target_type=get_audit_type(target), target_id=str(target.pk)
    ).order_by("id")


REVIEW_ACTIONS = [Action.NOTE_ADDED, Action.FLAGGED, Action.UNFLAGGED]


@transaction.atomic
def record_review(entry: AuditEntry, action: Action, note: str, actor: Actor) -> None:
    """Record a flag or note on `entry` as another audit entry, so that it is also sealed."""
    if action == Action.FLAGGED:
        Flag.objects.get_or_create(entry=entry)
    elif action == Action.UNFLAGGED:
        Flag.objects.filter(entry=entry).delete()
    record_entry(action, replace(actor, trace_id=entry.trace_id), entry, reason=note)
