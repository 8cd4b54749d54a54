from django.contrib import admin, messages
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _
from unfold.admin import ModelAdmin

from agentplatform.core.event_loop import start_task_threadsafe
from agentplatform.llm.models import ModelProvider, Usage
from agentplatform.llm.probe import probe_provider
from audit_app.admin_mixins import AuditedAdmin, ReadOnlyAdminMixin, SuperuserWriteMixin
from tools_app.admin_mixins import SecretForm, make_secret_field


class ModelProviderForm(SecretForm):
    new_secret = make_secret_field(_("API key"))


@admin.register(ModelProvider)
class ModelProviderAdmin(SuperuserWriteMixin, AuditedAdmin):
    form = ModelProviderForm
    list_display = ["model", "preset", "endpoint", "is_default"]
    readonly_fields = ["learned"]
    fieldsets = [
        (
            None,
            {"fields": ["preset", "model", "new_secret", "base_url", "context_size", "is_default"]},
        ),
        (
            _("Timeouts"),
            {"fields": ["first_token_timeout", "idle_timeout"], "classes": ["collapse"]},
        ),
        (_("Cost"), {"fields": ["prompt_price", "completion_price"], "classes": ["collapse"]}),
        (
            _("Advanced"),
            {
                "fields": [
                    "fallback",
                    "embedding_model",
                    "temperature",
                    "max_output",
                    "extra_fields",
                    "learned",
                ],
                "classes": ["collapse"],
            },
        ),
    ]
    save_buttons = {"test_connection": _("Save and test connection")}

    def test_connection(self, request: HttpRequest, provider: ModelProvider) -> None:
        if error_message := start_task_threadsafe(probe_provider(provider)).result():
            messages.error(request, error_message)
        else:
            messages.success(request, _("Connected. The model answers, and tool calling works."))


@admin.register(Usage)
class UsageAdmin(ReadOnlyAdminMixin, ModelAdmin):
    list_display = [
        "at",
        "user",
        "model",
        "prompt_tokens",
        "completion_tokens",
        "cost",
        "is_estimate",
    ]
    list_filter = ["at"]
    list_select_related = ["user"]
    search_fields = ["=user__username", "=trace_id"]
    ordering = ["-id"]
    show_full_result_count = False
