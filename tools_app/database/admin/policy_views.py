"""The admin view for editing a role's tables, columns, masks and row filters in a data source."""

from collections.abc import Iterable
from typing import Any

from django.contrib import messages
from django.contrib.auth.models import Group
from django.core.exceptions import PermissionDenied
from django.core.paginator import Page, Paginator
from django.db import transaction
from django.db.models import Prefetch
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.utils.translation import gettext as _

from audit_app.admin_mixins import get_admin_actor, is_administrator, render_admin_page
from tools_app.database import access_rules
from tools_app.database.admin import access_form
from tools_app.database.admin.access_form import TableAccessState
from tools_app.database.models import Column, DataSource, Mask, Table, TableAccessRule

TABLES_PER_PAGE = 25
MAX_SUSPENSIONS_SHOWN = 200


def table_access_view(request: HttpRequest, pk: int) -> HttpResponse:
    if not is_administrator(request):
        raise PermissionDenied
    source = get_object_or_404(DataSource, pk=pk)
    roles = list(Group.objects.order_by("name"))
    role = next(
        (r for r in roles if str(r.pk) == request.GET.get("role")), roles[0] if roles else None
    )
    page = get_table_page(request, role, source)

    if request.method != "POST" or role is None:
        states = load_states(role, list(page))
    elif "suspension" in request.POST:
        resolve_suspensions(request, source)
        return redirect(request.get_full_path())
    elif "allow_all" in request.POST:
        access_rules.grant_full_access(role, source, get_admin_actor(request))
        messages.success(request, _("Saved. It applies from the next call."))
        return redirect(request.get_full_path())
    else:
        states = save_page(request, role, source, list(page))
        if not any(state.is_rejected for state in states):
            return redirect(request.get_full_path())
        messages.error(request, _("Nothing was saved. See the tables marked below."))

    access_form.annotate_states(role, source, states)
    return render_admin_page(
        request,
        "database/access.html",
        title=_("Who may read what in %s") % source,
        opts=DataSource._meta,
        source=source,
        roles=roles,
        role=role,
        page=page,
        choices=states,
        open_count=access_rules.get_active_rules(role, source).count(),
        suspended_rules=access_rules.get_suspended_rules(source)[:MAX_SUSPENSIONS_SHOWN],
        masks=Mask.choices,
    )


def get_tables(source: DataSource) -> Any:
    existing_columns = Prefetch("columns", Column.objects.filter(missing=False))
    return source.tables.filter(missing=False).order_by("label").prefetch_related(existing_columns)


def get_table_page(request: HttpRequest, role: Group | None, source: DataSource) -> Page[Table]:
    tables = get_tables(source).filter(label__icontains=request.GET.get("q", ""))
    if request.GET.get("open"):
        tables = tables.filter(pk__in=access_rules.get_active_rules(role, source).values("table"))
    return Paginator(tables, TABLES_PER_PAGE).get_page(request.GET.get("page"))


def load_states(role: Group | None, tables: list[Table]) -> list[TableAccessState]:
    rules = TableAccessRule.objects.filter(role=role, table__in=tables)
    settings = {rule.table_id: (rule.columns, rule.row_filter) for rule in rules}
    states = [TableAccessState(table, *settings.get(table.pk, ({}, ""))) for table in tables]
    for state in states:
        state.version = state.compute_version()
    return states


@transaction.atomic
def save_page(
    request: HttpRequest, role: Group, source: DataSource, tables: list[Table]
) -> list[TableAccessState]:
    access_rules.lock_source(source.pk)
    # Another change may have moved a submitted table to a different page.
    suffixes = (name.removeprefix("rows-") for name in request.POST if name.startswith("rows-"))
    table_ids = {*parse_ids(suffixes), *(table.pk for table in tables)}
    states = [
        access_form.parse_submitted_state(state, request.POST)
        for state in load_states(role, list(get_tables(source).filter(pk__in=table_ids)))
    ]
    had_filters = any(access_rules.get_row_filters(role, source).values())
    notes = access_form.save_states(role, source, states, get_admin_actor(request))
    if not any(state.is_changed for state in states):
        messages.info(request, _("Nothing changed."))
    elif not any(state.is_rejected for state in states):
        messages.success(request, _("Saved. It applies from the next call."))
        if notes:
            messages.info(request, " ".join(notes))
        for warning in access_form.list_save_warnings(role, source, had_filters):
            messages.warning(request, warning)
    return states


def parse_ids(texts: Iterable[str]) -> list[int]:
    return [int(text) for text in texts if text.isdecimal() and len(text) < 10]


def resolve_suspensions(request: HttpRequest, source: DataSource) -> None:
    rule_ids, restore = (
        parse_ids(request.POST.getlist("rule")),
        request.POST["suspension"] == "restore",
    )
    rule_count = access_rules.resolve_suspensions(
        source, rule_ids, get_admin_actor(request), restore=restore
    )
    template = _("Grants restored: %d.") if restore else _("Grants removed: %d.")
    messages.success(request, template % rule_count)
