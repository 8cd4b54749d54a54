import re
from email.utils import formataddr

import idna
from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.utils.translation import gettext as _

NAME_AND_ADDRESS = re.compile(r"([^<>@\r\n]*)<([^<>]*)>")
# Excludes quotes, brackets, source routes and RFC 2047 encoded words: with any of them, a mail
# server could parse a different address.
SAFE_LOCAL_PART = re.compile(r"(?!.*=\?)[A-Za-z0-9#$&'*+/=?^_`{|}~.-]+")


def clean_address(value: object) -> str | None:
    """Return the single email address in `value`, or None if invalid. Accept `Name <address>`."""
    text = value.strip() if isinstance(value, str) and len(value) < 400 else ""
    text = match[2].strip() if (match := NAME_AND_ADDRESS.fullmatch(text)) else text
    local_part, _at, domain = text.partition("@")
    try:
        # Python's idna codec (IDNA 2003) maps straße.de to strasse.de, a different domain.
        domain = domain if domain.isascii() else idna.encode(domain, uts46=True).decode()
        address = f"{local_part}@{domain.lower()}"
        validate_email(address)
    except UnicodeError, ValidationError:
        return None
    is_safe = SAFE_LOCAL_PART.fullmatch(local_part) and "[" not in address and len(address) <= 254
    return address if is_safe else None


def format_sender_header(sender: str) -> str:
    match = NAME_AND_ADDRESS.fullmatch(sender.strip())
    return formataddr((match[1].strip(' "') if match else "", clean_address(sender) or ""))


def validate_sender(sender: str) -> None:
    if clean_address(sender) is None:
        raise ValidationError(
            _("Enter an email address, or a name followed by an address in < and >.")
        )
