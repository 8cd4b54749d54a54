"""Adds the page of model-drafted descriptions to the table admin."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import get_language
from django.utils.translation import gettext_lazy as _
from unfold.decorators import action

from agentplatform.stewardship import drafts, tasks
from agentplatform.stewardship.models import DescriptionDraft
from audit_app.admin_mixins import get_admin_actor, get_change_url, render_admin_page
from tools_app.database.admin.sources import TableAdmin
from tools_app.database.models import Table

REFRESH_SECONDS = 3

admin.site.unregister(Table)


class DraftForm(forms.Form):
    def __init__(self, descriptions: dict[str, str], data: Any) -> None:
        super().__init__(data)
        self.keys = list(descriptions)
        for key, text in descriptions.items():
            label = key or _("The table itself")
            self.fields[f"accept:{key}"] = forms.BooleanField(
                label=label, required=False, initial=True
            )
            self.fields[f"text:{key}"] = forms.CharField(
                required=False,
                initial=text,
                max_length=drafts.MAX_DESCRIPTION_LENGTH,
                widget=forms.TextInput({"aria-label": label}),
            )

    def list_rows(self) -> list[tuple[Any, Any]]:
        return [(self[f"accept:{key}"], self[f"text:{key}"]) for key in self.keys]

    def get_accepted_texts(self) -> dict[str, str]:
        data = self.cleaned_data
        return {key: data[f"text:{key}"] for key in self.keys if data[f"accept:{key}"]}


@admin.register(Table)
class DraftingTableAdmin(TableAdmin):
    actions_detail = ["draft_descriptions"]

    def has_draft_permission(self, request: HttpRequest, object_id: str | None = None) -> bool:
        return self.has_change_permission(request)

    @action(description=_("Draft descriptions"), permissions=["draft"], url_path="drafts")
    def draft_descriptions(self, request: Any, object_id: str) -> HttpResponse:
        if (table := self.get_object(request, object_id)) is None:
            raise Http404
        if "start" in request.POST:
            with transaction.atomic():
                DescriptionDraft.objects.filter(table=table).delete()
                new_draft = DescriptionDraft.objects.create(table=table, requested_by=request.user)
                tasks.draft_descriptions.enqueue(new_draft.pk, str(get_language()))
            return redirect(request.path)
        draft = DescriptionDraft.objects.filter(table=table).first()
        undescribed = drafts.list_undescribed(table)
        texts = draft.descriptions if draft else {}
        form = DraftForm(
            {key: texts[key] for key in undescribed if key in texts},
            request.POST if "accept" in request.POST else None,
        )
        if form.is_valid():
            actor = get_admin_actor(request)
            saved_count = drafts.accept_descriptions(table, form.get_accepted_texts(), actor)
            messages.success(request, _("Descriptions saved: %d.") % saved_count)
            return redirect(get_change_url(table))
        response = render_admin_page(
            request,
            "stewardship/drafts.html",
            title=_("Draft descriptions for %s") % table,
            table_url=get_change_url(table),
            draft=draft,
            form=form,
            undescribed_count=len(undescribed),
        )
        if draft and not draft.is_finished:
            response["Refresh"] = REFRESH_SECONDS
        return response
