"""External user accounts. The role comes from the issuer, and the attributes from the JWT."""

from secrets import token_hex
from typing import Any

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.utils.text import slugify
from django.utils.translation import gettext as _
from rest_framework.exceptions import AuthenticationFailed, PermissionDenied

from agentplatform.accounts.models import (
    MAX_SUBJECT_LENGTH,
    ClaimMappingModel,
    ExternalUser,
    Issuer,
)
from agentplatform.core.db.compiled_queries import CompiledQuery
from agentplatform.core.locks import lock_user_row
from audit_app import recording
from audit_app.actions import Action, EntryPoint
from audit_app.recording import Actor
from tools_app.access.user_attributes import query_attributes
from tools_app.execution.approval_rules import get_approver_grants
from tools_app.json_values import sanitize_text
from tools_app.models import Attribute

# No form accepts a colon in a username, so this prefix identifies external users without a query.
USERNAME_PREFIX = "outside:"
NO_ASSISTANT_ID = -1

AttributePairs = set[tuple[str, str]]

query_role_memberships = CompiledQuery(lambda user: User.groups.through.objects.filter(user=user))
query_approver_grants = CompiledQuery(lambda role: get_approver_grants().filter(group=role))


@CompiledQuery
def query_user_by_subject(issuer_id: Any, subject: Any) -> QuerySet[User]:
    return User.objects.filter(externaluser__issuer=issuer_id, externaluser__subject=subject)


@CompiledQuery
def query_user_issuer(user_id: Any) -> QuerySet[Issuer]:
    issuer_ids = ExternalUser.objects.filter(pk=user_id).values("issuer")
    return Issuer.objects.filter(enabled=True, pk__in=issuer_ids)


def is_external_user(user: User) -> bool:
    return user.username.startswith(USERNAME_PREFIX)


def get_allowed_assistant_id(user: User) -> int | None:
    """Return the id of the only assistant that an external user may use, or None for staff.

    Return NO_ASSISTANT_ID, which matches no row, if the issuer is disabled or has no assistant.
    """
    if not is_external_user(user):
        return None
    return (
        next((issuer.assistant_id for issuer in query_user_issuer(user.pk)), None)
        or NO_ASSISTANT_ID
    )


def get_subject(claims: dict[str, Any]) -> str:
    subject = claims["sub"]
    if not 0 < len(subject) <= MAX_SUBJECT_LENGTH or sanitize_text(subject) != subject:
        raise make_invalid_claim_error("sub")
    return subject


def provision_external_user(issuer: Issuer, claims: dict[str, Any]) -> User:
    subject = get_subject(claims)
    # A role with an approver grant would let each external user see the others' calls.
    if not (issuer.role_id and issuer.assistant_id) or query_approver_grants(issuer.role_id):
        raise PermissionDenied(
            _("This issuer needs an assistant, and a role that approves nobody else's calls.")
        )
    attributes = extract_attributes(issuer, claims)
    user = next(iter(query_user_by_subject(issuer.pk, subject)), None) or create_external_user(
        issuer, subject
    )
    if not user.is_active:
        raise AuthenticationFailed(_("This account is blocked."))
    role_ids = [membership.group_id for membership in query_role_memberships(user.pk)]
    if role_ids != [issuer.role_id] or set(query_attributes(user.pk)) != attributes:
        sync_external_user(user, issuer, attributes)
    return user


def make_invalid_claim_error(claim: str) -> AuthenticationFailed:
    return AuthenticationFailed(_("This token's “%s” claim is invalid.") % claim)


def extract_attributes(issuer: ClaimMappingModel, claims: dict[str, Any]) -> AttributePairs:
    """Return the (name, value) attribute pairs that `issuer` maps from `claims`.

    A missing claim yields no attribute, so a row filter that needs it matches no rows.
    """
    attributes = set()
    for name, path in issuer.parse_claim_mapping():
        claim = get_claim(claims, path)
        for value in claim if isinstance(claim, list) else [claim]:
            if value is None or value == "":
                continue
            text = str(value).lower() if isinstance(value, bool) else str(value)
            if not isinstance(value, str | int) or sanitize_text(text) != text:
                raise make_invalid_claim_error(path)
            try:
                Attribute(name=name, value=text).full_clean(["user"], validate_unique=False)
            except ValidationError:
                raise make_invalid_claim_error(path) from None
            attributes.add((name, text))
    return attributes


def get_claim(claims: Any, path: str) -> Any:
    """Return the claim at the dotted `path`, or None.

    The whole `path` is tried as a key first, because some issuers use URLs as claim names.
    """
    if not isinstance(claims, dict):
        return None
    outer, _dot, inner = path.partition(".")
    return claims[path] if path in claims else get_claim(claims.get(outer), inner)


@transaction.atomic
def create_external_user(issuer: Issuer, subject: str) -> User:
    username = f"{USERNAME_PREFIX}{issuer.name}:{slugify(subject)[:40]}:{token_hex(4)}"
    external_user, is_new = ExternalUser.objects.get_or_create(
        issuer=issuer, subject=subject, defaults={"username": username}
    )
    user = User.objects.get(pk=external_user.pk)
    if is_new:
        actor = Actor.for_user(user, EntryPoint.EXTERNAL_USER)
        recording.record_entry(Action.RECORD_ADDED, actor, user, details={"issuer": issuer.name})
    return user


@transaction.atomic
def sync_external_user(user: User, issuer: Issuer, attributes: AttributePairs) -> None:
    lock_user_row(user)
    user.groups.set([issuer.role_id])  # type: ignore[list-item]
    Attribute.objects.filter(user=user).delete()
    Attribute.objects.bulk_create(Attribute(user=user, name=n, value=v) for n, v in attributes)
    details = {
        "role": str(issuer.role),
        "attributes": sorted({name for name, _value in attributes}),
    }
    recording.record_entry(
        Action.RECORD_CHANGED, Actor.for_system(EntryPoint.EXTERNAL_USER), user, details=details
    )
