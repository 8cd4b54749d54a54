from django.contrib import admin
from django.urls import path

from agentplatform.compliance import audit_export, views

admin_view = admin.site.admin_view

urlpatterns = [
    path("export/", admin_view(audit_export.export_entries), name="export_entries"),
    path("letters/", admin_view(views.search_emails), name="email_search"),
    path("letters/<int:message_id>/", admin_view(views.show_email_trace), name="email_trace"),
]
