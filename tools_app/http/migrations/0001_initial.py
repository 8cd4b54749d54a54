import uuid

import django.core.validators
import django.db.models.deletion
from django.db import migrations, models

import tools_app.http.response_extraction
import tools_app.http.url_validation


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("tools_app", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Connection",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("encrypted_secret", models.TextField(blank=True, editable=False)),
                ("name", models.CharField(max_length=60, unique=True, verbose_name="name")),
                (
                    "base_url",
                    models.CharField(
                        help_text="Such as https://crm.example.com/api. Every request stays under it.",
                        max_length=300,
                        validators=[tools_app.http.url_validation.validate_base_url],
                        verbose_name="base address",
                    ),
                ),
                (
                    "auth",
                    models.CharField(
                        choices=[
                            ("none", "None"),
                            ("key", "API key"),
                            ("basic", "User name and password"),
                            ("oauth2", "OAuth2 client credentials"),
                            ("token", "The vendor's own token call"),
                        ],
                        default="key",
                        max_length=10,
                        verbose_name="sign-in",
                    ),
                ),
                (
                    "client_id",
                    models.CharField(
                        blank=True, max_length=200, verbose_name="user name or client id"
                    ),
                ),
                (
                    "key_place",
                    models.CharField(
                        choices=[("header", "Header"), ("query", "Query")],
                        default="header",
                        max_length=10,
                        verbose_name="key or token goes in",
                    ),
                ),
                (
                    "key_name",
                    models.CharField(
                        default="Authorization",
                        max_length=100,
                        validators=[tools_app.http.url_validation.validate_header_name],
                        verbose_name="under the name",
                    ),
                ),
                (
                    "key_prefix",
                    models.CharField(
                        blank=True,
                        default="Bearer",
                        help_text="Empty sends the key alone, as X-API-Key needs.",
                        max_length=30,
                        verbose_name="after the word",
                    ),
                ),
                (
                    "token_url",
                    models.CharField(
                        blank=True,
                        max_length=300,
                        validators=[tools_app.http.url_validation.validate_base_url],
                        verbose_name="token address",
                    ),
                ),
                (
                    "token_request",
                    models.CharField(
                        choices=[
                            ("json", "POST, JSON"),
                            ("form", "POST, form"),
                            ("query", "GET, query"),
                        ],
                        default="json",
                        max_length=10,
                        verbose_name="token request",
                    ),
                ),
                (
                    "token_fields",
                    models.TextField(
                        blank=True,
                        help_text="One name=value a line, such as scope=read. {id} and {secret} stand for the client id and the secret.",
                        verbose_name="token request's fields",
                    ),
                ),
                (
                    "token_at",
                    models.CharField(
                        blank=True,
                        default="access_token",
                        help_text="In the token call's answer.",
                        max_length=300,
                        validators=[tools_app.http.response_extraction.validate_expression],
                        verbose_name="token is at",
                    ),
                ),
                (
                    "lifetime_at",
                    models.CharField(
                        blank=True,
                        default="expires_in",
                        help_text="In seconds.",
                        max_length=300,
                        validators=[tools_app.http.response_extraction.validate_expression],
                        verbose_name="its lifetime is at",
                    ),
                ),
                (
                    "success_when",
                    models.CharField(
                        blank=True,
                        default="",
                        help_text="For a system that reports failures with status 200. Such as: code == `0`",
                        max_length=300,
                        validators=[tools_app.http.response_extraction.validate_expression],
                        verbose_name="an answer is good when",
                    ),
                ),
                (
                    "error_code_at",
                    models.CharField(
                        blank=True,
                        default="",
                        help_text="It is quoted when a call fails.",
                        max_length=300,
                        validators=[tools_app.http.response_extraction.validate_expression],
                        verbose_name="error code is at",
                    ),
                ),
                (
                    "idempotency_header",
                    models.CharField(
                        default="Idempotency-Key",
                        help_text="Each write carries its own key under this name.",
                        max_length=100,
                        validators=[tools_app.http.url_validation.validate_header_name],
                        verbose_name="idempotency header",
                    ),
                ),
                ("drafts", models.JSONField(default=list, editable=False)),
                ("revision", models.UUIDField(default=uuid.uuid4, editable=False)),
            ],
            options={
                "verbose_name": "HTTP connection",
                "verbose_name_plural": "HTTP connections",
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Operation",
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
                        help_text="Such as crm_customers.", max_length=64, verbose_name="tool name"
                    ),
                ),
                (
                    "description",
                    models.CharField(
                        help_text="Tells the model when to use it.",
                        max_length=500,
                        verbose_name="description",
                    ),
                ),
                (
                    "method",
                    models.CharField(
                        choices=[
                            ("GET", "GET"),
                            ("POST", "POST"),
                            ("PUT", "PUT"),
                            ("PATCH", "PATCH"),
                            ("DELETE", "DELETE"),
                        ],
                        default="GET",
                        max_length=6,
                        verbose_name="method",
                    ),
                ),
                (
                    "path",
                    models.CharField(
                        help_text="After the base address, such as /customers/{id}.",
                        max_length=300,
                        validators=[tools_app.http.url_validation.validate_path],
                        verbose_name="path",
                    ),
                ),
                (
                    "changes_data",
                    models.BooleanField(
                        blank=True,
                        choices=[
                            (None, "Unless the method is GET"),
                            (True, "Yes: each call needs approval"),
                            (False, "No: it only reads"),
                        ],
                        null=True,
                        verbose_name="changes data",
                    ),
                ),
                (
                    "encoding",
                    models.CharField(
                        choices=[("json", "JSON"), ("form", "Form fields")],
                        default="json",
                        max_length=4,
                        verbose_name="body",
                    ),
                ),
                (
                    "rows_at",
                    models.CharField(
                        blank=True,
                        default="",
                        help_text="Such as data.items, or @ if the answer is the list. Empty for a single record.",
                        max_length=300,
                        validators=[tools_app.http.response_extraction.validate_expression],
                        verbose_name="list is at",
                    ),
                ),
                (
                    "fields",
                    models.TextField(
                        blank=True,
                        help_text="One a line: name, address.city, or city = address.city to rename. * keeps them all. Nothing else comes back.",
                        validators=[tools_app.http.response_extraction.validate_fields],
                        verbose_name="fields to keep",
                    ),
                ),
                (
                    "total_at",
                    models.CharField(
                        blank=True,
                        default="",
                        help_text="If the answer counts all that matched.",
                        max_length=300,
                        validators=[tools_app.http.response_extraction.validate_expression],
                        verbose_name="total is at",
                    ),
                ),
                (
                    "paging",
                    models.CharField(
                        choices=[
                            ("unset", "Not known yet"),
                            ("none", "One answer holds it all"),
                            ("number", "By page number"),
                            ("offset", "By offset"),
                            ("cursor", "By a cursor in the answer"),
                            ("link", "By a link to the next page"),
                        ],
                        default="unset",
                        help_text="Until you choose, a list counts as cut, and cannot be exported or merged.",
                        max_length=10,
                        verbose_name="paging",
                    ),
                ),
                (
                    "next_at",
                    models.CharField(
                        blank=True,
                        default="",
                        help_text="Leave empty for a link in the Link header.",
                        max_length=300,
                        validators=[tools_app.http.response_extraction.validate_expression],
                        verbose_name="cursor or link is at",
                    ),
                ),
                (
                    "max_rows",
                    models.PositiveIntegerField(
                        default=500,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(10000),
                        ],
                        verbose_name="row cap",
                    ),
                ),
                (
                    "connection",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="operations",
                        to="http.connection",
                        verbose_name="connection",
                    ),
                ),
                (
                    "tool",
                    models.OneToOneField(
                        editable=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="operation",
                        to="tools_app.tool",
                    ),
                ),
            ],
            options={
                "verbose_name": "HTTP operation",
                "verbose_name_plural": "HTTP operations",
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Argument",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=100, verbose_name="name")),
                (
                    "place",
                    models.CharField(
                        choices=[
                            ("query", "Query"),
                            ("path", "Path"),
                            ("body", "Body"),
                            ("header", "Header"),
                        ],
                        default="query",
                        max_length=10,
                        verbose_name="sent in",
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("string", "Text"),
                            ("integer", "Whole number"),
                            ("number", "Number"),
                            ("boolean", "true or false"),
                            ("array", "List"),
                            ("object", "JSON object"),
                        ],
                        default="string",
                        max_length=10,
                        verbose_name="type",
                    ),
                ),
                (
                    "source",
                    models.CharField(
                        choices=[
                            ("model", "The model"),
                            ("fixed", "A fixed value"),
                            ("attribute", "The caller's attribute"),
                            ("paging", "Paging"),
                        ],
                        default="model",
                        max_length=10,
                        verbose_name="filled by",
                    ),
                ),
                (
                    "value",
                    models.CharField(
                        blank=True, max_length=1000, verbose_name="value, attribute or default"
                    ),
                ),
                ("required", models.BooleanField(default=False, verbose_name="required")),
                (
                    "minimum",
                    models.FloatField(blank=True, null=True, verbose_name="raise to at least"),
                ),
                (
                    "maximum",
                    models.FloatField(blank=True, null=True, verbose_name="cut to at most"),
                ),
                (
                    "choices",
                    models.CharField(
                        blank=True, max_length=2000, verbose_name="choices, with commas"
                    ),
                ),
                (
                    "description",
                    models.CharField(blank=True, max_length=300, verbose_name="hint for the model"),
                ),
                (
                    "alias",
                    models.SlugField(
                        blank=True, db_index=False, max_length=64, verbose_name="name for the model"
                    ),
                ),
                ("shape", models.JSONField(blank=True, default=dict, editable=False)),
                (
                    "operation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="arguments",
                        to="http.operation",
                    ),
                ),
            ],
            options={
                "verbose_name": "argument",
                "verbose_name_plural": "arguments",
                "ordering": ["id"],
                "default_permissions": (),
            },
        ),
    ]
