"""Filters and searches the audit log. The cost of a page is independent of the log's size."""

import json  # Searches must match the escaping of Django's JSONField, which uses this module.
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Any

from django import forms
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from audit_app.actions import Action, EntryPoint
from audit_app.models import AuditEntry, Flag

PAGE_SIZE = 100
MAX_SCANNED_PER_PAGE = 50_000  # Applies to filters that have no index.


@dataclass
class AuditEntryPage:
    entries: list[AuditEntry]
    next_cursor: AuditEntry | None  # The last entry scanned, or None at the end of the log.

    @property
    def has_reached_scan_limit(self) -> bool:
        return self.next_cursor is not None and len(self.entries) < PAGE_SIZE


def make_choice_field(label: Any, choices: list[tuple[str, Any]]) -> forms.ChoiceField:
    return forms.ChoiceField(label=label, choices=[("", _("Any")), *choices], required=False)


def make_date_field(label: Any) -> forms.DateField:
    return forms.DateField(
        label=label,
        required=False,
        widget=forms.DateInput({"type": "date"}),
        validators=[MinValueValidator(date(1970, 1, 1)), MaxValueValidator(date(9000, 1, 1))],
    )


class AuditEntryFilterForm(forms.Form):
    q = forms.CharField(
        label=_("Search"),
        max_length=200,
        required=False,
        widget=forms.TextInput({"placeholder": _("Question, target, SQL, note or trace")}),
    )
    actor = forms.CharField(label=_("Who"), max_length=150, required=False)
    action = make_choice_field(_("Action"), Action.choices)
    outcome = forms.CharField(
        label=_("Outcome"), required=False, widget=forms.TextInput({"list": "outcomes"})
    )
    entry_point = make_choice_field(_("Entry point"), EntryPoint.choices)
    since = make_date_field(_("Since"))
    until = make_date_field(_("Until"))
    flagged = forms.BooleanField(label=_("Flagged"), required=False)
    trace_id = forms.CharField(required=False, widget=forms.HiddenInput)
    before = forms.ModelChoiceField(
        AuditEntry.objects.all(), required=False, widget=forms.HiddenInput
    )

    def get_matching_entries(self) -> QuerySet[AuditEntry]:
        """Return all matching entries, newest first, annotated with `is_flagged`."""
        is_flagged = Exists(Flag.objects.filter(entry=OuterRef("pk")))
        return (
            self.apply_indexed_filters()
            .filter(self.build_unindexed_filter())
            .annotate(is_flagged=is_flagged)
        )

    def get_page(self) -> AuditEntryPage:
        entries, scan_boundary = self.get_matching_entries(), None
        candidates = self.apply_indexed_filters()
        if before := self.cleaned_data["before"]:
            entries, candidates = filter_before(entries, before), filter_before(candidates, before)
        if self.build_unindexed_filter():
            scan_boundary = candidates.only("at")[MAX_SCANNED_PER_PAGE - 1 :].first()
        if scan_boundary:
            entries = entries.filter(
                Q(at__gt=scan_boundary.at) | Q(id__gte=scan_boundary.pk), at__gte=scan_boundary.at
            )
        page_entries = list(entries[: PAGE_SIZE + 1])
        return AuditEntryPage(
            page_entries[:PAGE_SIZE],
            page_entries[PAGE_SIZE - 1] if len(page_entries) > PAGE_SIZE else scan_boundary,
        )

    def apply_indexed_filters(self) -> QuerySet[AuditEntry]:
        filters = self.cleaned_data
        entries = AuditEntry.objects.filter(self.build_exact_filter("actor", "action", "trace_id"))
        if self.is_trace_search():
            entries = entries.filter(trace_id=filters["q"])
        if filters["since"]:
            entries = entries.filter(at__gte=get_midnight(filters["since"]))
        if filters["until"]:
            entries = entries.filter(at__lt=get_midnight(filters["until"] + timedelta(days=1)))
        if filters["flagged"]:
            entries = entries.filter(pk__in=Flag.objects.values("entry"))
        return entries.order_by("-at", "-id")

    def build_unindexed_filter(self) -> Q:
        text = self.cleaned_data["q"]
        is_text_search = text and not self.is_trace_search()
        return self.build_exact_filter("outcome", "entry_point") & (
            build_text_filter(text) if is_text_search else Q()
        )

    def is_trace_search(self) -> bool:
        text = self.cleaned_data["q"]
        return bool(text) and AuditEntry.objects.filter(trace_id=text).exists()

    def build_exact_filter(self, *field_names: str) -> Q:
        return Q(
            **{name: self.cleaned_data[name] for name in field_names if self.cleaned_data[name]}
        )


def build_text_filter(text: str) -> Q:
    condition = Q(actor=text) | Q(target_id=text)
    for name in ("target", "reason", "sql"):
        condition |= Q((f"{name}__icontains", text))
    # JSON columns contain the text in escaped form. On SQLite, non-ASCII characters are escaped
    # too.
    for escaped_text in {
        json.dumps(text, ensure_ascii=ensure_ascii)[1:-1] for ensure_ascii in (True, False)
    }:
        condition |= Q(arguments__icontains=escaped_text) | Q(details__icontains=escaped_text)
    return condition


def filter_before(entries: QuerySet[AuditEntry], cursor: AuditEntry) -> QuerySet[AuditEntry]:
    return entries.filter(Q(at__lt=cursor.at) | Q(id__lt=cursor.pk), at__lte=cursor.at)


def get_midnight(day: date) -> datetime:
    return timezone.make_aware(datetime.combine(day, time.min))
