import re
from typing import Any
from urllib.parse import urlsplit

from django.contrib.auth.models import Group, User
from django.core.exceptions import ValidationError
from django.db import models, transaction
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from tools_app.fields import HasSecret

MAX_SUBJECT_LENGTH = 255
# The prefix is hashed with the rest of the key, so removing it makes the key invalid.
MCP_PREFIX = "mcp_"
MAPPING_LINE = re.compile(r"([A-Za-z0-9_-]{1,50})\s*=\s*(\S+)")
ORIGIN = re.compile(r"https?://([a-z0-9.-]+|\[[0-9a-f:]+\])(:\d{1,5})?")


def split_lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def validate_mapping(text: str) -> None:
    for line in split_lines(text):
        if not (match := MAPPING_LINE.fullmatch(line)):
            raise ValidationError(_("Write “%s” as attribute = claim.") % line)
        if match[1] in ("id", "username", "email"):
            raise ValidationError(
                _("“%s” comes from the account itself. Choose another name.") % match[1]
            )


def validate_origins(text: str) -> None:
    for line in split_lines(text):
        if not ORIGIN.fullmatch(line):
            raise ValidationError(
                _("Write “%s” like https://shop.example.com: lower case, with no path or *.") % line
            )


def validate_https_url(url: str) -> None:
    """Require HTTPS except on loopback: tampering with keys in transit allows impersonation."""
    try:
        parts = urlsplit(url)
        is_local = parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1")
        is_safe = (is_local or parts.scheme == "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_safe = False
    if not is_safe:
        raise ValidationError(_("Enter a URL that starts with https://."))


class ClaimMappingModel(HasSecret):
    claims = models.TextField(
        _("attributes from claims"),
        blank=True,
        validators=[validate_mapping],
        help_text=_("One per line, such as customer_id = sub or region = address.region."),
    )

    class Meta:
        abstract = True

    def parse_claim_mapping(self) -> list[tuple[str, str]]:
        return MAPPING_LINE.findall(self.claims)


class Issuer(ClaimMappingModel):
    """An external system whose signed JWTs let its users chat with one assistant."""

    audit_type = "accounts.issuer"

    endpoint_fields = ("public_key", "jwks_url")

    name = models.SlugField(_("name"), unique=True, help_text=_("Part of its users' names here."))
    enabled = models.BooleanField(_("enabled"), default=True)
    iss = models.CharField(
        _("issuer"), max_length=255, unique=True, help_text=_("The tokens' iss claim, exactly.")
    )
    audience = models.CharField(
        _("audience"), max_length=255, help_text=_("What the tokens' aud claim must hold.")
    )
    jwks_url = models.CharField(
        _("JWKS address"), max_length=500, blank=True, validators=[validate_https_url]
    )
    public_key = models.TextField(
        _("public key"), blank=True, help_text=_("RSA, elliptic curve or Ed25519, as PEM.")
    )
    role = models.ForeignKey(
        Group,
        models.SET_NULL,
        null=True,
        related_name="+",
        verbose_name=_("role"),
        help_text=_("Everyone with a token gets this role's tools and data."),
    )
    assistant = models.ForeignKey(
        "chat.Assistant",
        models.SET_NULL,
        null=True,
        related_name="+",
        verbose_name=_("assistant"),
        help_text=_("The only one that they can reach."),
    )
    origins = models.TextField(
        _("allowed origins"),
        blank=True,
        validators=[validate_origins],
        help_text=_("Sites whose pages may send its tokens, such as https://shop.example.com."),
    )

    class Meta:
        verbose_name = _("token issuer")
        verbose_name_plural = _("token issuers")
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @transaction.atomic
    def save(self, *args: Any, **kwargs: Any) -> None:
        super().save(*args, **kwargs)
        # Running turns and pending calls do not recheck the token, so remove the role memberships
        # that this issuer no longer grants.
        memberships = User.groups.through.objects.filter(user__externaluser__issuer=self)
        (
            memberships.exclude(group=self.role_id)
            if self.enabled and self.role_id
            else memberships
        ).delete()

    def allows_origin(self, origin: str) -> bool:
        return origin in split_lines(self.origins)


class ExternalUser(User):
    """An external user: the account for one subject of one issuer. Deleted with the issuer."""

    audit_type = "accounts.outsider"

    issuer = models.ForeignKey(Issuer, models.CASCADE, related_name="+", verbose_name=_("issuer"))
    subject = models.CharField(_("token subject"), max_length=MAX_SUBJECT_LENGTH)

    class Meta:
        db_table = "accounts_outsider"
        verbose_name = _("outside user")
        verbose_name_plural = _("outside users")
        constraints = [models.UniqueConstraint(fields=["issuer", "subject"], name="outsider_once")]


class ApiKey(models.Model):
    """An API key. Only its hash is stored."""

    audit_type = "accounts.key"

    user = models.ForeignKey(User, models.CASCADE, related_name="api_keys", verbose_name=_("user"))
    name = models.CharField(_("name"), max_length=100, blank=True)
    digest = models.CharField(max_length=64, unique=True)
    starts_with = models.CharField(_("starts with"), max_length=8)
    tools = models.JSONField(null=True)  # None allows all of the user's tools.
    created_at = models.DateTimeField(_("made"), default=timezone.now)
    used_on = models.DateField(_("last used"), null=True)

    class Meta:
        db_table = "accounts_key"
        verbose_name = _("API key")
        verbose_name_plural = _("API keys")
        default_permissions = ["view"]
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"{self.user}: {self.starts_with}… {self.name}".strip()

    def get_endpoints_display(self) -> Any:
        return _("MCP only") if self.starts_with.startswith(MCP_PREFIX) else _("REST API and MCP")

    def get_tools_display(self) -> Any:
        return _("Every tool") if self.tools is None else ", ".join(self.tools)


class SignInProvider(ClaimMappingModel):
    """An OpenID Connect provider that staff log in through."""

    audit_type = "accounts.signinprovider"

    endpoint_fields = ("issuer",)

    title = models.CharField(_("title"), max_length=60, help_text=_("Shown on the sign-in button."))
    name = models.SlugField(_("name"), unique=True, help_text=_("Part of the redirect address."))
    enabled = models.BooleanField(_("enabled"), default=True)
    issuer = models.CharField(
        _("issuer"),
        max_length=255,
        validators=[validate_https_url],
        help_text=_("The address that comes before /.well-known/openid-configuration."),
    )
    client_id = models.CharField(_("client id"), max_length=191)
    scopes = models.CharField(
        _("scopes"),
        max_length=255,
        default="openid profile email",
        help_text=_("Some providers send groups only if you add a scope, such as groups."),
    )
    groups_claim = models.CharField(
        _("claim that lists groups"),
        max_length=255,
        default="groups",
        help_text=_("Only people in one of the groups below can sign in."),
    )
    trusts_addresses = models.BooleanField(
        _("take email addresses that are not marked as verified"),
        default=False,
        help_text=_("Only if people cannot edit their own there: row filters can go by it."),
    )

    class Meta:
        verbose_name = _("sign-in provider")
        verbose_name_plural = _("sign-in providers")
        ordering = ["title"]

    def __str__(self) -> str:
        return self.title

    def map_groups_to_roles(self, groups: list[Any]) -> set[Group]:
        return {mapping.role for mapping in self.group_roles.all() if mapping.group in groups}


class GroupRole(models.Model):
    audit_type = "accounts.grouprole"

    provider = models.ForeignKey(SignInProvider, models.CASCADE, related_name="group_roles")
    group = models.CharField(_("group at the provider"), max_length=255)
    role = models.ForeignKey(Group, models.CASCADE, related_name="+", verbose_name=_("role here"))

    class Meta:
        verbose_name = _("role for a group")
        verbose_name_plural = _("roles for groups")
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.group} → {self.role}"


class Identity(models.Model):
    """Links a user to their subject at an OpenID Connect provider."""

    audit_type = "accounts.identity"

    provider = models.ForeignKey(SignInProvider, models.CASCADE, related_name="identities")
    subject = models.CharField(max_length=MAX_SUBJECT_LENGTH)
    user = models.OneToOneField(User, models.CASCADE, related_name="identity")
    # What the last login granted, so that it can be revoked even after the provider's mapping has
    # changed.
    given_roles = models.JSONField(default=list)
    given_attributes = models.JSONField(default=list)

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["provider", "subject"], name="identity_once")
        ]

    def __str__(self) -> str:
        return f"{self.provider}: {self.subject}"
