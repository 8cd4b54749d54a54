import uuid

import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import tools_app.models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        ("templates_app", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Tool",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    models.CharField(
                        editable=False, max_length=64, unique=True, verbose_name="name"
                    ),
                ),
                ("provider", models.CharField(blank=True, editable=False, max_length=20)),
                ("revision", models.UUIDField(default=uuid.uuid4, editable=False)),
                ("enabled", models.BooleanField(default=True, verbose_name="enabled")),
                (
                    "description",
                    models.TextField(
                        blank=True,
                        help_text="Models read this instead of the original. Leave empty to keep the original.",
                        verbose_name="reworded description",
                    ),
                ),
                (
                    "time_limit",
                    models.FloatField(
                        default=5,
                        validators=[
                            django.core.validators.MinValueValidator(0.1),
                            django.core.validators.MaxValueValidator(600),
                        ],
                        verbose_name="time limit (seconds)",
                    ),
                ),
                (
                    "reply_limit",
                    models.PositiveIntegerField(
                        default=6000,
                        help_text="The most that the model gets back from one call. People see all of it.",
                        validators=[django.core.validators.MinValueValidator(500)],
                        verbose_name="reply limit (characters)",
                    ),
                ),
            ],
            options={
                "verbose_name": "tool",
                "verbose_name_plural": "tools",
                "ordering": ["name"],
                "permissions": [
                    ("use_tool", "Can call this tool"),
                    ("approve_tool", "Can be the second person for this tool"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Attribute",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.SlugField(db_index=False, verbose_name="name")),
                ("value", models.CharField(max_length=200, verbose_name="value")),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="attributes",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "verbose_name": "attribute",
                "verbose_name_plural": "attributes",
                "ordering": ["name", "value"],
            },
        ),
        migrations.CreateModel(
            name="Quota",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "meter",
                    models.CharField(
                        choices=[
                            ("recipients", "Mail recipients a day"),
                            ("messages_minute", "Messages a minute"),
                            ("messages_day", "Messages a day"),
                            ("tokens_day", "Tokens a day"),
                            ("tokens_month", "Tokens a month"),
                            ("cost_day", "Cost a day"),
                            ("cost_month", "Cost a month"),
                        ],
                        max_length=20,
                        verbose_name="what",
                    ),
                ),
                (
                    "amount",
                    models.DecimalField(
                        decimal_places=2,
                        max_digits=14,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="at most",
                    ),
                ),
                (
                    "shared",
                    models.BooleanField(default=False, verbose_name="for the whole role together"),
                ),
                (
                    "role",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="quotas",
                        to="auth.group",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="quotas",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "verbose_name": "quota",
                "verbose_name_plural": "quotas",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Result",
            fields=[
                (
                    "id",
                    models.CharField(
                        default=tools_app.models.generate_result_id,
                        max_length=12,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("columns", models.JSONField()),
                ("kinds", models.JSONField()),
                ("rows", models.JSONField()),
                ("total", models.BigIntegerField(null=True)),
                ("truncated", models.BooleanField()),
                ("notes", models.JSONField(default=list)),
                ("sql", models.TextField(blank=True)),
                ("provenance", models.JSONField(default=list)),
                ("recipients", models.JSONField(default=list)),
                ("recipe", models.JSONField(null=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "owner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="ApprovalRule",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "need",
                    models.PositiveSmallIntegerField(
                        choices=[
                            (0, "Nobody: it runs at once"),
                            (1, "The asker"),
                            (2, "A second person"),
                        ],
                        default=2,
                        verbose_name="who approves",
                    ),
                ),
                (
                    "past",
                    models.PositiveIntegerField(
                        default=20,
                        help_text="Recipients in the asker's day, or calls for a tool that has none. Up to this many, the asker approves. 0 means that it always takes a second person.",
                        verbose_name="second person past",
                    ),
                ),
                (
                    "role",
                    models.ForeignKey(
                        blank=True,
                        help_text="Empty means everyone.",
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        to="auth.group",
                        verbose_name="asker's role",
                    ),
                ),
                (
                    "tool",
                    models.ForeignKey(
                        blank=True,
                        help_text="Empty means every tool.",
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        to="tools_app.tool",
                        verbose_name="tool",
                    ),
                ),
            ],
            options={
                "verbose_name": "approval rule",
                "verbose_name_plural": "approval rules",
            },
        ),
        migrations.CreateModel(
            name="Call",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("tool", models.CharField(max_length=64)),
                ("arguments", models.JSONField(default=dict)),
                ("entry_point", models.CharField(max_length=16)),
                ("trace_id", models.CharField(db_index=True, max_length=36)),
                ("only_tools", models.JSONField(null=True)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("ok", "Ok"),
                            ("running", "Running"),
                            ("waiting_approval", "Waiting"),
                            ("denied", "Denied"),
                            ("invalid", "Invalid"),
                            ("failed", "Failed"),
                            ("rejected", "Rejected"),
                            ("expired", "Expired"),
                            ("cancelled", "Cancelled"),
                        ],
                        max_length=16,
                    ),
                ),
                ("effect", models.JSONField(null=True)),
                ("value", models.JSONField(null=True)),
                ("error", models.TextField(blank=True)),
                ("error_code", models.CharField(blank=True, max_length=20)),
                ("reply", models.TextField(blank=True)),
                ("provenance", models.JSONField(default=list)),
                ("recipients", models.PositiveIntegerField(default=0)),
                ("decided_by", models.CharField(blank=True, max_length=150)),
                ("approved_at", models.DateTimeField(null=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("deadline", models.DateTimeField(null=True)),
                ("duration_ms", models.FloatField(default=0)),
                (
                    "file",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="templates_app.storedfile",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "result",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="tools_app.result",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["created_at", "tool", "error_code"], name="call_by_time"),
                    models.Index(
                        condition=models.Q(("deadline__isnull", False)),
                        fields=["deadline"],
                        name="call_unsettled",
                    ),
                    models.Index(
                        condition=models.Q(("approved_at__isnull", False)),
                        fields=["user", "approved_at"],
                        name="call_approved",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="ToolGrant",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "content_object",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="grants",
                        to="tools_app.tool",
                    ),
                ),
                (
                    "group",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="auth.group"),
                ),
                (
                    "permission",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, to="auth.permission"
                    ),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "unique_together": {("group", "permission", "content_object")},
            },
        ),
    ]
