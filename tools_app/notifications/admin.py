from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from unfold.admin import ModelAdmin
from unfold.decorators import display

from agentplatform.core.site_url import build_absolute_url
from audit_app.admin_mixins import AuditedAdmin, ReadOnlyAdminMixin, SuperuserWriteMixin
from tools_app.admin_mixins import SecretForm, make_secret_field
from tools_app.notifications import webhooks
from tools_app.notifications.models import Channel, Notification


class ChannelForm(SecretForm):
    new_secret = make_secret_field(_("Webhook address"), _("Stored encrypted and never shown."))
    signing_secret = make_secret_field(
        _("Signing secret"),
        _("For DingTalk or Feishu, if signing is on. Enter it with the address."),
    )

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        url, signing_secret = data.get("new_secret", ""), data.get("signing_secret", "")
        if url or signing_secret or not self.instance.encrypted_secret:
            if not url.startswith(("https://", "http://")):
                raise forms.ValidationError(
                    {"new_secret": _("Enter a URL that starts with http:// or https://.")}
                )
            data["new_secret"] = f"{url}\n{signing_secret}"
        return super().clean()


@admin.register(Channel)
class ChannelAdmin(SuperuserWriteMixin, AuditedAdmin):
    form = ChannelForm
    list_display = ["name", "service", "alerts", "approvals", "handovers"]
    fields = ["name", "service", "new_secret", "signing_secret", "alerts", "approvals", "handovers"]
    save_buttons = {"send_test": _("Save and send a test")}

    def send_test(self, request: HttpRequest, channel: Channel) -> None:
        if error := webhooks.post_message(
            channel, str(_("Agent Platform test")), build_absolute_url("/")
        ):
            messages.error(request, _("The test was not posted: %s") % error)
        else:
            messages.success(request, _("The test was posted."))


@admin.register(Notification)
class NotificationAdmin(ReadOnlyAdminMixin, ModelAdmin):
    list_display = ["created_at", "topic", "linked_text", "problem"]
    fields = list_display
    list_display_links = None
    list_filter = ["topic"]
    ordering = ["-id"]

    @display(description=_("notice"))
    def linked_text(self, notification: Notification) -> str:
        return format_html('<a class="link" href="{}">{}</a>', notification.path, notification.text)
