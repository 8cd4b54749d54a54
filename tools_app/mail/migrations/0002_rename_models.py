from django.db import migrations

from agentplatform.core.db.migration_operations import RENAME_DEPENDENCIES, rename_model


class Migration(migrations.Migration):
    dependencies = [("mail", "0001_initial"), *RENAME_DEPENDENCIES]

    operations = [
        *rename_model("mail", "Letter", "OutboxMessage"),
        *rename_model("mail", "Mailing", "EmailBatch", has_many_to_many=True),
    ]
