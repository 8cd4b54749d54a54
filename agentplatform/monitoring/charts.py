"""The admin dashboard's charts. Each requires permission to view the records it summarizes."""

from dataclasses import dataclass
from decimal import Decimal

from django.contrib.auth.models import User
from django.db.models import Count, Min, Q, Sum
from django.urls import reverse
from django.utils.timesince import timesince
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from agentplatform.chat.quotas import TOTAL_TOKENS
from agentplatform.llm.models import Usage
from agentplatform.monitoring import backlog
from tools_app.access.quotas import get_start_of_day
from tools_app.execution.approval_rules import get_approver_grants
from tools_app.execution.calls import DRY_RUN_ERROR_CODE
from tools_app.mail.delivery_status import get_outbox_url
from tools_app.mail.models import FAILURE_STATES
from tools_app.models import Tool, ToolCall, ToolCallStatus

MAX_BARS = 10
NON_ERROR_CODES = [
    "",
    ToolCallStatus.REJECTED,
    ToolCallStatus.EXPIRED,
    ToolCallStatus.CANCELLED,
    DRY_RUN_ERROR_CODE,
]
ERROR_LABELS = {
    "denied": gettext_lazy("Not allowed"),
    "invalid_arguments": gettext_lazy("Invalid arguments"),
    "unknown_tool": gettext_lazy("No such tool"),
    "not_found": gettext_lazy("Record not found"),
    "unavailable": gettext_lazy("System unavailable"),
    "timeout": gettext_lazy("Timed out"),
    "interrupted": gettext_lazy("Interrupted"),
    "crashed": gettext_lazy("Internal error"),
    "failed": gettext_lazy("Tool reported a failure"),
}


@dataclass
class Bar:
    label: str
    size: int | Decimal
    note: str = ""
    error_count: int = 0  # The part of `size` that is drawn in red.


@dataclass
class Chart:
    name: str
    title: str
    bars: list[Bar]
    link: str
    empty_message: str
    decimals: int = 0

    @property
    def total(self) -> int | Decimal:
        return sum(bar.size for bar in self.bars)

    @property
    def top_bars(self) -> list[Bar]:
        return sorted(self.bars, key=lambda bar: (-bar.size, bar.label))[:MAX_BARS]


def build_charts(user: User) -> list[Chart]:
    can_view_audit_log, charts = user.has_perm("audit_app.view_auditentry"), []
    if can_view_audit_log:
        charts += build_tool_and_error_charts()
    if user.has_perm("llm.view_usage"):
        charts.append(build_spend_chart())
    if can_view_audit_log or get_approver_grants().filter(group__user=user).exists():
        charts.append(build_approvals_chart(None if can_view_audit_log else user))
    if user.has_perm("mail.view_outboxmessage"):
        charts.append(build_failed_emails_chart())
    return charts


def build_tool_and_error_charts() -> list[Chart]:
    calls_today = ToolCall.objects.filter(created_at__gte=get_start_of_day())
    is_error = ~Q(error_code__in=NON_ERROR_CODES)
    # Models also call nonexistent tools.
    tool_names = set(Tool.objects.values_list("name", flat=True))
    call_counts = calls_today.values_list("tool").annotate(calls=Count("*"))
    error_counts = (
        calls_today.filter(is_error).values_list("error_code", "tool").annotate(calls=Count("*"))
    )

    tool_bars = {name: Bar(name, count) for name, count in call_counts if name in tool_names}
    error_bars: dict[str, Bar] = {}
    for code, name, count in error_counts.order_by("-calls"):
        error_bar = error_bars.setdefault(code, Bar(str(ERROR_LABELS.get(code, code)), 0))
        error_bar.size += count
        if tool_bar := tool_bars.get(name):
            error_bar.note = error_bar.note or _("most in %s") % name
            tool_bar.error_count += count
            tool_bar.note = (
                ngettext("%d error", "%d errors", tool_bar.error_count) % tool_bar.error_count
            )

    audit_url = reverse(
        "admin:audit_app_auditentry_changelist", query={"at__gte": get_start_of_day()}
    )
    return [
        Chart(
            "tools", _("Top ten tools today"), [*tool_bars.values()], audit_url, _("No calls yet.")
        ),
        Chart(
            "errors",
            _("Causes of errors today"),
            [*error_bars.values()],
            audit_url,
            _("No errors."),
        ),
    ]


def build_spend_chart() -> Chart:
    usage_today = Usage.objects.filter(at__gte=get_start_of_day())
    totals = usage_today.values_list("model").annotate(spent=Sum("cost"), tokens=Sum(TOTAL_TOKENS))
    link, empty_message = reverse("admin:llm_usage_changelist"), _("No model has been asked yet.")
    if totals and not any(cost for _model, cost, _tokens in totals):
        bars = [Bar(model, tokens, _("no price set")) for model, _cost, tokens in totals]
        return Chart("spend", _("Tokens today"), bars, link, empty_message)
    bars = [Bar(model, cost, _("%s tokens") % f"{tokens:,}") for model, cost, tokens in totals]
    decimals = 4 if 0 < sum(bar.size for bar in bars) < 1 else 2
    return Chart("spend", _("Spend today"), bars, link, empty_message, decimals)


def build_approvals_chart(approver: User | None) -> Chart:
    pending_calls = backlog.get_pending_calls()
    if approver:
        approvable_tools = (
            get_approver_grants().filter(group__user=approver).values("content_object__name")
        )
        pending_calls = pending_calls.filter(tool__in=approvable_tools)
    by_tool = pending_calls.values_list("tool").annotate(calls=Count("*"), since=Min("created_at"))
    bars = [Bar(tool, n, _("oldest: %s") % timesince(at, depth=1)) for tool, n, at in by_tool]
    return Chart("approvals", _("Waiting approvals"), bars, "/#approvals", _("Nothing is waiting."))


def build_failed_emails_chart() -> Chart:
    bars = [
        Bar(str(status.label), n)
        for status, n in backlog.count_emails_by_status(FAILURE_STATES).items()
        if n
    ]
    return Chart(
        "dead", _("Failed emails"), bars, get_outbox_url(dead="yes"), _("No failed emails.")
    )
