from django.contrib import admin
from django.urls import include, path
from django.views.i18n import JavaScriptCatalog
from drf_spectacular.views import SpectacularJSONAPIView, SpectacularSwaggerSplitView

from agentplatform.chat.views import render_chat_page
from agentplatform.monitoring import views as monitoring
from agentplatform.stewardship.api import list_verified_queries
from tools_app.execution import downloads
from tools_app.mail import bounces

urlpatterns = [
    path("api/v1/", include("tools_app.api.urls")),
    path("api/v1/files/", include("tools_app.files.urls")),
    path("api/v1/bounces/", bounces.report_bounce),
    path("api/v1/", include("agentplatform.chat.api")),
    path("api/v1/", include("agentplatform.workflows.api")),
    path("api/v1/verified-queries/", list_verified_queries),
    path("api/schema/", SpectacularJSONAPIView.as_view(), name="schema"),
    path("api/docs/", SpectacularSwaggerSplitView.as_view(), name="api_docs"),
    path("", render_chat_page, name="chat"),
    path("accounts/", include("agentplatform.accounts.urls")),
    path("admin/review/", include("agentplatform.compliance.urls")),
    path("admin/", admin.site.urls),
    path(
        "translations.js",
        JavaScriptCatalog.as_view(packages=["agentplatform"]),
        name="translations",
    ),
    path("files/<str:token>/", downloads.serve_signed_link, name="download"),
    path("healthz", monitoring.check_health),
    path("metrics", monitoring.export_metrics),
]
