"""Role grants, stored as django-guardian object permissions on groups.

Grants are queried on every use. `user.has_perm` is not used, because it caches permissions and
returns True for every superuser.
"""

from collections.abc import Iterable
from functools import cache
from typing import Any

from django.contrib.auth.models import Group, User
from django.db import transaction
from django.db.models import Exists, Model, OuterRef, QuerySet
from guardian.shortcuts import assign_perm, remove_perm

from agentplatform.core.db.compiled_queries import CompiledQuery
from audit_app import recording
from audit_app.actions import Action
from audit_app.recording import Actor
from tools_app.models import Grant

USE, APPROVE, ANSWER = "use", "approve", "answer"


def list_grantable_models() -> list[Any]:
    return [
        grant_model.content_object.field.related_model for grant_model in Grant.__subclasses__()
    ]


def get_permission_codename(model: type[Model], verb: str = USE) -> str:
    return f"{verb}_{model._meta.model_name}"


def get_user_grants(model: Any, user_id: Any) -> QuerySet[Grant]:
    return model.grants.field.model.objects.filter(
        permission__codename=get_permission_codename(model),
        group__user=user_id,
        group__user__is_active=True,
    )


def get_granted_queryset[M: Model](model: type[M], user_id: Any) -> QuerySet[M]:
    granted_ids = get_user_grants(model, user_id).values("content_object")
    return model._default_manager.filter(enabled=True, pk__in=granted_ids)


@cache
def compile_grant_lookup(model: type[Model], field_name: str) -> CompiledQuery[Any]:
    def filter_by_field(user_id: Any, value: Any) -> QuerySet[Model]:
        """Filter by one field without reading the user's other grants, which can be hundreds."""
        is_granted = Exists(get_user_grants(model, user_id).filter(content_object=OuterRef("pk")))
        return model._default_manager.filter(is_granted, enabled=True, **{field_name: value})

    return CompiledQuery(
        filter_by_field
        if field_name
        else lambda user_id, _value: get_granted_queryset(model, user_id)
    )


def list_granted_objects[M: Model](model: type[M], user: User, **lookup: Any) -> list[M]:
    """Return the enabled objects that `user`'s roles may use. `lookup` takes at most one field."""
    field_name, value = next(iter(lookup.items()), ("", None))
    return compile_grant_lookup(model, field_name)(user.pk, value)


def get_granted_roles(record: Any) -> QuerySet[Group]:
    grants = record.grants.filter(permission__codename=get_permission_codename(type(record)))
    return Group.objects.filter(pk__in=grants.values("group"))


def get_role_objects[M: Model](role: Group, model: type[M], verb: str = USE) -> QuerySet[M]:
    codename = get_permission_codename(model, verb)
    return model._default_manager.filter(grants__group=role, grants__permission__codename=codename)


@transaction.atomic
def grant_permissions(role: Group, records: Iterable[Model], actor: Actor, verb: str = USE) -> None:
    for record in records:
        assign_perm(get_permission_codename(type(record), verb), role, record)
        recording.record_entry(
            Action.GRANT_ADDED, actor, record, details={"role": role.name, "to": verb}
        )


@transaction.atomic
def revoke_permissions(
    role: Group, records: Iterable[Model], actor: Actor, verb: str = USE
) -> None:
    for record in records:
        remove_perm(get_permission_codename(type(record), verb), role, record)
        recording.record_entry(
            Action.GRANT_REMOVED, actor, record, details={"role": role.name, "to": verb}
        )
