from django.apps import AppConfig


class ComplianceConfig(AppConfig):
    name = "agentplatform.compliance"
