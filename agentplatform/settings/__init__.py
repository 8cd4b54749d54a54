"""All configuration comes from environment variables, which docs/settings.md lists."""

from agentplatform.settings.admin import *
from agentplatform.settings.authentication import *
from agentplatform.settings.csp import *
from agentplatform.settings.languages import *
from agentplatform.settings.llm import *
from agentplatform.settings.logging import *
from agentplatform.settings.retention import *
from agentplatform.settings.site import *
from agentplatform.settings.site import PACKAGE_DIR, env
from agentplatform.settings.storage import *

INSTALLED_APPS = [
    "agentplatform",
    "unfold",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_prometheus",
    "guardian",
    "rest_framework",
    "allauth",
    "allauth.account",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
    "axes",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "audit_app",
    "templates_app",
    "tools_app",
    "tools_app.database",
    "tools_app.mail",
    "tools_app.documents",
    "tools_app.languages",
    "tools_app.notifications",
    "tools_app.files",
    "tools_app.http",
    "tools_app.knowledge",
    "tools_app.mcp",
    "agentplatform.accounts",
    "agentplatform.llm",
    "agentplatform.chat",
    "agentplatform.workflows",
    "agentplatform.evaluation",
    "agentplatform.stewardship",
    "agentplatform.compliance",
    "agentplatform.hosting",
    "agentplatform.demo",
    *filter(None, map(str.strip, env.list("AGENTPLATFORM_APPS", default=[]))),
]

MIDDLEWARE = [
    "agentplatform.monitoring.middleware.RequestMetricsMiddleware",
    "agentplatform.monitoring.middleware.allow_any_host_for_probes",
    "django.middleware.security.SecurityMiddleware",
    "django.middleware.csp.ContentSecurityPolicyMiddleware",
    "agentplatform.hosting.middleware.select_csp_by_path",
    "agentplatform.hosting.middleware.redirect_to_https",
    "agentplatform.accounts.middleware.allow_issuer_origins",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "agentplatform.accounts.language.AccountLocaleMiddleware",
    "agentplatform.hosting.middleware.AppendSlashMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "axes.middleware.AxesMiddleware",
]

ROOT_URLCONF = "agentplatform.urls"
ASGI_APPLICATION = "agentplatform.asgi.application"

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

STATIC_URL = "/static/"
# static/ is inside the package in a wheel, and at the repository root in a checkout.
STATICFILES_DIRS = [
    next(path for path in (PACKAGE_DIR / "static", PACKAGE_DIR.parent / "static") if path.is_dir())
]

EMAIL_URL = env.str("EMAIL_URL", "")
MAIL_SENDER = env.str("AGENTPLATFORM_MAIL_FROM", "")

MAX_TURNS = env.int("AGENTPLATFORM_MAX_TURNS", 2500)

TIME_ZONE = env.str("AGENTPLATFORM_TIME_ZONE", "UTC")
# Emails are not localised, so they use a date format that is unambiguous in every locale.
DATE_FORMAT = "Y-m-d"
DATETIME_FORMAT = "Y-m-d H:i"

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "agentplatform.accounts.jwt_authentication.JwtAuthentication",
        "agentplatform.accounts.api_keys.ApiKeyAuthentication",
        "agentplatform.accounts.session_authentication.PrincipalSessionAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_PARSER_CLASSES": ["tools_app.api.json_formats.JsonParser"],
    "DEFAULT_RENDERER_CLASSES": ["tools_app.api.json_formats.JsonRenderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "tools_app.api.json_formats.FirstRendererNegotiation",
    "EXCEPTION_HANDLER": "tools_app.api.utils.handle_exception",
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Agent Platform API",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "SERVE_INCLUDE_SCHEMA": False,
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "POSTPROCESSING_HOOKS": [],
}
