import django.core.validators
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("chat", "0001_initial"),
    ]

    operations = [
        migrations.AlterField(
            model_name="assistant",
            name="time_limit",
            field=models.PositiveIntegerField(
                default=900,
                help_text="For a whole turn, except the time that the model takes to start each reply. Waiting for an approval starts it anew.",
                validators=[django.core.validators.MinValueValidator(1)],
                verbose_name="time limit (seconds)",
            ),
        ),
    ]
