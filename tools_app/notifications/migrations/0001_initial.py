import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Channel",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("encrypted_secret", models.TextField(blank=True, editable=False)),
                ("name", models.CharField(max_length=100, verbose_name="name")),
                (
                    "service",
                    models.CharField(
                        choices=[
                            ("wecom", "WeCom robot"),
                            ("dingtalk", "DingTalk robot"),
                            ("feishu", "Feishu robot"),
                            ("slack", "Slack incoming webhook"),
                            ("webhook", "Plain webhook"),
                        ],
                        max_length=10,
                        verbose_name="service",
                    ),
                ),
                (
                    "alerts",
                    models.BooleanField(
                        default=True,
                        help_text="Mail or a schedule has failed, or an MCP tool has changed.",
                        verbose_name="alerts",
                    ),
                ),
                (
                    "approvals",
                    models.BooleanField(
                        default=True,
                        help_text="A call is waiting for a second person, or for a schedule's owner.",
                        verbose_name="approvals",
                    ),
                ),
                (
                    "handovers",
                    models.BooleanField(
                        default=True,
                        help_text="Someone is asking for a person.",
                        verbose_name="hand-overs",
                    ),
                ),
            ],
            options={
                "verbose_name": "notice channel",
                "verbose_name_plural": "notice channels",
            },
        ),
        migrations.CreateModel(
            name="Notice",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.CharField(max_length=200, unique=True)),
                (
                    "topic",
                    models.CharField(
                        choices=[
                            ("alerts", "Alert"),
                            ("approvals", "Approval"),
                            ("handovers", "Hand-over"),
                        ],
                        max_length=10,
                        verbose_name="topic",
                    ),
                ),
                ("text", models.TextField(verbose_name="notice")),
                ("wordings", models.JSONField(default=dict)),
                ("path", models.CharField(max_length=300)),
                (
                    "created_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="time"),
                ),
                ("due_at", models.DateTimeField(db_index=True, null=True)),
                ("problem", models.TextField(blank=True, verbose_name="problem")),
                ("unmailed", models.ManyToManyField(related_name="+", to=settings.AUTH_USER_MODEL)),
                ("untold", models.ManyToManyField(related_name="+", to="notices.channel")),
            ],
            options={
                "verbose_name": "notice",
                "verbose_name_plural": "notices",
                "default_permissions": ["view"],
            },
        ),
    ]
