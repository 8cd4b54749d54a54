from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from django import forms
from django.contrib import admin
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _
from unfold.decorators import display

from agentplatform.accounts.external_users import query_approver_grants
from agentplatform.accounts.models import ExternalUser, Issuer
from audit_app import recording
from audit_app.actions import Action
from audit_app.admin_mixins import AuditedAdmin, SuperuserWriteMixin, get_admin_actor
from tools_app.access.grants import get_granted_roles
from tools_app.admin_mixins import SecretForm, make_secret_field
from tools_app.models import QuotaMetric
lazy from agentplatform.accounts.signing_keys import get_allowed_algorithms, load_public_key

MIN_SECRET_LENGTH = 32
# Per-user quotas added to an issuer's role if it has none. Anyone may be able to obtain a token,
# and model calls cost money.
DEFAULT_QUOTAS = {QuotaMetric.MESSAGES_PER_MINUTE: 20, QuotaMetric.MESSAGES_PER_DAY: 200}


class IssuerForm(SecretForm):
    new_secret = make_secret_field(
        _("Shared secret"), _("For HS256: at least 32 characters. Stored encrypted, never shown.")
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name in ("public_key", "claims", "origins"):
            self.fields[name].widget.attrs["rows"] = 3

    def clean_new_secret(self) -> str:
        secret = self.cleaned_data["new_secret"]
        if "-----BEGIN" in secret:
            raise forms.ValidationError(_("That is a key. Paste it under “public key”."))
        if 0 < len(secret) < MIN_SECRET_LENGTH:
            raise forms.ValidationError(_("A secret this short could be guessed from one token."))
        return secret

    def clean_public_key(self) -> str:
        text = self.cleaned_data["public_key"]
        try:
            if not text or get_allowed_algorithms(load_public_key(text.encode())):
                return text
        except ValueError, UnsupportedAlgorithm:
            pass
        raise forms.ValidationError(
            _("Paste a key that starts with BEGIN PUBLIC KEY. RSA needs at least 2,048 bits.")
        )

    def clean(self) -> dict[str, Any]:
        data = super().clean()
        keys = [data.get("jwks_url"), data.get("public_key"), self.instance.encrypted_secret]
        if not self.errors and sum(map(bool, keys)) != 1:
            self.add_error(None, _("Set exactly one of JWKS address, public key, shared secret."))
        role, assistant = data.get("role"), data.get("assistant")
        if not (role and assistant and data.get("enabled")):
            return data  # The checks below must not prevent disabling the issuer.
        if query_approver_grants(role.pk):
            self.add_error("role", _("This role approves other people's calls. Choose another."))
        elif role not in get_granted_roles(assistant):
            self.add_error("assistant", _("Grant it to that role first, on the role's page."))
        return data


@admin.register(Issuer)
class IssuerAdmin(SuperuserWriteMixin, AuditedAdmin):
    form = IssuerForm
    list_display = ["name", "iss", "role", "assistant", "enabled"]
    fieldsets = [
        (None, {"fields": ["name", "enabled", "iss", "audience"]}),
        (_("Its key: give one"), {"fields": ["jwks_url", "public_key", "new_secret"]}),
        (_("Its users"), {"fields": ["role", "assistant", "claims", "origins"]}),
    ]

    has_view_permission = SuperuserWriteMixin.has_change_permission

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if "role" in form.changed_data and not obj.role.quotas.exclude(
            meter=QuotaMetric.RECIPIENTS
        ):
            self.add_quotas(request, obj.role)

    def add_quotas(self, request: HttpRequest, role: Any) -> None:
        added = [str(role.quotas.create(meter=m, amount=n)) for m, n in DEFAULT_QUOTAS.items()]
        recording.record_entry(
            Action.RECORD_CHANGED, get_admin_actor(request), role, details={"quotas": added}
        )
        note = _("Each member of %(role)s now has quotas (%(quotas)s). Change them on its page.")
        self.message_user(request, note % {"role": role, "quotas": "; ".join(added)})

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        note = _("%s, with its users and their conversations. To keep those, switch it off.")
        user_count = ExternalUser.objects.filter(issuer__in=objs).count()
        counts = {_("token issuers"): len(objs), _("outside users"): user_count}
        return [note % issuer for issuer in objs], counts, set(), []

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        # Subjects are unique only per issuer. If `iss` changed, a different person with the same
        # `sub` would get an existing account.
        return ["iss"] if obj and ExternalUser.objects.filter(issuer=obj).exists() else []


@admin.register(ExternalUser)
class ExternalUserAdmin(SuperuserWriteMixin, AuditedAdmin):
    """External users get permissions from their issuer, so this only blocks or deletes them."""

    list_display = ["subject", "issuer", "audit_username", "date_joined", "is_active"]
    list_filter = ["issuer", "is_active"]
    search_fields = ["subject", "username"]
    readonly_fields = ["issuer", "subject", "audit_username", "date_joined", "token_attributes"]
    fields = [*readonly_fields, "is_active"]

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        note = _("%s, with their conversations. Their next token makes a new account.")
        return [note % user for user in objs], {_("outside users"): len(objs)}, set(), []

    @display(description=_("in the audit log"))
    def audit_username(self, user: ExternalUser) -> str:
        return user.username

    @display(description=_("attributes"))
    def token_attributes(self, user: ExternalUser) -> str:
        return ", ".join(map(str, user.attributes.all())) or "-"
