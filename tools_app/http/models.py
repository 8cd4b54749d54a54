import re
from typing import Any
from uuid import uuid4

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models, transaction
from django.utils.translation import gettext_lazy as _

from agentplatform.core.http_client import EXTERNAL_TOOL_TIME_LIMIT
from tools_app.definitions.providers import invalidate_specs, validate_new_name
from tools_app.execution.catalog import tools_discovered
from tools_app.fields import HasSecret
from tools_app.http.argument_types import ArgumentType, parse_value
from tools_app.http.response_extraction import validate_expression, validate_fields
from tools_app.http.url_validation import (
    PLACEHOLDER,
    validate_base_url,
    validate_header_name,
    validate_path,
)
from tools_app.models import Tool

PROVIDER = "http"


def make_expression_field(label: Any, help_text: Any, default: str = "") -> Any:
    return models.CharField(
        label,
        max_length=300,
        blank=True,
        default=default,
        validators=[validate_expression],
        help_text=help_text,
    )


class AuthType(models.TextChoices):
    NONE = "none", _("None")
    KEY = "key", _("API key")
    BASIC = "basic", _("User name and password")
    OAUTH2 = "oauth2", _("OAuth2 client credentials")
    TOKEN = "token", _("The vendor's own token call")


class BodyEncoding(models.TextChoices):
    JSON = "json", _("JSON")
    FORM = "form", _("Form fields")


class ParameterLocation(models.TextChoices):
    QUERY = "query", _("Query")
    PATH = "path", _("Path")
    BODY = "body", _("Body")
    HEADER = "header", _("Header")


class Connection(HasSecret):
    """An external HTTP API: its base URL and authentication settings."""

    audit_type = "http.connection"

    endpoint_fields = ("base_url", "token_url")

    name = models.CharField(_("name"), max_length=60, unique=True)
    base_url = models.CharField(
        _("base address"),
        max_length=300,
        validators=[validate_base_url],
        help_text=_("Such as https://crm.example.com/api. Every request stays under it."),
    )
    auth = models.CharField(_("sign-in"), max_length=10, choices=AuthType, default=AuthType.KEY)
    client_id = models.CharField(_("user name or client id"), max_length=200, blank=True)
    key_place = models.CharField(
        _("key or token goes in"),
        max_length=10,
        choices=[
            (choice.value, choice.label)
            for choice in (ParameterLocation.HEADER, ParameterLocation.QUERY)
        ],
        default=ParameterLocation.HEADER,
    )
    key_name = models.CharField(
        _("under the name"),
        max_length=100,
        default="Authorization",
        validators=[validate_header_name],
    )
    key_prefix = models.CharField(
        _("after the word"),
        max_length=30,
        blank=True,
        default="Bearer",
        help_text=_("Empty sends the key alone, as X-API-Key needs."),
    )
    token_url = models.CharField(
        _("token address"), max_length=300, blank=True, validators=[validate_base_url]
    )
    token_request = models.CharField(
        _("token request"),
        max_length=10,
        choices=[("json", _("POST, JSON")), ("form", _("POST, form")), ("query", _("GET, query"))],
        default="json",
    )
    token_fields = models.TextField(
        _("token request's fields"),
        blank=True,
        help_text=_(
            "One name=value a line, such as scope=read. "
            "{id} and {secret} stand for the client id and the secret."
        ),
    )
    token_at = make_expression_field(
        _("token is at"), _("In the token call's answer."), "access_token"
    )
    lifetime_at = make_expression_field(_("its lifetime is at"), _("In seconds."), "expires_in")
    success_when = make_expression_field(
        _("an answer is good when"),
        _("For a system that reports failures with status 200. Such as: code == `0`"),
    )
    error_code_at = make_expression_field(
        _("error code is at"), _("It is quoted when a call fails.")
    )
    idempotency_header = models.CharField(
        _("idempotency header"),
        max_length=100,
        default="Idempotency-Key",
        validators=[validate_header_name],
        help_text=_("Each write carries its own key under this name."),
    )
    # The operations parsed from the last uploaded OpenAPI file, for an administrator to select.
    drafts = models.JSONField(default=list, editable=False)
    # The key of each process's token cache and circuit breaker. save() changes it, resetting both.
    revision = models.UUIDField(default=uuid4, editable=False)

    class Meta:
        verbose_name = _("HTTP connection")
        verbose_name_plural = _("HTTP connections")
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def save(self, *args: Any, **kwargs: Any) -> None:
        self.revision = uuid4()
        super().save(*args, **kwargs)
        invalidate_specs(Tool.objects.filter(operation__connection=self))

    @property
    def uses_token(self) -> bool:
        return self.auth in (AuthType.OAUTH2, AuthType.TOKEN)

    def clean(self) -> None:
        if self.uses_token and not self.token_url:
            raise ValidationError({"token_url": _("This sign-in type requires a token address.")})
        if any(line.strip() and "=" not in line for line in self.token_fields.splitlines()):
            raise ValidationError({"token_fields": _("Write each line as name=value.")})
        if self.auth == AuthType.TOKEN and "{secret}" not in self.token_fields:
            raise ValidationError({"token_fields": _("One of the fields must contain {secret}.")})


