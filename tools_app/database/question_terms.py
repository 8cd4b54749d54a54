"""Finds the fewest tables that account for the words of a question, and the columns it names."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from tools_app.database.dictionary import split_list
from tools_app.database.name_stems import get_stems
from tools_app.database.table_policy import TablePolicy

MAX_TABLES = 4
# Too many tables have such a column for it to point to one.
GENERIC_STEMS = frozenset(get_stems("id code name description detail other type date number total"))
# The verbs only: "email" is also a column, and 发 is also in 发票 (invoice).
SEND_REQUEST_PATTERN = re.compile(
    r"\bsend\b|(?:^|please )(?:e-?)?mail\b|\b(?:e-?)?mail (?:an?|the|all|our|my|each|every|them)\b"
    r"|发[送给]|发[^票，。]{0,8}(?:信(?!息)|邮件)",
    re.I,
)
# Words that give the command, although they could also name a table or column.
COMMAND_PATTERN = re.compile(
    r"(?:^|(?<=[.?!] ))(?:please )?(?:show|list|return|count|report)\b|"
    r"\b(?:number of|order(?:ed)? (?:by|of|the)|(?:ascending|descending|alphabetical) order)\b",
    re.I,
)


class TableTerms(NamedTuple):
    names: list[frozenset[str]]  # The stems of its name, and of each synonym.
    columns: list[tuple[str, frozenset[str]]]


class TableMatch(NamedTuple):
    policy: TablePolicy
    position: int  # Of its name in the question, or past the end if the question lacks it.
    terms: set[str]  # The question's stems and values that it accounts for.
    columns: dict[str, frozenset[str]]  # Those that the question names, with their stems.


@lru_cache(maxsize=1024)
def get_table_terms(policy: TablePolicy) -> TableTerms:
    record, label = policy.table.record, policy.table.record.name.casefold()
    names = [frozenset(get_stems(name)) for name in (record.name, *split_list(record.synonyms))]
    foreign_keys = {name for link in policy.table.relations.values() for name in link.columns}

    def get_column_stems(name: str) -> frozenset[str]:
        """A question need not repeat the table's name for `order_date`, but must for `sales`."""
        stems = frozenset(get_stems(name))
        return stems if name.casefold() in label else stems - names[0]

    columns = [
        (column.name, get_column_stems(name))
        for column in policy.columns.values()
        if column.name not in foreign_keys
        for name in (column.name, *column.synonyms)
    ]
    return TableTerms(list(filter(None, names)), [item for item in columns if item[1]])


def match_tables(
    question: str, policies: Iterable[TablePolicy], stored_phrases: dict[TablePolicy, list[str]]
) -> list[TableMatch]:
    """Return the tables in the question's order. `stored_phrases` has its values, by table."""
    words = get_stems(SEND_REQUEST_PATTERN.sub(" ", COMMAND_PATTERN.sub("", question)))
    # A name can join two words, as `pricelist` does.
    indexed_stems = [*enumerate(words), *enumerate(map("".join, pairwise(words)))]
    positions = {stem: index for index, stem in reversed(indexed_stems)}
    terms_by_policy = {policy: get_table_terms(policy) for policy in policies}
    counts = Counter(stem for t in terms_by_policy.values() for stem in set[str]().union(*t.names))
    candidates = []
    for policy, terms in terms_by_policy.items():
        # One word of a name is enough, if no other table's name has it.
        name_stems = {
            stem
            for name in terms.names
            for stem in name & positions.keys()
            if name <= positions.keys() or (counts[stem] == 1 and stem not in GENERIC_STEMS)
        }
        columns = {
            name: stems
            for name, stems in terms.columns
            if (stems - GENERIC_STEMS or stems) <= positions.keys()
        }
        column_stems = set[str]().union(*columns.values()) - GENERIC_STEMS
        covered_terms = {*name_stems, *column_stems, *stored_phrases.get(policy, ())}
        position = max(map(positions.__getitem__, name_stems), default=len(words))
        candidates.append(TableMatch(policy, position, covered_terms, columns))

    if SEND_REQUEST_PATTERN.search(question):
        # Some of its nouns describe the email, as in "attach the product manual".
        specific = [m for m in candidates if m.columns or stored_phrases.get(m.policy)]
        candidates = specific or candidates
    matches: list[TableMatch] = []
    covered: set[str] = set()
    while len(matches) < MAX_TABLES and (useful := [m for m in candidates if m.terms - covered]):
        matches.append(max(useful, key=lambda m: (len(m.terms - covered), -m.position)))
        covered |= matches[-1].terms
    return sorted(matches, key=lambda match: match.position)


def list_named_columns(matches: list[TableMatch]) -> Iterator[tuple[TablePolicy, str]]:
    """Yield each column once: "name" is that of the first table that has one."""
    seen: set[str] = set()
    for match in matches:
        yield from ((match.policy, name) for name, stems in match.columns.items() if stems - seen)
        seen.update(*match.columns.values())
