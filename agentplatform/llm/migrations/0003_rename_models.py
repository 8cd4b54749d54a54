from django.db import migrations

from agentplatform.core.db.migration_operations import RENAME_DEPENDENCIES, rename_model


class Migration(migrations.Migration):
    dependencies = [("llm", "0002_timeouts"), ("chat", "0001_initial"), *RENAME_DEPENDENCIES]

    operations = [
        *rename_model("llm", "Provider", "ModelProvider"),
    ]