class PaginationStyle(models.TextChoices):
    UNSET = "unset", _("Not known yet")
    NONE = "none", _("One answer holds it all")
    NUMBER = "number", _("By page number")
    OFFSET = "offset", _("By offset")
    CURSOR = "cursor", _("By a cursor in the answer")
    LINK = "link", _("By a link to the next page")


class Operation(models.Model):
    """One endpoint of a connection's API, exposed as a tool."""

    audit_type = "http.operation"

    connection = models.ForeignKey(
        Connection, models.CASCADE, related_name="operations", verbose_name=_("connection")
    )
    tool = models.OneToOneField(Tool, models.CASCADE, editable=False, related_name="operation")
    name = models.CharField(_("tool name"), max_length=64, help_text=_("Such as crm_customers."))
    description = models.CharField(
        _("description"), max_length=500, help_text=_("Tells the model when to use it.")
    )
    method = models.CharField(
        _("method"),
        max_length=6,
        choices=[(name, name) for name in ("GET", "POST", "PUT", "PATCH", "DELETE")],
        default="GET",
    )
    path = models.CharField(
        _("path"),
        max_length=300,
        validators=[validate_path],
        help_text=_("After the base address, such as /customers/{id}."),
    )
    changes_data = models.BooleanField(
        _("changes data"),
        null=True,
        blank=True,
        choices=[
            (None, _("Unless the method is GET")),
            (True, _("Yes: each call needs approval")),
            (False, _("No: it only reads")),
        ],
    )
    encoding = models.CharField(
        _("body"), max_length=4, choices=BodyEncoding, default=BodyEncoding.JSON
    )
    rows_at = make_expression_field(
        _("list is at"),
        _("Such as data.items, or @ if the answer is the list. Empty for a single record."),
    )
    fields = models.TextField(
        _("fields to keep"),
        blank=True,
        validators=[validate_fields],
        help_text=_(
            "One a line: name, address.city, or city = address.city to rename. "
            "* keeps them all. Nothing else comes back."
        ),
    )
    total_at = make_expression_field(_("total is at"), _("If the answer counts all that matched."))
    paging = models.CharField(
        _("paging"),
        max_length=10,
        choices=PaginationStyle,
        default=PaginationStyle.UNSET,
        help_text=_("Until you choose, a list counts as cut, and cannot be exported or merged."),
    )
    next_at = make_expression_field(
        _("cursor or link is at"), _("Leave empty for a link in the Link header.")
    )
    max_rows = models.PositiveIntegerField(
        _("row cap"), default=500, validators=[MinValueValidator(1), MaxValueValidator(10_000)]
    )

    class Meta:
        verbose_name = _("HTTP operation")
        verbose_name_plural = _("HTTP operations")
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @transaction.atomic
    def save(self, *args: Any, **kwargs: Any) -> None:
        if self._state.adding:
            self.tool = Tool.objects.create(
                name=self.name, provider=PROVIDER, time_limit=EXTERNAL_TOOL_TIME_LIMIT
            )
            tools_discovered.send(Tool, tools=[self.tool])
        super().save(*args, **kwargs)
        Tool.objects.filter(pk=self.tool_id).update(name=self.name, revision=uuid4())

    @property
    def read_only(self) -> bool:
        return self.method == "GET" if self.changes_data is None else not self.changes_data

    @property
    def is_paginated(self) -> bool:
        return self.paging not in (PaginationStyle.UNSET, PaginationStyle.NONE)

    def clean(self) -> None:
        errors: dict[str, Any] = {}
        if self.name and (self._state.adding or self.name != self.tool.name):
            try:
                validate_new_name(self.name)
            except ValidationError as error:
                errors["name"] = error
        if self.read_only and self.method not in ("GET", "POST"):
            errors["changes_data"] = _("Only GET and POST operations can be read-only.")
        if self.read_only and not self.fields.strip():
            errors["fields"] = _("List at least one field. Use * to see all fields.")
        if self.is_paginated and not (self.read_only and self.rows_at):
            errors["paging"] = _("Paging requires a read-only operation with a list.")
        if self.paging in (PaginationStyle.NUMBER, PaginationStyle.OFFSET) and "[?" in self.rows_at:
            errors["rows_at"] = _("This paging counts each page's rows, so it cannot filter them.")
        if self.paging == PaginationStyle.CURSOR and not self.next_at:
            errors["next_at"] = _("This field is required for paging by cursor.")
        if errors:
            raise ValidationError(errors)

    def validate_arguments(self, arguments: list[Argument]) -> None:
        """Validate the constraints that involve both the operation and its full argument list."""
        path_names = {
            argument.name for argument in arguments if argument.place == ParameterLocation.PATH
        }
        if unknown_names := path_names - set(PLACEHOLDER.findall(self.path)):
            raise ValidationError(_("The path has no {%s}.") % min(unknown_names))
        if self.method == "GET" and any(
            argument.place == ParameterLocation.BODY for argument in arguments
        ):
            raise ValidationError(_("A GET request has no body. Send the arguments in the query."))
        paging_arguments = [
            argument for argument in arguments if argument.source == ArgumentSource.PAGING
        ]
        is_numeric_paging = self.paging in (PaginationStyle.NUMBER, PaginationStyle.OFFSET)
        if is_numeric_paging and not all(
            argument.value.isdecimal() for argument in paging_arguments
        ):
            raise ValidationError(_("Give the paging argument its first value, such as 0 or 1."))
        if len(paging_arguments) != (is_numeric_paging or self.paging == PaginationStyle.CURSOR):
            raise ValidationError(
                _("Paging by number, offset or cursor needs one argument that paging fills.")
            )
        for index, current in enumerate(arguments):
            if any(current.overlaps_argument(other) for other in arguments[:index]):
                raise ValidationError(_("“%s” overlaps another argument.") % current.name)

    def add_path_arguments(self) -> None:
        for name in PLACEHOLDER.findall(self.path):
            if not self.arguments.filter(name=name, place=ParameterLocation.PATH).exists():
                self.arguments.create(name=name, place=ParameterLocation.PATH, required=True)


