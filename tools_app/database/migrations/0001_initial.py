import uuid

import django.core.validators
import django.db.models.deletion
from django.db import migrations, models

import agentplatform.core.timezones


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
    ]

    operations = [
        migrations.CreateModel(
            name="Source",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("encrypted_secret", models.TextField(blank=True, editable=False)),
                ("name", models.SlugField(allow_unicode=True, unique=True, verbose_name="name")),
                (
                    "description",
                    models.CharField(blank=True, max_length=300, verbose_name="description"),
                ),
                ("enabled", models.BooleanField(default=True, verbose_name="enabled")),
                (
                    "url",
                    models.CharField(
                        help_text="Such as postgresql://reader@db.example.com/sales, mysql://reader@db.example.com/sales or sqlite:////srv/sales.db. Use an account that can only read.",
                        max_length=1000,
                        verbose_name="address",
                    ),
                ),
                (
                    "timezone",
                    models.CharField(
                        blank=True,
                        help_text="For those stored without one, such as UTC. Empty means the site's own.",
                        max_length=64,
                        validators=[agentplatform.core.timezones.validate_timezone],
                        verbose_name="time zone of its timestamps",
                    ),
                ),
                (
                    "row_cap",
                    models.PositiveIntegerField(
                        default=1000,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(100000),
                        ],
                        verbose_name="row cap",
                    ),
                ),
                (
                    "time_limit",
                    models.FloatField(
                        default=3,
                        help_text="The database stops a query after this long. Each tool has its own limit too.",
                        validators=[
                            django.core.validators.MinValueValidator(0.1),
                            django.core.validators.MaxValueValidator(600),
                        ],
                        verbose_name="time limit (seconds)",
                    ),
                ),
                (
                    "read_at",
                    models.DateTimeField(
                        editable=False, null=True, verbose_name="schema last read"
                    ),
                ),
                ("revision", models.UUIDField(default=uuid.uuid4, editable=False)),
            ],
            options={
                "verbose_name": "data source",
                "verbose_name_plural": "data sources",
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Table",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(editable=False, max_length=255, verbose_name="name")),
                (
                    "comment",
                    models.TextField(
                        blank=True, editable=False, verbose_name="comment in the database"
                    ),
                ),
                (
                    "description",
                    models.CharField(blank=True, max_length=500, verbose_name="description"),
                ),
                (
                    "synonyms",
                    models.CharField(
                        blank=True,
                        help_text="Separated by commas.",
                        max_length=300,
                        verbose_name="synonyms",
                    ),
                ),
                (
                    "missing",
                    models.BooleanField(
                        default=False, editable=False, verbose_name="gone from the database"
                    ),
                ),
                ("schema", models.CharField(editable=False, max_length=255)),
                (
                    "label",
                    models.CharField(
                        db_index=True, editable=False, max_length=511, verbose_name="table"
                    ),
                ),
                (
                    "is_view",
                    models.BooleanField(default=False, editable=False, verbose_name="view"),
                ),
                (
                    "cache_seconds",
                    models.PositiveIntegerField(
                        default=0,
                        help_text="Reuse the rows of an identical query, under identical rights, for this long.",
                        verbose_name="cache (seconds)",
                    ),
                ),
                (
                    "source",
                    models.ForeignKey(
                        editable=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tables",
                        to="database.source",
                        verbose_name="source",
                    ),
                ),
            ],
            options={
                "verbose_name": "table",
                "verbose_name_plural": "tables",
            },
        ),
        migrations.CreateModel(
            name="Relation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=255, verbose_name="name")),
                ("columns", models.JSONField(verbose_name="columns here")),
                ("target_columns", models.JSONField(verbose_name="columns there")),
                (
                    "table",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="relations",
                        to="database.table",
                    ),
                ),
                (
                    "target",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="database.table",
                        verbose_name="leads to",
                    ),
                ),
            ],
            options={
                "verbose_name": "relation",
                "verbose_name_plural": "relations",
                "ordering": ["name"],
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Metric",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=100, verbose_name="name")),
                (
                    "formula",
                    models.CharField(
                        help_text="Such as sum(paid) / sum(billed)",
                        max_length=500,
                        verbose_name="formula",
                    ),
                ),
                (
                    "description",
                    models.CharField(blank=True, max_length=300, verbose_name="description"),
                ),
                (
                    "table",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="metrics",
                        to="database.table",
                    ),
                ),
            ],
            options={
                "verbose_name": "metric",
                "verbose_name_plural": "metrics",
                "ordering": ["name"],
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Column",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(editable=False, max_length=255, verbose_name="name")),
                (
                    "comment",
                    models.TextField(
                        blank=True, editable=False, verbose_name="comment in the database"
                    ),
                ),
                (
                    "description",
                    models.CharField(blank=True, max_length=500, verbose_name="description"),
                ),
                (
                    "synonyms",
                    models.CharField(
                        blank=True,
                        help_text="Separated by commas.",
                        max_length=300,
                        verbose_name="synonyms",
                    ),
                ),
                (
                    "missing",
                    models.BooleanField(
                        default=False, editable=False, verbose_name="gone from the database"
                    ),
                ),
                ("position", models.PositiveIntegerField(editable=False)),
                ("kind", models.CharField(editable=False, max_length=10, verbose_name="kind")),
                ("scale", models.PositiveSmallIntegerField(default=0, editable=False)),
                ("zoned", models.BooleanField(default=False, editable=False)),
                ("nullable", models.BooleanField(default=True, editable=False)),
                ("primary_key", models.BooleanField(default=False, editable=False)),
                (
                    "meanings",
                    models.TextField(
                        blank=True,
                        help_text="One a line, as: East China = SH, JS, ZJ",
                        verbose_name="value meanings",
                    ),
                ),
                (
                    "table",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="columns",
                        to="database.table",
                    ),
                ),
            ],
            options={
                "verbose_name": "column",
                "verbose_name_plural": "columns",
                "ordering": ["position"],
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Access",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("columns", models.JSONField()),
                ("row_filter", models.TextField(blank=True)),
                (
                    "role",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="auth.group",
                    ),
                ),
                (
                    "table",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="accesses",
                        to="database.table",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddConstraint(
            model_name="table",
            constraint=models.UniqueConstraint(
                fields=("source", "schema", "name"), name="table_name"
            ),
        ),
        migrations.AddConstraint(
            model_name="relation",
            constraint=models.UniqueConstraint(fields=("table", "name"), name="relation_name"),
        ),
        migrations.AddConstraint(
            model_name="metric",
            constraint=models.UniqueConstraint(fields=("table", "name"), name="metric_name"),
        ),
        migrations.AddConstraint(
            model_name="column",
            constraint=models.UniqueConstraint(fields=("table", "name"), name="column_name"),
        ),
        migrations.AddConstraint(
            model_name="access",
            constraint=models.UniqueConstraint(fields=("role", "table"), name="one_access"),
        ),
    ]
