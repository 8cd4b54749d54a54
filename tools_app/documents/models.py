from django.db import models

from templates_app.models import DocumentTemplate
from tools_app.models import Grant


class DocumentGrant(Grant):
    audit_type = "documents.documentgrant"

    content_object = models.ForeignKey(DocumentTemplate, models.CASCADE, related_name="grants")
