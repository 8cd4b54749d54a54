"""The base ModelAdmin for `Publishable` models."""

from itertools import pairwise
from typing import Any

from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db.models import prefetch_related_objects
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext_lazy as _
from unfold.decorators import display

from audit_app.admin_mixins import AuditedAdmin, get_admin_actor
from templates_app.models import Publishable, Version
from templates_app.versions import diff_content, publish_version, roll_back_version

VERSIONS_PER_PAGE = 20


class PublishableAdmin(AuditedAdmin):
    list_select_related = ["published"]
    search_fields = ["name", "description"]
    readonly_fields = ["version"]
    draft_relations: list[str] = []  # The relations that the model's `get_draft` reads.
    save_buttons = {"publish": _("Save and publish")}

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        # Prefetch only in the changelist: in a change form, the cache would be stale after saving,
        # and the old related rows would be published.
        changelist = super().get_changelist_instance(request)
        prefetch_related_objects(list(changelist.result_list), *self.draft_relations)
        return changelist

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        if "_publish" not in request.POST and form.instance.has_unpublished_changes():
            note = _("This is a draft. It is not used until you choose “Save and publish”.")
            self.message_user(request, note, "info")

    @display(description=_("version in use"))
    def version(self, record: Publishable) -> Any:
        if record.published is None:
            return _("None yet: this is a draft")
        if record.has_unpublished_changes():
            return _("%d, with unpublished changes") % record.published.number
        return record.published.number

    def publish(self, request: HttpRequest, record: Publishable) -> None:
        self.show_published_message(request, publish_version(record, get_admin_actor(request)))

    def show_published_message(self, request: HttpRequest, version: Version) -> None:
        self.message_user(request, _("Version %d is now in use.") % version.number, "success")

    def history_view(self, request: Any, object_id: str, extra_context: Any = None) -> HttpResponse:
        record = self.get_object(request, object_id)
        if record is None:
            raise Http404
        can_change = self.has_change_permission(request, record)
        if not (
            can_change if request.method == "POST" else self.has_view_permission(request, record)
        ):
            raise PermissionDenied
        versions = Version.objects.filter(series=record.series).order_by("-number")
        if request.method == "POST":
            number = request.POST.get("number", "")
            if not (number.isdecimal() and versions.filter(number=number).exists()):
                raise Http404
            self.show_published_message(
                request, roll_back_version(record, int(number), get_admin_actor(request))
            )
            return redirect(request.path)
        page = Paginator(versions, VERSIONS_PER_PAGE).get_page(request.GET.get("page"))
        page_versions = [
            *versions[max(page.start_index() - 1, 0) : page.end_index() + 1],
            Version(content={}),
        ]
        published_content = record.published.content if record.published else {}
        context = {
            "title": _("History of %s") % record,
            "opts": self.opts,
            "original": record,
            "page": page,
            "may_change": can_change,
            "draft": diff_content(self.model, published_content, record.get_draft()),
            "versions": [
                (new, diff_content(self.model, old.content, new.content))
                for new, old in pairwise(page_versions)
            ][:VERSIONS_PER_PAGE],
        }
        return render(
            request, "templates_app/history.html", self.admin_site.each_context(request) | context
        )
