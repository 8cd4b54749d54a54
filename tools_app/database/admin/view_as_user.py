"""The admin's "View as a user" page: the rows that a user can read, and the rules that apply."""

from typing import Any

from django.contrib import admin
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.utils.translation import gettext as _

from audit_app import recording
from audit_app.actions import Action, EntryPoint
from audit_app.admin_mixins import get_admin_actor, is_administrator
from tools_app.access.caller import Caller
from tools_app.access.provenance import AccessChecker, serialize_provenance
from tools_app.database.models import DataSource, Mask
from tools_app.database.policy import UserDataPolicy
from tools_app.database.query_execution import execute_query
from tools_app.database.query_scope import QueryScope
from tools_app.database.record_queries import build_records_query
from tools_app.database.table_policy import TablePolicy
from tools_app.exceptions import ToolError
from tools_app.json_values import to_json_value

SAMPLE_ROW_COUNT = 10
TABLES_PER_PAGE = 40


def preview_user_access(request: Any, pk: int) -> HttpResponse:
    if not is_administrator(request):
        raise PermissionDenied
    source = get_object_or_404(DataSource, pk=pk)
    context: dict[str, Any] = {
        "title": _("View %s as a user") % source,
        "opts": DataSource._meta,
        "source": source,
        "usernames": User.objects.order_by("username").values_list("username", flat=True),
    }
    if user := User.objects.filter(username=request.GET.get("user")).first():
        user_policy = UserDataPolicy(user)
        summaries = [
            summary for summary in user_policy.table_summaries if summary.source == source.name
        ]
        page = Paginator(summaries, TABLES_PER_PAGE).get_page(request.GET.get("page"))
        selected = [summary for summary in summaries if str(summary.id) == request.GET.get("table")]
        context |= {"person": user, "page": page, "attributes": user_policy.attributes}
        if summaries and (policy := user_policy.get_policy_by_id((selected or page)[0].id)):
            context |= get_policy_context(policy) | get_sample_context(request, user_policy, policy)
    return render(request, "database/view_as.html", admin.site.each_context(request) | context)


def get_policy_context(policy: TablePolicy) -> dict[str, Any]:
    labels = dict(Mask.choices)
    columns = [
        (name, [labels.get(rule.masks.get(name, ""), "") for rule in policy.all_rules])
        for name in policy.table.columns
    ]
    return {"table": policy.table.record, "rules": policy.all_rules, "columns": columns}


def get_sample_context(
    request: Any, user_policy: UserDataPolicy, policy: TablePolicy
) -> dict[str, Any]:
    query = build_records_query(QueryScope(user_policy, policy), [], [], [], SAMPLE_ROW_COUNT, 1)
    context: dict[str, Any] = {"sql": query.select.render_text(for_display=False)}
    if not AccessChecker(request.user).can_read(serialize_provenance(query.permissions)):
        return context | {
            "problem": _("No rows are shown, because your own roles may not read them.")
        }
    caller = Caller(user_policy.user, EntryPoint.ADMIN)
    try:
        rows = execute_query(caller, user_policy, query)
    except ToolError as error:
        return context | {"problem": str(error)}
    entry_fields = {"sql": caller.read_log.sql[0], "details": {"as": user_policy.user.username}}
    recording.record_entry(
        Action.VIEWED_AS_USER, get_admin_actor(request), policy.table.record, **entry_fields
    )
    cells = [to_json_value(row[: len(rows.columns)]) for row in rows.rows]
    return context | {"headings": rows.columns, "rows": cells, "total": rows.total}
