"""Publish, roll back and diff the versions of `Publishable` models."""

from difflib import unified_diff
from typing import Any

from django.db import transaction

from agentplatform.core.db.compiled_queries import CompiledQuery
from audit_app import recording
from audit_app.actions import Action
from audit_app.recording import Actor
from templates_app.models import Publishable, Version

query_version = CompiledQuery(lambda pk: Version.objects.filter(pk=pk))


@transaction.atomic
def publish_version(
    record: Publishable, actor: Actor, content: dict[str, Any] | None = None
) -> Version:
    """Publish `content` (by default the draft). If it is unchanged, return the current version."""
    records = type(record)._default_manager.filter(pk=record.pk)
    record.published = records.select_for_update().get().published
    content = content or record.get_draft()
    if record.published and record.published.content == content:
        return record.published
    record.published = version = Version.objects.create(
        series=record.series,
        number=record.published.number + 1 if record.published else 1,
        name=record.name,
        content=content,
        published_by=actor.name,
    )
    records.update(published=version)
    recording.record_entry(
        Action.VERSION_PUBLISHED, actor, record, details={"version": version.number}
    )
    return version


@transaction.atomic
def roll_back_version(record: Publishable, number: int, actor: Actor) -> Version:
    """Republish version `number`. Also reset the draft, unless it has unpublished changes."""
    content = Version.objects.get(series=record.series, number=number).content
    if not record.has_unpublished_changes():
        record.restore_draft(content)
    return publish_version(record, actor, content)


def diff_content(model: Any, before: dict[str, Any], after: dict[str, Any]) -> dict[str, list[str]]:
    """Return {field label: unified diff lines} for each field that differs."""

    def format_lines(field: Any, value: Any) -> list[str]:
        if not value:
            return []
        if field.one_to_many:
            return [
                f"{key}: {line}"
                for part in value
                for key in part
                for line in str(part[key]).splitlines()
            ]
        if field.is_relation:
            keys = value if field.many_to_many else [value]
            records = field.related_model.objects.in_bulk(keys)
            return [f"{records.get(key, '?')} (#{key})" for key in keys]
        return str(value).splitlines()

    changes = {}
    for name, value in after.items():
        field = model._meta.get_field(name)
        label = (
            getattr(field, "verbose_name", None) or field.related_model._meta.verbose_name_plural
        )
        changes[label] = list(
            unified_diff(format_lines(field, before.get(name)), format_lines(field, value), n=1)
        )[3:]
    return {label: diff_lines for label, diff_lines in changes.items() if diff_lines}
