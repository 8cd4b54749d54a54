"""Helpers for text that is created once and read in several languages."""

import operator

from django.conf import settings
from django.utils import translation
from django.utils.functional import Promise, lazy

# Lazy `text % params`, evaluated in the language that is active when it is rendered.
interpolate_lazy = lazy(operator.mod, str)


def translate_to_all_languages(text: Promise) -> dict[str, str]:
    translations = {}
    for language, _name in settings.LANGUAGES:
        with translation.override(language):
            translations[language] = str(text)
    return translations
