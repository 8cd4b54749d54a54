"""Revokes a user's credentials, so that reactivating the account does not revive them."""

from django.contrib.auth import SESSION_KEY
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.db import transaction
from django.utils import timezone

from agentplatform.accounts.api_keys import revoke_api_key
from agentplatform.accounts.models import ApiKey
from audit_app.recording import Actor


@transaction.atomic
def revoke_credentials(user: User, actor: Actor) -> None:
    for key in ApiKey.objects.filter(user=user.pk):
        revoke_api_key(key, actor)
    if user.last_login is None:
        return
    # Django has no index from users to sessions: the user id is inside the signed session data.
    for session in list(Session.objects.filter(expire_date__gt=timezone.now())):
        if session.get_decoded().get(SESSION_KEY) == str(user.pk):
            session.delete()
