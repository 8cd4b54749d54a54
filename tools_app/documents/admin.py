from django.contrib import admin

from templates_app.admin.editors import DocumentTemplateEditor
from templates_app.models import DocumentTemplate
from tools_app.admin_mixins import GrantableAdmin


@admin.register(DocumentTemplate)
class GrantedDocumentAdmin(GrantableAdmin, DocumentTemplateEditor):
    pass
