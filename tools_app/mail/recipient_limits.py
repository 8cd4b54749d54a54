"""Limits on a user's email: allowed recipient domains, daily quota and permissions."""

from django.contrib.auth.models import User
from django.db.models import Sum
from django.utils.translation import gettext as _

from templates_app.models import MailTemplate
from tools_app.access.grants import list_granted_objects
from tools_app.access.provenance import AccessChecker
from tools_app.access.quotas import get_quota_user_ids, get_start_of_day, get_user_quotas
from tools_app.exceptions import Denied
from tools_app.mail.models import AllowedDomain, EmailBatch
from tools_app.models import QuotaMetric


class DomainAllowlist:
    """The allowed recipient domains of all the user's roles. If empty, every domain is allowed."""

    def __init__(self, user: User) -> None:
        allowed = AllowedDomain.objects.filter(role__user=user).values_list("domain", flat=True)
        self.allowed = sorted(set(allowed))
        self.suffixes = tuple(
            f"{separator}{domain}" for domain in self.allowed for separator in "@."
        )

    def is_address_allowed(self, address: str) -> bool:
        return not self.allowed or address.endswith(self.suffixes)

    def build_denied_error(self, recipient_description: str) -> Denied:
        message = _(
            "This user may send email only to %(domains)s, not to %(which)s. Nothing was sent."
        )
        return Denied(
            message % {"domains": ", ".join(self.allowed), "which": recipient_description}
        )


def get_remaining_quota(user: User) -> int | None:
    remaining_counts = []
    for quota in (
        quota for quota in get_user_quotas(user) if quota.meter == QuotaMetric.RECIPIENTS
    ):
        released_batches = EmailBatch.objects.filter(
            asker__in=get_quota_user_ids(user, quota), released_at__gte=get_start_of_day()
        )
        remaining_counts.append(
            max(0, int(quota.amount) - (released_batches.aggregate(n=Sum("recipients"))["n"] or 0))
        )
    return min(remaining_counts, default=None)


def check_quota(remaining: int | None, recipient_count: int) -> None:
    if remaining is not None and recipient_count > remaining:
        raise Denied(
            _("Daily quota exceeded: this user can email %d more recipients today.") % remaining
        )


def get_permission_error(batch: EmailBatch) -> str:
    """Return an error message if the requester may no longer send `batch`, otherwise ""."""
    if batch.asker and list_granted_objects(MailTemplate, batch.asker, pk=batch.template_id):
        access_checker = AccessChecker(batch.asker)
        if "send_email" in access_checker.tool_names and access_checker.can_read(batch.provenance):
            return ""
    return _("The requester no longer has permission to send this template or read its data.")
