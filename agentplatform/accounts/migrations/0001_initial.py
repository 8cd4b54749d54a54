import django.contrib.auth.models
import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import agentplatform.accounts.models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        ("chat", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="SignInProvider",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("encrypted_secret", models.TextField(blank=True, editable=False)),
                (
                    "claims",
                    models.TextField(
                        blank=True,
                        help_text="One a line, such as customer_id = sub or region = address.region.",
                        validators=[agentplatform.accounts.models.validate_mapping],
                        verbose_name="attributes from claims",
                    ),
                ),
                (
                    "title",
                    models.CharField(
                        help_text="Shown on the sign-in button.",
                        max_length=60,
                        verbose_name="title",
                    ),
                ),
                (
                    "name",
                    models.SlugField(
                        help_text="Part of the redirect address.", unique=True, verbose_name="name"
                    ),
                ),
                ("enabled", models.BooleanField(default=True, verbose_name="enabled")),
                (
                    "issuer",
                    models.CharField(
                        help_text="The address that comes before /.well-known/openid-configuration.",
                        max_length=255,
                        validators=[agentplatform.accounts.models.validate_https_url],
                        verbose_name="issuer",
                    ),
                ),
                ("client_id", models.CharField(max_length=191, verbose_name="client id")),
                (
                    "scopes",
                    models.CharField(
                        default="openid profile email",
                        help_text="Some providers send groups only if you add a scope, such as groups.",
                        max_length=255,
                        verbose_name="scopes",
                    ),
                ),
                (
                    "groups_claim",
                    models.CharField(
                        default="groups",
                        help_text="Only people in one of the groups below can sign in.",
                        max_length=255,
                        verbose_name="claim that lists groups",
                    ),
                ),
                (
                    "trusts_addresses",
                    models.BooleanField(
                        default=False,
                        help_text="Only if people cannot edit their own there: row filters can go by it.",
                        verbose_name="take email addresses that are not marked as verified",
                    ),
                ),
            ],
            options={
                "verbose_name": "sign-in provider",
                "verbose_name_plural": "sign-in providers",
                "ordering": ["title"],
            },
        ),
        migrations.CreateModel(
            name="Issuer",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("encrypted_secret", models.TextField(blank=True, editable=False)),
                (
                    "claims",
                    models.TextField(
                        blank=True,
                        help_text="One a line, such as customer_id = sub or region = address.region.",
                        validators=[agentplatform.accounts.models.validate_mapping],
                        verbose_name="attributes from claims",
                    ),
                ),
                (
                    "name",
                    models.SlugField(
                        help_text="Part of its users' names here.", unique=True, verbose_name="name"
                    ),
                ),
                ("enabled", models.BooleanField(default=True, verbose_name="enabled")),
                (
                    "iss",
                    models.CharField(
                        help_text="The tokens' iss claim, exactly.",
                        max_length=255,
                        unique=True,
                        verbose_name="issuer",
                    ),
                ),
                (
                    "audience",
                    models.CharField(
                        help_text="What the tokens' aud claim must hold.",
                        max_length=255,
                        verbose_name="audience",
                    ),
                ),
                (
                    "jwks_url",
                    models.CharField(
                        blank=True,
                        max_length=500,
                        validators=[agentplatform.accounts.models.validate_https_url],
                        verbose_name="JWKS address",
                    ),
                ),
                (
                    "public_key",
                    models.TextField(
                        blank=True,
                        help_text="RSA, elliptic curve or Ed25519, as PEM.",
                        verbose_name="public key",
                    ),
                ),
                (
                    "origins",
                    models.TextField(
                        blank=True,
                        help_text="Sites whose pages may send its tokens, such as https://shop.example.com.",
                        validators=[agentplatform.accounts.models.validate_origins],
                        verbose_name="allowed origins",
                    ),
                ),
                (
                    "assistant",
                    models.ForeignKey(
                        help_text="The only one that they can reach.",
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="chat.assistant",
                        verbose_name="assistant",
                    ),
                ),
                (
                    "role",
                    models.ForeignKey(
                        help_text="Everyone with a token gets this role's tools and data.",
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="auth.group",
                        verbose_name="role",
                    ),
                ),
            ],
            options={
                "verbose_name": "token issuer",
                "verbose_name_plural": "token issuers",
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Key",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(blank=True, max_length=100, verbose_name="name")),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("starts_with", models.CharField(max_length=8, verbose_name="starts with")),
                ("tools", models.JSONField(null=True)),
                (
                    "created_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="made"),
                ),
                ("used_on", models.DateField(null=True, verbose_name="last used")),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="api_keys",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="user",
                    ),
                ),
            ],
            options={
                "verbose_name": "API key",
                "verbose_name_plural": "API keys",
                "ordering": ["-id"],
                "default_permissions": ["view"],
            },
        ),
        migrations.CreateModel(
            name="GroupRole",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("group", models.CharField(max_length=255, verbose_name="group at the provider")),
                (
                    "role",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="auth.group",
                        verbose_name="role here",
                    ),
                ),
                (
                    "provider",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="group_roles",
                        to="accounts.signinprovider",
                    ),
                ),
            ],
            options={
                "verbose_name": "role for a group",
                "verbose_name_plural": "roles for groups",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Outsider",
            fields=[
                (
                    "user_ptr",
                    models.OneToOneField(
                        auto_created=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        parent_link=True,
                        primary_key=True,
                        serialize=False,
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                ("subject", models.CharField(max_length=255, verbose_name="token subject")),
                (
                    "issuer",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="accounts.issuer",
                        verbose_name="issuer",
                    ),
                ),
            ],
            options={
                "verbose_name": "outside user",
                "verbose_name_plural": "outside users",
                "constraints": [
                    models.UniqueConstraint(fields=("issuer", "subject"), name="outsider_once")
                ],
            },
            bases=("auth.user",),
            managers=[
                ("objects", django.contrib.auth.models.UserManager()),
            ],
        ),
        migrations.CreateModel(
            name="Identity",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("subject", models.CharField(max_length=255)),
                ("given_roles", models.JSONField(default=list)),
                ("given_attributes", models.JSONField(default=list)),
                (
                    "user",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="identity",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "provider",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="identities",
                        to="accounts.signinprovider",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("provider", "subject"), name="identity_once")
                ],
            },
        ),
    ]
