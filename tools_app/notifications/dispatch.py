from collections.abc import Iterable

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone
from django.utils.functional import Promise

from agentplatform.core.translation import translate_to_all_languages
from tools_app.notifications.backends import notification_backends
from tools_app.notifications.models import Channel, Notification, Topic
from tools_app.notifications.tasks import deliver_due_notifications


@transaction.atomic
def send_notification(
    topic: Topic, key: str, text: Promise, path: str, users: Iterable[User] = ()
) -> None:
    """Queue a notification to the channels of `topic` and to `users`, at most once per `key`."""
    translations = translate_to_all_languages(text)
    defaults = {"topic": topic, "path": path, "due_at": timezone.now()}
    defaults |= {"text": translations[settings.LANGUAGE_CODE], "wordings": translations}
    notification, is_new = Notification.objects.get_or_create(key=key, defaults=defaults)
    if is_new:
        notification.untold.set(Channel.objects.filter(**{topic: True}))
        notification.unmailed.set(notification_backends["email"].filter_recipients(users))
        deliver_due_notifications.enqueue()
