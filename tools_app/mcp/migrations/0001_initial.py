import django.core.validators
import django.db.models.deletion
from django.db import migrations, models

import agentplatform.core.http_client


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("tools_app", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Server",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("encrypted_secret", models.TextField(blank=True, editable=False)),
                (
                    "name",
                    models.CharField(
                        help_text="Its tools' names start with this, as in crm_find_contact.",
                        max_length=20,
                        unique=True,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[a-z][a-z0-9_]*\\Z", "Use a to z, then also digits and _."
                            )
                        ],
                        verbose_name="name",
                    ),
                ),
                (
                    "url",
                    models.CharField(
                        help_text="Its streamable HTTP endpoint. Changing it switches all of its tools off.",
                        max_length=500,
                        validators=[agentplatform.core.http_client.validate_http_url],
                        verbose_name="address",
                    ),
                ),
                (
                    "read_at",
                    models.DateTimeField(editable=False, null=True, verbose_name="last read"),
                ),
            ],
            options={
                "verbose_name": "MCP server",
                "verbose_name_plural": "MCP servers",
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="RemoteTool",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("remote_name", models.CharField(max_length=200)),
                ("definition_text", models.TextField()),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("new", "New"),
                            ("reviewed", "Reviewed"),
                            ("changed", "Changed"),
                            ("gone", "No longer offered"),
                        ],
                        default="new",
                        max_length=10,
                        verbose_name="definition",
                    ),
                ),
                (
                    "read_only",
                    models.BooleanField(
                        default=False,
                        help_text="Its calls then need no approval. Tick it only if you know that it is true.",
                        verbose_name="only reads",
                    ),
                ),
                (
                    "tool",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="tools_app.tool",
                    ),
                ),
                (
                    "server",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tools",
                        to="mcp.server",
                        verbose_name="server",
                    ),
                ),
            ],
            options={
                "verbose_name": "MCP tool",
                "verbose_name_plural": "MCP tools",
                "ordering": ["remote_name"],
                "constraints": [
                    models.UniqueConstraint(fields=("server", "remote_name"), name="mcp_tool_once")
                ],
            },
        ),
    ]
