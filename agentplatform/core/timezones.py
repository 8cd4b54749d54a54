from functools import cache
from zoneinfo import available_timezones

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from agentplatform.core.error_messages import format_name_suggestions

get_timezone_names = cache(available_timezones)


def validate_timezone(name: str) -> None:
    if name not in get_timezone_names():
        raise ValidationError(
            _("Unknown time zone.") + " " + format_name_suggestions(name, get_timezone_names())
        )
