from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.contrib.auth.signals import user_logged_in, user_login_failed
from django.db.models.signals import pre_save
from django.dispatch import receiver
from django.utils.translation import get_language_from_request

from agentplatform.accounts.external_users import is_external_user
from agentplatform.accounts.language import LANGUAGE_SESSION_KEY, save_language_preference
from agentplatform.accounts.models import ExternalUser
from agentplatform.accounts.revocation import revoke_credentials
from agentplatform.accounts.staff_roles import create_staff_roles
from agentplatform.core.signals import site_prepared
from audit_app import recording
from audit_app.actions import Action, EntryPoint
from audit_app.recording import Actor
from tools_app.languages.models import Preference


@receiver(user_logged_in)
def record_login(user: User, **kwargs: Any) -> None:
    recording.record_entry(Action.SIGNED_IN, Actor.for_user(user, EntryPoint.WEB), user)


@receiver(user_login_failed)
def record_login_failure(credentials: dict[str, str], **kwargs: Any) -> None:
    # An unknown username is not recorded, because it is often a password typed into the wrong
    # field.
    user = User.objects.filter(username=credentials.get("username")).first()
    recording.record_entry(
        Action.SIGN_IN_FAILED, Actor.for_system(EntryPoint.WEB), user, outcome="denied"
    )


@receiver(pre_save, sender=User)
@receiver(pre_save, sender=ExternalUser)
def restrict_external_user(instance: User, **kwargs: Any) -> None:
    if is_external_user(instance):
        instance.set_unusable_password()
        instance.is_staff = instance.is_superuser = False


@receiver(pre_save, sender=User)
def revoke_on_activation_change(
    instance: User, update_fields: frozenset[str] | None, raw: bool, **kwargs: Any
) -> None:
    """Reactivation revokes too, because `QuerySet.update` can deactivate without this signal."""
    if raw or instance.pk is None or "is_active" not in (update_fields or ["is_active"]):
        return
    if stored_user := User.objects.filter(pk=instance.pk, is_active=not instance.is_active).first():
        revoke_credentials(stored_user, Actor.for_system())


@receiver(site_prepared)
def create_default_roles(**kwargs: Any) -> None:
    """Create the roles only while there are no users, so that later edits and deletions persist."""
    if not User.objects.exists():
        create_staff_roles(Actor.for_system())


@receiver(user_logged_in)
def apply_language_preference(request: Any, user: User, **kwargs: Any) -> None:
    stored = Preference.objects.filter(user=user, is_chosen=True).values_list("language", flat=True)
    chosen_language = request.session.pop(LANGUAGE_SESSION_KEY, None) or stored.first()
    # The cookie may belong to the previous user of this browser.
    request.COOKIES.pop(settings.LANGUAGE_COOKIE_NAME, None)
    save_language_preference(
        user, chosen_language or get_language_from_request(request), is_chosen=bool(chosen_language)
    )
    request.language_cookie = chosen_language or ""
