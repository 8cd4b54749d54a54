from datetime import timedelta

from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from agentplatform.accounts.models import Identity
from agentplatform.accounts.user_sync import Profile
from agentplatform.accounts.websocket_authentication import open_sockets
from agentplatform.core.event_loop import start_task_threadsafe
from agentplatform.core.tasks import isolate_failure, periodic_task
from audit_app.recording import Actor

SSO_ROLE_LIFETIME = timedelta(days=30)


@periodic_task(timedelta(minutes=10))
def expire_sso_roles() -> None:
    """Remove the roles granted by single sign-on from users who have stopped logging in.

    The OIDC provider is consulted only at login, so it never reports that a user has left. Without
    this expiry, the user's API keys and schedules would keep working indefinitely.
    """
    cutoff = timezone.now() - SSO_ROLE_LIFETIME
    expired_identities = Identity.objects.filter(user__last_login__lt=cutoff).exclude(
        given_roles=[]
    )
    for identity in expired_identities.select_related("user"):
        with isolate_failure(identity), transaction.atomic():
            if expired_identities.filter(pk=identity.pk).update(given_roles=[]):
                manual_roles = identity.user.groups.exclude(pk__in=identity.given_roles)
                Profile(roles=set(map(str, manual_roles))).apply_to_user(
                    identity.user, Actor.for_system()
                )


@periodic_task(timedelta(seconds=5), is_per_process=True)
def close_deactivated_user_sockets() -> None:
    """A websocket that only receives events is not otherwise authenticated again."""
    sockets = open_sockets.copy()
    users = User.objects.filter(pk__in=set(sockets.values()), is_active=True)
    active_user_ids = set(users.values_list("pk", flat=True))
    for close_socket, user_id in sockets.items():
        if user_id not in active_user_ids:
            start_task_threadsafe(close_socket())
