"""Splits questions and identifiers into comparable word stems."""

import re

WORD_PATTERN = re.compile(r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+")  # A Chinese character is one.
WORD_BOUNDARY_PATTERN = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|_")
SUFFIX_PATTERN = re.compile(r"(?<=\w{3})(?:ies|ied|ing|ed|es|ly|(?<!s)s|e|(?<!count)y)$|(?<=^id)s$")
FILLER_WORDS = frozenset({"a", "an", "at", "by", "has", "in", "is", "of", "on", "the", "to"})
MAX_WORDS = 200


def split_words(text: str) -> list[str]:
    return WORD_PATTERN.findall(text.casefold())[:MAX_WORDS]


def get_stems(text: str) -> list[str]:
    """`UnitPrice`, `unit_prices` and "the unit price" have the same stems."""
    words = split_words(WORD_BOUNDARY_PATTERN.sub(" ", text))
    return [SUFFIX_PATTERN.sub("", word) for word in words if word not in FILLER_WORDS]
