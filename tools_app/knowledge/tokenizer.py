"""Tokenize English, Chinese and identifiers into search terms, without a dictionary."""

import re
import unicodedata
from functools import lru_cache
from itertools import pairwise

lazy from bm25s.stopwords import STOPWORDS_CHINESE, STOPWORDS_EN_PLUS

HAN_RANGE = "\u3400-\u9fff"
WORD = re.compile(rf"[{HAN_RANGE}]+|[^\W\d_{HAN_RANGE}]+|\d+")
CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
SUFFIX = re.compile(r"(?<=...)(ies|ied|ing|ed|es|(?<!s)s|e|y)$")
NGRAM_LENGTH = 4


def split_words(text: str) -> list[str]:
    """Split `text` into case-folded words.

    `sbCustomer_ID` is three words. A run of Chinese characters is one.
    """
    return WORD.findall(
        CAMEL_CASE_BOUNDARY.sub(" ", unicodedata.normalize("NFKC", text)).casefold()
    )


def humanize_identifier(name: str) -> str:
    return " ".join(split_words(name))


def tokenize_text(text: str) -> list[str]:
    return [term for word in split_words(text) for term in tokenize_word(word)]


@lru_cache(maxsize=65536)
def tokenize_word(word: str) -> tuple[str, ...]:
    if re.match(f"[{HAN_RANGE}]", word):
        # Index unigrams and bigrams: most Chinese words have two characters and no delimiter.
        ngrams = [*word, *map("".join, pairwise(word))]
        return tuple(ngram for ngram in ngrams if ngram not in STOPWORDS_CHINESE)
    if word in STOPWORDS_EN_PLUS:
        return ()
    if word.isdigit():
        return (word,)
    # Character n-grams match "language" to `countrylanguage`, and "customer" to `cust_id`.
    stem = f"<{SUFFIX.sub('', word)}>"
    return (
        stem,
        *(stem[start : start + NGRAM_LENGTH] for start in range(len(stem) - NGRAM_LENGTH + 1)),
    )
