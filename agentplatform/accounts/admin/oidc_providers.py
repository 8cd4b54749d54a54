from typing import Any

from django.contrib import admin
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import gettext_lazy as _
from unfold.admin import TabularInline
from unfold.decorators import display

from agentplatform.accounts.models import GroupRole, SignInProvider
from agentplatform.core.site_url import build_absolute_url
from audit_app.admin_mixins import AuditedAdmin, SuperuserWriteMixin
from tools_app.admin_mixins import SecretForm, make_secret_field


class SignInProviderForm(SecretForm):
    new_secret = make_secret_field(_("Client secret"))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["claims"].widget.attrs["rows"] = 3

    def clean_issuer(self) -> str:
        # Subjects are unique only per issuer. If `issuer` changed, a different person with the same
        # `sub` would get an existing account.
        if "issuer" in self.changed_data and self.instance.pk and self.instance.identities.exists():
            raise ValidationError(_("People have signed in through it. Add another provider."))
        return self.cleaned_data["issuer"]


class GroupRoleInline(SuperuserWriteMixin, TabularInline):
    model = GroupRole
    extra = 1
    show_title = False


@admin.register(SignInProvider)
class SignInProviderAdmin(SuperuserWriteMixin, AuditedAdmin):
    form = SignInProviderForm
    list_display = ["title", "issuer", "enabled"]
    prepopulated_fields = {"name": ["title"]}
    readonly_fields = ["redirect_uri"]
    inlines = [GroupRoleInline]
    fieldsets = [
        (None, {"fields": ["title", "name", "enabled", "redirect_uri"]}),
        (_("From the provider"), {"fields": ["issuer", "client_id", "new_secret", "scopes"]}),
        (_("Its users"), {"fields": ["groups_claim", "claims", "trusts_addresses"]}),
    ]

    has_view_permission = SuperuserWriteMixin.has_change_permission

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        note = _("%s. Its users' accounts stay, but each will need a password to sign in.")
        return (
            [note % provider for provider in objs],
            {_("sign-in providers"): len(objs)},
            set(),
            [],
        )

    @display(description=_("redirect address to register there"))
    def redirect_uri(self, provider: SignInProvider) -> str:
        return build_absolute_url(
            reverse("openid_connect_callback", args=[provider.name or "NAME"])
        )
