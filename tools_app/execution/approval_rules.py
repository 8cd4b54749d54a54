"""Determines whose approval a tool call requires.

The level is recomputed at each decision. Otherwise several small calls prepared together could each
stay below a threshold that their total exceeds.
"""

from collections.abc import Iterator, Sequence
from functools import cache

from django.contrib.auth.models import User
from django.db.models import Count, F, Q, QuerySet, Sum

from tools_app.access.grants import APPROVE, get_permission_codename
from tools_app.access.provenance import AccessChecker, origin_types
from tools_app.access.quotas import get_start_of_day
from tools_app.models import ApprovalLevel, ApprovalRule, Tool, ToolCall, ToolGrant

DEFAULT_RECIPIENT_RULE = ApprovalRule(need=ApprovalLevel.SECOND_APPROVER)


def get_approval_level(call: ToolCall) -> ApprovalLevel:
    return next(get_approval_levels([call]))


def get_approval_levels(calls: Sequence[ToolCall]) -> Iterator[ApprovalLevel]:
    """Yield, for each call, the strictest level among the rules that apply to it."""
    requester_ids, tool_names = {call.user_id for call in calls}, {call.tool for call in calls}
    rules = ApprovalRule.objects.filter(
        Q(tool=None) | Q(tool__name__in=tool_names), Q(role=None) | Q(role__user__in=requester_ids)
    ).annotate(tool_name=F("tool__name"), member=F("role__user"))
    approved_today = ToolCall.objects.filter(
        user__in=requester_ids, tool__in=tool_names, approved_at__gte=get_start_of_day()
    )
    totals = approved_today.values_list("user", "tool").annotate(Sum("recipients"), Count("id"))
    approved_counts = {(user, tool): counts for user, tool, *counts in totals}
    for call in calls:
        recipient_count, call_count = approved_counts.get((call.user_id, call.tool), (0, 0))
        amount = recipient_count + call.recipients if call.recipients else call_count + 1
        matching_rules = [
            rule
            for rule in rules
            if rule.tool_name in (None, call.tool) and rule.member in (None, call.user_id)
        ]
        default_rules = (
            [DEFAULT_RECIPIENT_RULE]
            if call.recipients
            else [ApprovalRule(need=ApprovalLevel.REQUESTER)]
        )
        yield max(evaluate_rule(rule, amount) for rule in matching_rules or default_rules)


def evaluate_rule(rule: ApprovalRule, amount: int) -> ApprovalLevel:
    """Return the approval level that `rule` requires for `amount`.

    `amount` is the requester's approved recipient count for this tool today, or the approved call
    count if the call has no recipients. It includes the current call.
    """
    if rule.need == ApprovalLevel.SECOND_APPROVER and amount <= rule.past:
        return ApprovalLevel.REQUESTER
    return ApprovalLevel(rule.need)


def get_approver_grants() -> QuerySet[ToolGrant]:
    return ToolGrant.objects.filter(permission__codename=get_permission_codename(Tool, APPROVE))


class SecondApproverFinder:
    """Finds the users who may approve other users' calls. It caches, so create one per request."""

    def __init__(self) -> None:
        self.list_candidates = cache(list_approver_candidates)
        self.get_access_checker = cache(AccessChecker)

    def find_approvers(self, call: ToolCall) -> Iterator[User]:
        origins = frozenset(origin for origin, *_details in call.provenance)
        other_users = (
            user for user in self.list_candidates(call.tool, origins) if user.pk != call.user_id
        )
        return (
            user for user in other_users if self.get_access_checker(user).can_read(call.provenance)
        )


def list_approver_candidates(tool_name: str, origins: frozenset[str]) -> list[User]:
    roles = get_approver_grants().filter(content_object__name=tool_name).values("group")
    users = User.objects.filter(is_active=True, groups__in=roles)
    # Each AccessChecker runs several queries, so first exclude the users who have no access to
    # one of the origins.
    for prefix, _colon, key in (origin.partition(":") for origin in origins):
        if (origin_type := origin_types.get(prefix)) and origin_type.get_candidate_user_ids:
            users = users.filter(pk__in=origin_type.get_candidate_user_ids(key))
    return list(users.distinct().order_by("username"))


class ApprovalPolicy:
    """Checks which calls one user may approve. It caches, so create one per request."""

    def __init__(self, access_checker: AccessChecker) -> None:
        user = access_checker.user
        grants = get_approver_grants().filter(group__user=user, group__user__is_active=True)
        self.tool_names = grants.values_list("content_object__name", flat=True)
        self.user, self.access_checker = user, access_checker

    def is_second_approver(self, call: ToolCall) -> bool:
        is_other_user = self.user.pk != call.user_id
        return (
            is_other_user
            and call.tool in self.tool_names
            and self.access_checker.can_read(call.provenance)
        )

    def can_approve(self, call: ToolCall, level: ApprovalLevel) -> bool:
        if level == ApprovalLevel.SECOND_APPROVER:
            return self.is_second_approver(call)
        return self.user.pk == call.user_id


def can_approve_call(user: User, call: ToolCall) -> bool:
    return ApprovalPolicy(AccessChecker(user)).can_approve(call, get_approval_level(call))
