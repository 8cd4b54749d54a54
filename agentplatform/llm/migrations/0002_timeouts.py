import django.core.validators
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("llm", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="provider",
            name="first_token_timeout",
            field=models.PositiveIntegerField(
                blank=True,
                help_text="How long the model may take to read a request and start its reply. Leave empty for 1,800 on a local server (http:// or a private IP address), and 120 on any other.",
                null=True,
                validators=[
                    django.core.validators.MinValueValidator(1),
                    django.core.validators.MaxValueValidator(86400),
                ],
                verbose_name="first-token timeout (seconds)",
            ),
        ),
        migrations.AddField(
            model_name="provider",
            name="idle_timeout",
            field=models.PositiveIntegerField(
                blank=True,
                help_text="How long a reply may pause once it has started. Leave empty for 300 on a local server, and 120 on any other.",
                null=True,
                validators=[
                    django.core.validators.MinValueValidator(1),
                    django.core.validators.MaxValueValidator(86400),
                ],
                verbose_name="idle timeout (seconds)",
            ),
        ),
    ]
