from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _
from pydantic_core import to_json
from unfold.decorators import display

from audit_app.admin import render_code_block
from audit_app.admin_mixins import AuditedAdmin, SuperuserWriteMixin
from tools_app.admin_mixins import GrantableAdmin
from tools_app.definitions.providers import get_defined_tools, get_spec, review_url_getters
from tools_app.execution.catalog import get_tools_with_effects
from tools_app.models import ApprovalLevel, ApprovalRule, Tool


@admin.register(Tool)
class ToolAdmin(GrantableAdmin):
    list_display = ["name", "summary", "enabled", "needs_approval"]
    search_fields = ["name"]
    readonly_fields = ["name", "original_description", "needs_approval", "parameters", "review"]
    fieldsets = [
        (None, {"fields": ["name", "enabled", "original_description", "description"]}),
        (_("Limits"), {"fields": ["needs_approval", "time_limit", "reply_limit"]}),
        (_("Arguments"), {"fields": ["parameters"], "classes": ["collapse"]}),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request) & get_defined_tools()

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        (title, options), *other_fieldsets = super().get_fieldsets(request, obj)
        if obj and obj.provider in review_url_getters and not obj.enabled:
            field_names = ["review" if name == "enabled" else name for name in options["fields"]]
            options = {"fields": field_names}
        return [(title, options), *other_fieldsets]

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        # The provider may have revised and disabled the tool since this request loaded it. Reload
        # those fields under a row lock, so that save() does not write back stale values.
        unchanged_fields = {"revision", "enabled"} - set(form.changed_data)
        obj.refresh_from_db(fields=unchanged_fields, from_queryset=Tool.objects.select_for_update())
        super().save_model(request, obj, form, change)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    @display(description=_("description"))
    def summary(self, tool: Tool) -> str:
        return Truncator(tool.description or self.original_description(tool)).chars(70)

    @display(description=_("enabled"))
    def review(self, tool: Tool) -> str:
        url = review_url_getters[tool.provider](tool)
        text = _("No. An administrator can review it and switch it on.")
        return format_html('<a class="link" href="{}">{}</a>', url, text)

    @display(description=_("original description"))
    def original_description(self, tool: Tool) -> str:
        return getattr(get_spec(tool), "description", "")

    @display(description=_("approval"))
    def needs_approval(self, tool: Tool) -> Any:
        return (
            _("Not needed")
            if getattr(get_spec(tool), "is_side_effect_free", False)
            else _("Needed")
        )

    @display(description=_("JSON Schema"))
    def parameters(self, tool: Tool) -> str:
        return render_code_block(
            to_json(getattr(get_spec(tool), "parameters", {}), indent=2).decode()
        )


@admin.register(ApprovalRule)
class ApprovalRuleAdmin(SuperuserWriteMixin, AuditedAdmin):
    list_display = ["__str__", "need", "threshold"]
    list_select_related = ["tool", "role"]
    list_before_template = "tools_app/approval_rules.html"

    def formfield_for_foreignkey(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        overrides = {"queryset": get_tools_with_effects()} if db_field.name == "tool" else {}
        return super().formfield_for_foreignkey(db_field, request, **kwargs | overrides)

    @display(description=_("threshold"))
    def threshold(self, rule: ApprovalRule) -> int | None:
        return rule.past if rule.need == ApprovalLevel.SECOND_APPROVER else None
