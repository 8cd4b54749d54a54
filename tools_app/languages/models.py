from django.conf import settings
from django.contrib.auth.models import User
from django.db import models


class Preference(models.Model):
    """A user's language, for text that is generated outside an HTTP request."""

    audit_type = "languages.preference"

    user = models.OneToOneField(User, models.CASCADE, primary_key=True, related_name="+")
    language = models.CharField(max_length=10)
    # If False, `language` comes from the browser at the last login.
    is_chosen = models.BooleanField(default=False)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.language


def get_user_language(user: User) -> str:
    languages = Preference.objects.filter(user=user).values_list("language", flat=True)
    return languages.first() or settings.LANGUAGE_CODE
