from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest
from django.shortcuts import redirect
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from unfold.admin import TabularInline
from unfold.decorators import display
from unfold.widgets import UnfoldAdminExpandableTextareaWidget

from audit_app.admin_mixins import (
    AuditedAdmin,
    ParentPermissionsMixin,
    SuperuserWriteMixin,
    get_admin_actor,
    is_administrator,
)
from tools_app.admin_mixins import SecretForm, make_secret_field
from tools_app.database.adapters import get_adapter
from tools_app.database.admin import policy_views, view_as_user
from tools_app.database.admin.forms import MetricForm, RelationForm
from tools_app.database.connections import split_url
from tools_app.database.models import Column, DataSource, Metric, Relation, Table
from tools_app.database.reflection import check_source
from tools_app.database.schema_sync import sync_schema
from tools_app.exceptions import ToolError


class DataSourceForm(SecretForm):
    new_secret = make_secret_field(_("Password"))

    def clean_url(self) -> str:
        raw_url = self.cleaned_data["url"]
        if raw_url.startswith("/"):  # Treat an absolute path as a SQLite file.
            raw_url = f"sqlite:///{raw_url}"
        try:
            url, self.password_in_url = split_url(raw_url)
        except ToolError as error:
            raise forms.ValidationError(str(error)) from None
        return url

    def clean(self) -> dict[str, Any]:
        if "url" not in self.cleaned_data:
            return self.cleaned_data
        self.cleaned_data["new_secret"] = (
            self.cleaned_data.get("new_secret") or self.password_in_url
        )
        data = super().clean()
        if data["url"] != self.initial.get("url") or data["new_secret"]:
            try:
                check_source(
                    DataSource(url=data["url"], encrypted_secret=self.instance.encrypted_secret)
                )
            except ToolError as error:
                self.add_error("url", str(error))
        return data


@admin.register(DataSource)
class DataSourceAdmin(SuperuserWriteMixin, AuditedAdmin):
    form = DataSourceForm
    list_display = ["name", "engine", "table_count", "enabled", "read_at", "access"]
    readonly_fields = ["read_at", "access"]
    save_buttons = {"read": _("Save, test and read the schema")}

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        secret_fields = ["new_secret"] if self.has_change_permission(request) else []
        return [
            (None, {"fields": ["name", "description", "url", *secret_fields, "enabled"]}),
            *([(_("Who may read what"), {"fields": ["access", "read_at"]})] if obj else []),
            (_("Limits"), {"fields": ["timezone", "row_cap", "time_limit"]}),
        ]

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        table_count = Count("tables", filter=Q(tables__missing=False))
        return super().get_queryset(request).annotate(table_count=table_count)

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view
        return [
            path(
                "<int:pk>/access/",
                view(policy_views.table_access_view),
                name="database_datasource_access",
            ),
            path(
                "<int:pk>/view-as/",
                view(view_as_user.preview_user_access),
                name="database_datasource_view_as",
            ),
            *super().get_urls(),
        ]

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        # Show only counts: the default page would list every column of possibly thousands of
        # tables.
        tables = Table.objects.filter(source__in=objs).count()
        return list(map(str, objs)), {_("data sources"): len(objs), _("tables"): tables}, set(), []

    def changeform_view(
        self, request: HttpRequest, object_id: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if object_id is None and request.method == "POST":
            request.POST = request.POST.copy()  # type: ignore[assignment]
            request.POST["_read"] = ""  # type: ignore[misc]  # Always read a new source's schema.
        return super().changeform_view(request, object_id, *args, **kwargs)

    @display(description=_("engine"))
    def engine(self, source: DataSource) -> str:
        return get_adapter(source.url).title

    @display(description=_("tables"))
    def table_count(self, source: Any) -> int:
        return source.table_count

    @display(description=_("access"))
    def access(self, source: DataSource) -> str:
        url = reverse("admin:database_datasource_access", args=[source.pk])
        return format_html('<a class="link" href="{}">{}</a>', url, _("Tables and columns by role"))

    def read(self, request: HttpRequest, source: DataSource) -> Any:
        try:
            changes = sync_schema(source, get_admin_actor(request))
        except ToolError as error:
            return messages.error(request, str(error))
        messages.success(request, changes.get_summary())
        for warning in changes.get_warnings():
            messages.warning(request, warning)
        return redirect("admin:database_datasource_access", source.pk)


class TableChildInline(ParentPermissionsMixin, TabularInline):
    extra = 0
    show_title = False


class ColumnInline(TableChildInline):
    model = Column
    fields = ["name", "kind", "description", "synonyms", "meanings"]
    readonly_fields = ["name", "kind"]
    can_delete = False

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).filter(missing=False)

    def has_add_permission(self, request: Any, obj: Any = None) -> bool:
        return False

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.name == "meanings":
            kwargs["widget"] = UnfoldAdminExpandableTextareaWidget
        return super().formfield_for_dbfield(db_field, request, **kwargs)


class RelationInline(SuperuserWriteMixin, TableChildInline):
    """Only administrators may edit relations: row filters follow them, so edits change access."""

    model = Relation
    form = RelationForm
    fk_name = "table"

    def get_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        if is_administrator(request):
            return ["name", "here", "leads_to", "there"]
        return ["name", "columns", "target", "target_columns"]


class MetricInline(TableChildInline):
    model = Metric
    form = MetricForm
    fields = ["name", "formula", "description"]


@admin.register(Table)
class TableAdmin(AuditedAdmin):
    list_display = ["label", "source", "description", "is_view"]
    list_filter = ["source", "missing"]
    list_select_related = ["source"]
    search_fields = ["label", "description", "synonyms"]
    ordering = ["source", "label"]
    fields = ["label", "source", "comment", "description", "synonyms", "cache_seconds"]
    readonly_fields = ["label", "source", "comment"]
    inlines = [ColumnInline, RelationInline, MetricInline]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False
