"""OpenID Connect login. django-allauth implements the protocol; this module selects the account.

An account is matched only by provider and subject. Users can often edit their username and email
address at the provider, so neither is ever matched against an existing account.
"""

import logging
from contextlib import suppress
from datetime import timedelta
from secrets import token_urlsafe
from typing import Any, NoReturn

from allauth.account.utils import get_next_redirect_url
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter, get_adapter
from allauth.socialaccount.models import SocialApp
from allauth.socialaccount.providers.openid_connect import views
from django.contrib.auth import login
from django.contrib.auth.models import Group, User
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST
from requests import RequestException
from rest_framework.exceptions import AuthenticationFailed

from agentplatform.accounts.external_users import (
    extract_attributes,
    get_claim,
    get_subject,
    make_invalid_claim_error,
)
from agentplatform.accounts.models import Identity, SignInProvider
from agentplatform.accounts.user_sync import Profile
from agentplatform.accounts.views.login import (
    PASSWORD_BACKEND,
    get_enabled_providers,
    render_login_error,
)
from audit_app import recording
from audit_app.actions import Action, EntryPoint
from audit_app.recording import Actor
from tools_app.fields import SecretDecryptionError

logger = logging.getLogger(__name__)

# The provider is consulted only at login, so this bounds how long a change there takes to reach a
# session.
SESSION_LIFETIME = timedelta(hours=12)
FIELD_CLAIMS = {"email": "email", "first_name": "given_name", "last_name": "family_name"}

Claims = dict[str, Any]


@require_POST
def start_oidc_login(request: HttpRequest, provider_id: str) -> HttpResponse:
    get_object_or_404(get_enabled_providers(), name=provider_id)
    nonce = token_urlsafe()  # allauth sends no nonce, and some providers require one.
    try:
        return (
            get_adapter()
            .get_provider(request, provider_id)
            .redirect(
                request,
                "connect" if "connect" in request.POST else "login",
                get_next_redirect_url(request),
                data=nonce,
                auth_params={"nonce": nonce},
            )
        )
    except (RequestException, SecretDecryptionError, KeyError) as error:
        return handle_oidc_error(request, provider_id, error)


def finish_oidc_login(request: HttpRequest, provider_id: str) -> HttpResponse:
    try:
        return views.callback(request, provider_id)
    except (RequestException, SecretDecryptionError, KeyError) as error:
        return handle_oidc_error(request, provider_id, error)


def handle_oidc_error(request: HttpRequest, provider: object, cause: object) -> HttpResponse:
    logger.warning("OIDC login with provider %s failed: %r", provider, cause)
    message = _("Single sign-on failed. Try again, or contact an administrator.")
    return reject_login(request, message)


def reject_login(request: HttpRequest, message: str) -> HttpResponse:
    actor = Actor.for_system(EntryPoint.WEB)
    recording.record_entry(Action.SIGN_IN_FAILED, actor, outcome="denied", reason=message)
    return render_login_error(request, message, 403)


class OidcAdapter(DefaultSocialAccountAdapter):
    def list_apps(self, request: Any, provider: Any = None, client_id: Any = None) -> list[Any]:
        return [
            SocialApp(
                provider="openid_connect",
                provider_id=oidc_provider.name,
                name=oidc_provider.title,
                client_id=oidc_provider.client_id,
                secret=oidc_provider.secret,
                settings={
                    "server_url": oidc_provider.issuer.rstrip("/"),
                    "scope": sorted({"openid", *oidc_provider.scopes.split()}),
                    "oauth_pkce_enabled": True,
                },
            )
            for oidc_provider in get_enabled_providers().filter(name=provider)
        ]

    def populate_user(self, request: Any, sociallogin: Any, data: Any) -> User:
        return sociallogin.user

    def on_authentication_error(self, request: Any, provider: Any, **kwargs: Any) -> NoReturn:
        provider_errors = request.GET.getlist("error") + request.GET.getlist("error_description")
        cause = kwargs["exception"] or provider_errors or "no matching login state in this session"
        raise ImmediateHttpResponse(handle_oidc_error(request, provider.name, cause))

    def pre_social_login(self, request: Any, sociallogin: Any) -> NoReturn:
        """Always raise ImmediateHttpResponse, so that allauth's signup and linking never run."""
        provider = SignInProvider.objects.get(name=sociallogin.provider.app.provider_id)
        is_connecting = sociallogin.state.get("process") == "connect"
        user_to_connect = request.user if is_connecting and request.user.is_authenticated else None
        try:
            user = provision_sso_user(provider, extract_claims(sociallogin), user_to_connect)
        except AuthenticationFailed as error:
            raise ImmediateHttpResponse(reject_login(request, str(error))) from None
        login(request, user, PASSWORD_BACKEND)
        request.session.set_expiry(SESSION_LIFETIME)
        raise ImmediateHttpResponse(redirect(sociallogin.get_redirect_url(request) or "chat"))


