"""Usage quotas for users and roles."""

from datetime import datetime
from typing import Any

from django.contrib.auth.models import User
from django.db.models import Q, QuerySet
from django.utils import timezone

from agentplatform.core.db.compiled_queries import CompiledQuery
from tools_app.models import Quota


def get_start_of_day() -> datetime:
    """Return midnight in the site's time zone, so that a user's time zone cannot reset a quota."""
    return timezone.localtime().replace(hour=0, minute=0, second=0, microsecond=0)


@CompiledQuery
def query_quotas(user_id: Any) -> QuerySet[Quota]:
    roles = User.groups.through.objects.filter(user=user_id).values("group")
    return Quota.objects.filter(Q(user=user_id) | Q(role__in=roles))


def get_user_quotas(user: User) -> list[Quota]:
    """Return every shared quota of `user`'s roles, and one personal quota per metric.

    The personal quota is the user's own, or else the largest among their roles. A role with no
    quota does not remove another role's quota.
    """
    quotas = sorted(query_quotas(user.pk), key=lambda quota: (bool(quota.user_id), quota.amount))
    personal = {quota.meter: quota for quota in quotas if not quota.shared}
    return [*personal.values(), *(quota for quota in quotas if quota.shared)]


def get_quota_user_ids(user: User, quota: Quota) -> Any:
    """Return the ids of the users whose usage counts toward `quota`."""
    return User.objects.filter(groups=quota.role_id).values("pk") if quota.shared else [user.pk]