class ArgumentSource(models.TextChoices):
    MODEL = "model", _("The model")
    FIXED = "fixed", _("A fixed value")
    ATTRIBUTE = "attribute", _("The caller's attribute")
    PAGING = "paging", _("Paging")


class Argument(models.Model):
    audit_type = "http.argument"

    operation = models.ForeignKey(Operation, models.CASCADE, related_name="arguments")
    name = models.CharField(_("name"), max_length=100)
    place = models.CharField(
        _("sent in"), max_length=10, choices=ParameterLocation, default=ParameterLocation.QUERY
    )
    kind = models.CharField(
        _("type"), max_length=10, choices=ArgumentType, default=ArgumentType.TEXT
    )
    source = models.CharField(
        _("filled by"), max_length=10, choices=ArgumentSource, default=ArgumentSource.MODEL
    )
    value = models.CharField(_("value, attribute or default"), max_length=1000, blank=True)
    required = models.BooleanField(_("required"), default=False)
    minimum = models.FloatField(_("raise to at least"), null=True, blank=True)
    maximum = models.FloatField(_("cut to at most"), null=True, blank=True)
    choices = models.CharField(_("choices, with commas"), max_length=2000, blank=True)
    description = models.CharField(_("hint for the model"), max_length=300, blank=True)
    alias = models.SlugField(_("name for the model"), max_length=64, blank=True, db_index=False)
    # Extra JSON Schema from the OpenAPI file, such as format, bounds and array items.
    shape = models.JSONField(default=dict, blank=True, editable=False)

    class Meta:
        verbose_name = _("argument")
        verbose_name_plural = _("arguments")
        ordering = ["id"]
        default_permissions = ()

    def __str__(self) -> str:
        return self.name

    @property
    def key(self) -> str:
        """The name in the tool's schema. Model providers reject names like $top or filter[name]."""
        return self.alias or re.sub(r"[^\w-]+", "_", self.name).strip("_")[:64]

    @property
    def options(self) -> list[Any]:
        texts = filter(None, map(str.strip, self.choices.split(",")))
        return [
            parse_value(text, ArgumentType.TEXT if self.kind == ArgumentType.LIST else self.kind)
            for text in texts
        ]

    def overlaps_argument(self, other: Argument) -> bool:
        """Return whether either argument could overwrite the other.

        Some servers merge the query and the body, so an argument that the model supplies also
        collides with a fixed, attribute or paging argument in another location.
        """
        if self.source == other.source == ArgumentSource.MODEL:
            if self.key == other.key:
                return True
            if self.place != other.place:
                return False
        elif self.place != other.place and ArgumentSource.MODEL not in (self.source, other.source):
            return False
        shorter, longer = sorted(
            (f"{argument.name.casefold()}." for argument in (self, other)), key=len
        )
        return longer.startswith(shorter)

    def clean(self) -> None:
        if self.place == ParameterLocation.HEADER:
            validate_header_name(self.name)
        if self.source in (ArgumentSource.FIXED, ArgumentSource.ATTRIBUTE) and not self.value:
            raise ValidationError({"value": _("Give the fixed value, or the attribute's name.")})
        if (
            self.source == ArgumentSource.MODEL
            and self.name
            and not (self.key and self.key.isascii())
        ):
            raise ValidationError({"alias": _("The name for the model must be ASCII.")})
        if self.kind == ArgumentType.OBJECT and self.place != ParameterLocation.BODY:
            raise ValidationError({"kind": _("Only a body can hold an object.")})
        if self.source == ArgumentSource.PAGING and self.place not in (
            ParameterLocation.QUERY,
            ParameterLocation.BODY,
        ):
            raise ValidationError({"place": _("A paging argument must be in the query or body.")})
        lower_bound = (
            self.minimum if self.kind in (ArgumentType.INTEGER, ArgumentType.NUMBER) else 0
        )
        if lower_bound is not None and self.maximum is not None and lower_bound > self.maximum:
            raise ValidationError({"maximum": _("The maximum is less than the minimum.")})
        try:
            self.options  # noqa: B018
            if self.value and self.source != ArgumentSource.ATTRIBUTE:
                parse_value(self.value, self.kind)
        except ValueError:
            raise ValidationError(_("The value or a choice does not match the type.")) from None
