from django.core.validators import RegexValidator
from django.db import models
from django.utils.translation import gettext_lazy as _

from agentplatform.core.http_client import validate_http_url
from tools_app.fields import HasSecret
from tools_app.mcp.definitions import ToolDefinition
from tools_app.models import Tool

PROVIDER = "mcp"


class Server(HasSecret):
    audit_type = "mcp.server"

    endpoint_fields = ("url",)

    name = models.CharField(
        _("name"),
        max_length=20,
        unique=True,
        validators=[
            RegexValidator(r"^[a-z][a-z0-9_]*\Z", _("Use a to z, then also digits and _."))
        ],
        help_text=_("Its tools' names start with this, as in crm_find_contact."),
    )
    url = models.CharField(
        _("address"),
        max_length=500,
        validators=[validate_http_url],
        help_text=_("Its streamable HTTP endpoint. Changing it switches all of its tools off."),
    )
    read_at = models.DateTimeField(_("last read"), null=True, editable=False)

    class Meta:
        verbose_name = _("MCP server")
        verbose_name_plural = _("MCP servers")
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class DefinitionState(models.TextChoices):
    NEW = "new", _("New")
    REVIEWED = "reviewed", _("Reviewed")
    CHANGED = "changed", _("Changed")
    GONE = "gone", _("No longer offered")


class RemoteTool(models.Model):
    audit_type = "mcp.remotetool"

    server = models.ForeignKey(
        Server, models.CASCADE, related_name="tools", verbose_name=_("server")
    )
    tool = models.OneToOneField(Tool, models.CASCADE, related_name="+")
    remote_name = models.CharField(max_length=200)
    # Stored as text, because PostgreSQL's jsonb reorders keys and rejects NUL characters.
    definition_text = models.TextField()
    state = models.CharField(
        _("definition"), max_length=10, choices=DefinitionState, default=DefinitionState.NEW
    )
    read_only = models.BooleanField(
        _("only reads"),
        default=False,
        help_text=_("Its calls then need no approval. Tick it only if you know that it is true."),
    )

    class Meta:
        verbose_name = _("MCP tool")
        verbose_name_plural = _("MCP tools")
        ordering = ["remote_name"]
        constraints = [
            models.UniqueConstraint(fields=["server", "remote_name"], name="mcp_tool_once")
        ]

    def __str__(self) -> str:
        return self.tool.name

    @property
    def definition(self) -> ToolDefinition:
        return ToolDefinition(self.definition_text)
