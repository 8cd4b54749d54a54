from django.db import migrations

from agentplatform.core.db.migration_operations import RENAME_DEPENDENCIES, rename_model


class Migration(migrations.Migration):
    dependencies = [("audit_app", "0001_initial"), *RENAME_DEPENDENCIES]

    operations = [
        *rename_model("audit_app", "Entry", "AuditEntry"),
        *rename_model("audit_app", "Seal", "ChainBlock"),
    ]
