import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import templates_app.models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Layout",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    models.SlugField(
                        allow_unicode=True,
                        help_text="Letters, digits and underscores, such as thank_you.",
                        max_length=100,
                        unique=True,
                        verbose_name="name",
                    ),
                ),
                (
                    "description",
                    models.CharField(blank=True, max_length=300, verbose_name="description"),
                ),
                (
                    "html",
                    models.TextField(
                        default='<img src="{{ logo }}" alt="" height="40">\n{{ content }}',
                        help_text="Write {{ content }} where the template goes, and {{ logo }} as an image's src.",
                        verbose_name="HTML",
                    ),
                ),
            ],
            options={
                "verbose_name": "layout",
                "verbose_name_plural": "layouts",
                "ordering": ["name"],
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="StoredFile",
            fields=[
                (
                    "id",
                    models.CharField(
                        default=templates_app.models.generate_file_id,
                        max_length=12,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("name", models.CharField(max_length=255)),
                ("content_type", models.CharField(max_length=150)),
                ("size", models.BigIntegerField()),
                ("content", models.FileField(upload_to="")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="DocumentTemplate",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    models.SlugField(
                        allow_unicode=True,
                        help_text="Letters, digits and underscores, such as thank_you.",
                        max_length=100,
                        unique=True,
                        verbose_name="name",
                    ),
                ),
                (
                    "description",
                    models.CharField(blank=True, max_length=300, verbose_name="description"),
                ),
                ("enabled", models.BooleanField(default=True, verbose_name="enabled")),
                (
                    "samples",
                    models.TextField(
                        blank=True,
                        help_text="One a line, with a sample, as: name = Acme. For a list of a recipient's rows, write each column as: rows.amount = 12.50 | 300",
                        verbose_name="variables",
                    ),
                ),
                (
                    "html",
                    models.TextField(
                        blank=True,
                        help_text="Write {{ name }} or ${name} where a value goes, and {{ table }} for all the rows.",
                        verbose_name="HTML",
                    ),
                ),
                ("landscape", models.BooleanField(default=False, verbose_name="landscape")),
                (
                    "layout",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="templates_app.layout",
                        verbose_name="layout",
                    ),
                ),
            ],
            options={
                "verbose_name": "document template",
                "verbose_name_plural": "document templates",
                "ordering": ["name"],
                "permissions": [("use_documenttemplate", "Can make PDFs from this template")],
                "abstract": False,
            },
        ),
        migrations.AddField(
            model_name="layout",
            name="file",
            field=models.ForeignKey(
                editable=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="templates_app.storedfile",
            ),
        ),
        migrations.CreateModel(
            name="Attachment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    models.SlugField(
                        allow_unicode=True,
                        help_text="Letters, digits and underscores, such as thank_you.",
                        max_length=100,
                        unique=True,
                        verbose_name="name",
                    ),
                ),
                (
                    "description",
                    models.CharField(blank=True, max_length=300, verbose_name="description"),
                ),
                (
                    "shared",
                    models.BooleanField(
                        default=False,
                        help_text="Anyone who sends mail may attach it. Otherwise only templates can.",
                        verbose_name="for any letter",
                    ),
                ),
                (
                    "file",
                    models.ForeignKey(
                        editable=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="templates_app.storedfile",
                    ),
                ),
            ],
            options={
                "verbose_name": "attachment",
                "verbose_name_plural": "attachments",
                "ordering": ["name"],
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Version",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("series", models.CharField(max_length=120)),
                ("number", models.PositiveIntegerField()),
                ("name", models.CharField(max_length=100)),
                ("content", models.JSONField()),
                ("published_by", models.CharField(max_length=150)),
                ("published_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("series", "number"), name="version_number")
                ],
            },
        ),
        migrations.CreateModel(
            name="MailTemplate",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    models.SlugField(
                        allow_unicode=True,
                        help_text="Letters, digits and underscores, such as thank_you.",
                        max_length=100,
                        unique=True,
                        verbose_name="name",
                    ),
                ),
                (
                    "description",
                    models.CharField(blank=True, max_length=300, verbose_name="description"),
                ),
                ("enabled", models.BooleanField(default=True, verbose_name="enabled")),
                (
                    "samples",
                    models.TextField(
                        blank=True,
                        help_text="One a line, with a sample, as: name = Acme. For a list of a recipient's rows, write each column as: rows.amount = 12.50 | 300",
                        verbose_name="variables",
                    ),
                ),
                (
                    "html",
                    models.TextField(
                        blank=True,
                        help_text="Write {{ name }} or ${name} where a value goes, and {{ table }} for all the rows.",
                        verbose_name="HTML",
                    ),
                ),
                ("subject", models.CharField(max_length=300, verbose_name="subject")),
                (
                    "allow_subject",
                    models.BooleanField(
                        default=False, verbose_name="senders may replace the subject"
                    ),
                ),
                (
                    "text",
                    models.TextField(
                        blank=True,
                        help_text="Leave empty to derive it from the HTML.",
                        verbose_name="text",
                    ),
                ),
                (
                    "variant_by",
                    models.CharField(
                        blank=True,
                        help_text="A variable, such as language. Leave empty to choose by weight.",
                        max_length=100,
                        verbose_name="choose a variant by",
                    ),
                ),
                (
                    "weight",
                    models.PositiveSmallIntegerField(
                        default=1, verbose_name="weight of the original"
                    ),
                ),
                (
                    "attachments",
                    models.ManyToManyField(
                        blank=True, to="templates_app.attachment", verbose_name="attachments"
                    ),
                ),
                (
                    "document",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="templates_app.documenttemplate",
                        verbose_name="PDF for each recipient",
                    ),
                ),
                (
                    "layout",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="templates_app.layout",
                        verbose_name="layout",
                    ),
                ),
                (
                    "published",
                    models.ForeignKey(
                        editable=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="templates_app.version",
                    ),
                ),
            ],
            options={
                "verbose_name": "mail template",
                "verbose_name_plural": "mail templates",
                "ordering": ["name"],
                "permissions": [("use_mailtemplate", "Can send this template")],
                "abstract": False,
            },
        ),
        migrations.AddField(
            model_name="layout",
            name="published",
            field=models.ForeignKey(
                editable=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="templates_app.version",
            ),
        ),
        migrations.AddField(
            model_name="documenttemplate",
            name="published",
            field=models.ForeignKey(
                editable=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="templates_app.version",
            ),
        ),
        migrations.AddField(
            model_name="attachment",
            name="published",
            field=models.ForeignKey(
                editable=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="templates_app.version",
            ),
        ),
        migrations.CreateModel(
            name="Variant",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=50, verbose_name="name")),
                (
                    "when",
                    models.CharField(
                        blank=True,
                        help_text="Separated by commas.",
                        max_length=300,
                        verbose_name="for the values",
                    ),
                ),
                ("weight", models.PositiveSmallIntegerField(default=1, verbose_name="weight")),
                ("subject", models.CharField(blank=True, max_length=300, verbose_name="subject")),
                ("html", models.TextField(blank=True, verbose_name="HTML")),
                ("text", models.TextField(blank=True, verbose_name="text")),
                (
                    "template",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="variants",
                        to="templates_app.mailtemplate",
                    ),
                ),
            ],
            options={
                "verbose_name": "variant",
                "verbose_name_plural": "variants",
                "ordering": ["name"],
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("template", "name"), name="variant_name")
                ],
            },
        ),
    ]