def extract_claims(sociallogin: Any) -> Claims:
    """Validate and merge the ID token and userinfo claims. Providers put groups in either."""
    extra_data = sociallogin.account.extra_data
    id_token, userinfo = extra_data["id_token"], extra_data["userinfo"]
    if id_token.get("nonce") != sociallogin.state["data"]:
        raise make_invalid_claim_error("nonce")
    if not isinstance(id_token["sub"], str) or get_subject(id_token) != userinfo["sub"]:
        raise make_invalid_claim_error("sub")
    return id_token | userinfo


def provision_sso_user(
    provider: SignInProvider, claims: Claims, user_to_connect: User | None
) -> User:
    """Return the user for `claims`, creating or updating the account.

    `user_to_connect` is the logged-in user, if they asked to connect their account to `provider`.
    """
    no_role_message = _("None of your groups has a role on this site. Ask an administrator.")
    groups = get_claim(claims, provider.groups_claim)
    roles = provider.map_groups_to_roles(groups if isinstance(groups, list) else [groups])
    with transaction.atomic():
        identity = provider.identities.filter(subject=claims["sub"]).first()
        if user_to_connect and (identity or Identity.objects.filter(user=user_to_connect).exists()):
            raise AuthenticationFailed(_("One of these two accounts is already connected."))
        if identity is None:
            if not roles:
                raise AuthenticationFailed(no_role_message)
            user = (
                connect_account(user_to_connect, provider)
                if user_to_connect
                else build_user(claims)
            )
            identity = Identity(provider=provider, subject=claims["sub"], user=user)
        sync_identity(identity, claims, roles)
    # Raised outside the transaction, so that the role removal is committed for a user who has lost
    # all mapped groups.
    if not roles:
        raise AuthenticationFailed(no_role_message)
    if not identity.user.is_active:
        raise AuthenticationFailed(_("This account is blocked."))
    return identity.user


def build_user(claims: Claims) -> User:
    for claim in ("preferred_username", "email", "sub"):
        if username := clean_claim("username", claims.get(claim)):
            username = User.normalize_username(username)
            break
    else:
        raise make_invalid_claim_error("preferred_username")
    if User.objects.filter(username__iexact=username).exists():
        message = _(
            "There is already an account named “%s”. If it is yours, sign in with its password, "
            "open Password, and connect it there."
        )
        raise AuthenticationFailed(message % username)
    return User(username=username)


def connect_account(user: User, provider: SignInProvider) -> User:
    # A password would keep working after the user is removed at the provider. Superusers keep
    # theirs, so that they can log in during a provider outage.
    if not user.is_superuser:
        user.set_unusable_password()
        user.save(update_fields=["password"])
    actor = Actor.for_user(user, EntryPoint.WEB)
    recording.record_entry(
        Action.RECORD_CHANGED, actor, user, details={"connected_to": provider.name}
    )
    return User.objects.get(pk=user.pk)


def clean_claim(field_name: str, claim: object) -> str:
    with suppress(ValidationError):
        if isinstance(claim, str) and claim.isprintable():
            return User._meta.get_field(field_name).clean(claim, None)  # type: ignore[union-attr]
    return ""


def sync_identity(identity: Identity, claims: Claims, roles: set[Group]) -> None:
    """Update from `claims` each role and attribute that the provider maps or previously granted."""
    provider, user = identity.provider, identity.user
    fields = {field: clean_claim(field, claims.get(claim)) for field, claim in FIELD_CLAIMS.items()}
    # Row filters can use the email address, so ignore an unverified one: it could be another
    # person's.
    if not (provider.trusts_addresses or claims.get("email_verified") in (True, "true")):
        del fields["email"]
    attribute_names = [name for name, _claim in provider.parse_claim_mapping()]
    attributes: dict[str, set[str]] = {
        name: set() for name in [*attribute_names, *identity.given_attributes]
    }
    for name, value in extract_attributes(provider, claims):
        attributes[name].add(value)
    managed_role_ids = [*provider.group_roles.values_list("role", flat=True), *identity.given_roles]
    manual_roles = user.groups.exclude(pk__in=managed_role_ids) if user.pk else ()
    profile = Profile(fields, {role.name for role in [*roles, *manual_roles]}, attributes)
    profile.apply_to_user(user, Actor.for_system(EntryPoint.WEB))
    identity.given_roles, identity.given_attributes = [role.pk for role in roles], attribute_names
    identity.save()
