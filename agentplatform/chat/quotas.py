"""Quotas on tokens, cost and message counts."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from django.contrib.auth.models import User
from django.db.models import F, Sum
from django.utils import timezone
from django.utils.translation import gettext as _

from agentplatform.core.exceptions import QuotaExceededError
from agentplatform.llm.models import Usage
from audit_app.actions import Action
from audit_app.models import AuditEntry
from tools_app.access.quotas import get_quota_user_ids, get_start_of_day, get_user_quotas
from tools_app.models import Quota, QuotaMetric

TOTAL_TOKENS = F("prompt_tokens") + F("completion_tokens")
SPENDING_EXPRESSIONS: dict[str, Any] = {
    QuotaMetric.TOKENS_PER_DAY: TOTAL_TOKENS,
    QuotaMetric.TOKENS_PER_MONTH: TOTAL_TOKENS,
    QuotaMetric.COST_PER_DAY: F("cost"),
    QuotaMetric.COST_PER_MONTH: F("cost"),
}
MESSAGE_RATE_METRICS = (QuotaMetric.MESSAGES_PER_MINUTE, QuotaMetric.MESSAGES_PER_DAY)


def check_message_quotas(user: User) -> list[Quota]:
    """Check user's quotas, and return the spending quotas to recheck before later model calls."""
    quotas = [
        quota
        for quota in get_user_quotas(user)
        if quota.meter in (*SPENDING_EXPRESSIONS, *MESSAGE_RATE_METRICS)
    ]
    check_quotas(user, quotas)
    return [quota for quota in quotas if quota.meter in SPENDING_EXPRESSIONS]


def get_spending_quotas(user: User) -> list[Quota]:
    return [quota for quota in get_user_quotas(user) if quota.meter in SPENDING_EXPRESSIONS]


def check_quotas(user: User, quotas: list[Quota]) -> None:
    for quota in quotas:
        period_start, period_end = get_quota_period(quota.meter)
        if get_quota_usage(user, quota, period_start) >= quota.amount:
            message_template = (
                _("Your role %(role)s has reached a limit (%(limit)s). Try again after %(time)s.")
                if quota.shared
                else _("You have reached a limit (%(limit)s). Try again after %(time)s.")
            )
            raise QuotaExceededError(
                message_template
                % {"role": quota.role, "limit": quota, "time": f"{period_end:%Y-%m-%d %H:%M %Z}"}
            )


def get_quota_period(metric: str) -> tuple[datetime, datetime]:
    if metric == QuotaMetric.MESSAGES_PER_MINUTE:
        now = timezone.localtime()
        return now - timedelta(minutes=1), now + timedelta(minutes=1)
    if metric in (QuotaMetric.TOKENS_PER_MONTH, QuotaMetric.COST_PER_MONTH):
        month_start = get_start_of_day().replace(day=1)
        return month_start, (month_start + timedelta(days=32)).replace(day=1)
    return get_start_of_day(), get_start_of_day() + timedelta(days=1)


def get_quota_usage(user: User, quota: Quota, period_start: datetime) -> Decimal | int:
    users = get_quota_user_ids(user, quota)
    if quota.meter in MESSAGE_RATE_METRICS:
        # Count audit entries, because deleting a conversation does not remove them.
        return AuditEntry.objects.filter(
            action=Action.TURN_STARTED, actor_id__in=users, at__gte=period_start
        ).count()
    usage_records = Usage.objects.filter(user__in=users, at__gte=period_start)
    return usage_records.aggregate(total=Sum(SPENDING_EXPRESSIONS[quota.meter]))["total"] or 0
