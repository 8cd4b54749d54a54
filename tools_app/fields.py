"""Credentials for external systems, encrypted with a key derived from SECRET_KEY."""

import base64
from collections.abc import Iterator
from functools import cache

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.apps import apps
from django.conf import settings
from django.db import models
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext as _

from tools_app.exceptions import ToolError


class SecretDecryptionError(ToolError):
    pass


@cache
def build_cipher(*keys: str) -> MultiFernet:
    derived_keys = (
        salted_hmac("stored secrets", "", key, algorithm="sha256").digest() for key in keys
    )
    return MultiFernet(Fernet(base64.urlsafe_b64encode(key)) for key in derived_keys)


def get_site_cipher() -> MultiFernet:
    return build_cipher(settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS)


class HasSecret(models.Model):
    """Abstract model that stores an encrypted credential for an external system."""

    # Changing one of these fields clears the secret. Otherwise an editor could obtain the secret by
    # pointing the record at their own server.
    endpoint_fields: tuple[str, ...] = ()

    encrypted_secret = models.TextField(blank=True, editable=False)

    class Meta:
        abstract = True

    @property
    def secret(self) -> str:
        try:
            return (
                self.encrypted_secret and get_site_cipher().decrypt(self.encrypted_secret).decode()
            )
        except InvalidToken:
            raise SecretDecryptionError(
                _(
                    "The secret for “%s” was saved under another secret key. "
                    "An administrator must enter it again."
                )
                % self
            ) from None

    @secret.setter
    def secret(self, value: str) -> None:
        self.encrypted_secret = value and get_site_cipher().encrypt(value.encode()).decode()

    def reencrypt_secret(self) -> None:
        """Re-encrypt with the current SECRET_KEY, unless the secret changed since it was loaded."""
        unchanged_row = type(self)._base_manager.filter(
            pk=self.pk, encrypted_secret=self.encrypted_secret
        )
        self.secret = self.secret
        unchanged_row.update(encrypted_secret=self.encrypted_secret)


def iter_records_with_secrets() -> Iterator[HasSecret]:
    for model in apps.get_models():
        if issubclass(model, HasSecret):
            yield from model._base_manager.exclude(encrypted_secret="")
