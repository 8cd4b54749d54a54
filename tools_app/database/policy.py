"""A user's data policy: the union of their roles' table access rules, reloaded for each call."""

from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache, partial
from itertools import groupby
from typing import Any, NamedTuple, Self
from uuid import UUID
from zoneinfo import ZoneInfo

from django.contrib.auth.models import User
from django.db.models import Exists, OuterRef, QuerySet, TextField
from django.db.models.functions import Cast
from django.utils.translation import get_language
from django.utils.translation import gettext as _

from agentplatform.core.db.compiled_queries import CompiledQuery
from agentplatform.core.error_messages import format_name_suggestions
from tools_app.access.caller import DataPermission
from tools_app.access.provenance import PermissionChecker
from tools_app.access.user_attributes import UserAttributes, get_user_attributes, get_user_timezone
from tools_app.database.dictionary import get_table_info, split_list
from tools_app.database.models import DataSource, Relation, Table, TableAccessRule
from tools_app.database.related_filters import expand_references, has_references
from tools_app.database.table_policy import (
    AttributeItem,
    StoredRule,
    TablePolicy,
    build_policy,
    build_unrestricted_policy,
)
from tools_app.exceptions import Denied, Invalid

RuleRow = tuple[int, str, str, str, str]  # The leading fields of a `StoredRule`
PolicyBuilder = Callable[..., dict[int, TablePolicy]]
SUMMARY_FIELDS = ("id", "source__name", "label", "schema", "name", "synonyms")


class TableSummary(NamedTuple):
    """The names of a permitted table, available without loading its dictionary."""

    id: int
    source: str
    label: str
    schema: str
    name: str
    synonyms: str


def get_access_rules(user_id: Any) -> QuerySet[TableAccessRule]:
    return TableAccessRule.objects.exclude(columns={}).filter(
        role__user=user_id,
        role__user__is_active=True,
        table__missing=False,
        table__source__enabled=True,
    )


def get_rule_rows(user_id: Any, **lookups: Any) -> QuerySet[TableAccessRule, Any]:
    """Return the user's access rules as tuples, which are fast to load and usable as cache keys."""
    revision, masks = Cast("table__source__revision", TextField()), Cast("columns", TextField())
    access_rules = get_access_rules(user_id).filter(**lookups)
    return access_rules.values_list("table", revision, "role__name", masks, "row_filter")


fetch_all_rules = CompiledQuery(lambda user_id: get_rule_rows(user_id))
fetch_rules_by_table_id = CompiledQuery(
    lambda user_id, table_id: get_rule_rows(user_id, table=table_id)
)
fetch_rules_by_label = CompiledQuery(
    lambda user_id, label: get_rule_rows(user_id, table__label=label)
)


@CompiledQuery
def fetch_readable_sources(user_id: Any) -> QuerySet[DataSource]:
    return DataSource.objects.filter(
        Exists(get_access_rules(user_id).filter(table__source=OuterRef("pk")))
    )


@CompiledQuery
def fetch_table_summaries(user_id: Any) -> QuerySet[TableAccessRule, Any]:
    fields = (f"table__{name}" for name in SUMMARY_FIELDS)
    return get_access_rules(user_id).values_list(*fields).distinct()


class UserDataPolicy:
    """One user's current data policy. It caches rules, so create one for each tool call."""

    def __init__(self, user: User) -> None:
        self.user = user
        self.policies_by_table_id: dict[int, TablePolicy | None] = {}
        self.policies_by_label: dict[str, tuple[TablePolicy, ...]] = {}
        self.all_policies: tuple[TablePolicy, ...] | None = None
        self.is_complete = False
        self.filters_by_table_id: dict[int, dict[str, str]] = {}  # Each maps a role to its filter.

    @classmethod
    def from_policies(cls, policies: Iterable[TablePolicy]) -> Self:
        """Return an instance that has only `policies` and does not query for other tables."""
        user_policy = cls(User())
        user_policy.policies_by_table_id = {policy.table.record.pk: policy for policy in policies}
        user_policy.is_complete = True
        return user_policy

    @cached_property
    def attributes(self) -> UserAttributes:
        return get_user_attributes(self.user)

    @cached_property
    def zone(self) -> ZoneInfo:
        return get_user_timezone(self.attributes)

    @cached_property
    def table_summaries(self) -> list[TableSummary]:
        return sorted(
            map(TableSummary._make, fetch_table_summaries(self.user.pk)),
            key=lambda summary: summary[1:3],
        )

    def get_all_policies(self) -> tuple[TablePolicy, ...]:
        if self.all_policies is None:
            rows = fetch_all_rules(self.user.pk)
            self.all_policies = self.load_policies(rows, build_policies_cached)
        return self.all_policies

    def load_policies(self, rows: list[RuleRow], build: PolicyBuilder) -> tuple[TablePolicy, ...]:
        rules = [StoredRule(*row) for row in sorted(rows)]
        if any(has_references(rule.filter_text) for rule in rules):
            for table_id, table_rules in groupby(rules, lambda rule: rule.table_id):
                self.filters_by_table_id[table_id] = {r.role: r.filter_text for r in table_rules}
            rules = list(map(self.expand_rule, rules))
        filters = join_filters(rules)
        attributes = (
            select_referenced_attributes(filters, self.attributes.items()) if filters else ()
        )
        policies = build(tuple(rules), attributes, get_language())
        self.policies_by_table_id |= policies
        return tuple(policies.values())

    def expand_rule(self, rule: StoredRule) -> StoredRule:
        if not has_references(rule.filter_text):
            return rule
        table = get_table_info(rule.table_id, UUID(rule.revision))
        try:
            text = expand_references(table, rule.filter_text, partial(self.get_filter, rule.role))
        except Invalid as error:
            return rule._replace(expansion_error=str(error))
        return rule._replace(expanded_filter=text)

    def get_filter(self, role: str, table_id: int) -> str | None:
        if table_id not in self.filters_by_table_id:
            rules = (StoredRule(*row) for row in fetch_rules_by_table_id(self.user.pk, table_id))
            self.filters_by_table_id[table_id] = {rule.role: rule.filter_text for rule in rules}
        return self.filters_by_table_id[table_id].get(role)

    def can_order_leak(self, policy: TablePolicy) -> bool:
        """Return whether the order in which the table is scanned could reveal hidden values."""
        if policy.reads_hidden_columns:
            return True
        # A view can be scanned in the order of any column of the tables that it reads.
        return policy.table.record.is_view and not self.can_read_all_columns(policy.table.source)

    def can_read_all_columns(self, source: DataSource) -> bool:
        open_tables = [
            policy
            for policy in self.get_all_policies()
            if policy.table.source == source and not (policy.hides_columns or policy.row_filters)
        ]
        return len(open_tables) == count_tables(source.pk, source.revision)

    def get_policy_by_id(self, table_id: int) -> TablePolicy | None:
        if table_id not in self.policies_by_table_id and not self.is_complete:
            self.policies_by_table_id[table_id] = None
            self.load_policies(fetch_rules_by_table_id(self.user.pk, table_id), build_policies)
        return self.policies_by_table_id.get(table_id)

    def get_policies_by_label(self, label: str) -> Iterable[TablePolicy]:
        if label not in self.policies_by_label:
            rows = fetch_rules_by_label(self.user.pk, label)
            self.policies_by_label[label] = self.load_policies(rows, build_policies)
        return self.policies_by_label[label]

    def get_readable_sources(self) -> Iterable[DataSource]:
        return fetch_readable_sources(self.user.pk)

    def get_policy_by_name(self, source: str, name: str) -> TablePolicy:
        """Return the policy of table `name`. Forbidden and unknown tables raise the same error."""
        label_matches = self.get_policies_by_label(name)
        exact_matches = [
            policy for policy in label_matches if source in ("", policy.table.source.name)
        ]
        if len(exact_matches) == 1:
            return exact_matches[0]
        matches = self.find_tables(source, name)
        if len(matches) > 1:
            choices = ", ".join(f"{t.label} (source {t.source})" for t in matches[:10])
            raise Invalid(_("The table name is ambiguous. Use one of: %s.") % choices)
        if matches and (policy := self.get_policy_by_id(matches[0].id)):
            return policy
        raise Denied(
            _("There is no table “%s” that this user may read.") % name[:100]
            + " "
            + format_name_suggestions(name, (t.label for t in self.get_source_tables(source)))
        )

    def find_tables(self, source: str, name: str) -> list[TableSummary]:
        candidates = self.get_source_tables(source)
        for get_names in (
            lambda t: [t.label, f"{t.schema}.{t.name}", f"{t.source}.{t.label}"],
            lambda t: [t.name, *split_list(t.synonyms)],
        ):
            matches = [t for t in candidates if name.casefold() in map(str.casefold, get_names(t))]
            if matches:
                return matches
        return []

    def get_source_tables(self, source: str) -> list[TableSummary]:
        """Return the tables of `source`, or all if it is empty or names a table or schema."""
        summaries, folded_name = self.table_summaries, source.casefold()
        if matches := [t for t in summaries if t.source.casefold() == folded_name]:
            return matches
        if source and not any(folded_name in map(str.casefold, t[2:5]) for t in summaries):
            raise Denied(
                _("There is no source “%s” that this user may read.") % source[:100]
                + " "
                + format_name_suggestions(source, (summary.source for summary in summaries))
            )
        return summaries

    def get_joinable_relations(
        self, policy: TablePolicy
    ) -> dict[str, tuple[Relation, TablePolicy]]:
        """Return the relations that the user may join on. Joining on a masked key would leak it."""
        return {
            name: (relation, target)
            for name, relation in policy.table.relations.items()
            if policy.can_join_on(relation.columns)
            and (target := self.get_policy_by_id(relation.target_id))
            and target.can_join_on(relation.target_columns)
        }


class UnrestrictedDataPolicy(UserDataPolicy):
    """Allows all of one source, to validate a definition's names. Never execute a query with it."""

    def __init__(self, source: DataSource) -> None:
        super().__init__(User())
        self.source, self.attributes = source, {}

    @cached_property
    def table_summaries(self) -> list[TableSummary]:
        tables = self.source.tables.filter(missing=False).order_by("label")
        return list(map(TableSummary._make, tables.values_list(*SUMMARY_FIELDS)))

    def get_policy_by_id(self, table_id: int) -> TablePolicy:
        return build_unrestricted_policy(get_table_info(table_id, self.source.revision))

    def get_policies_by_label(self, label: str) -> Iterable[TablePolicy]:
        return [self.get_policy_by_id(t.id) for t in self.table_summaries if t.label == label]

    def get_all_policies(self) -> tuple[TablePolicy, ...]:
        return tuple(self.get_policy_by_id(summary.id) for summary in self.table_summaries)

    def get_readable_sources(self) -> Iterable[DataSource]:
        return [self.source]

    def can_order_leak(self, policy: TablePolicy) -> bool:
        return False


def select_referenced_attributes(
    filters: str, attributes: Iterable[AttributeItem]
) -> tuple[AttributeItem, ...]:
    """Keep the attributes named in `filters`, so that equivalent users share a cached policy."""
    return tuple((name, values) for name, values in attributes if name in filters)


def join_filters(rules: Iterable[StoredRule]) -> str:
    return "".join(rule.expanded_filter or rule.filter_text for rule in rules)


def build_policies(
    rules: tuple[StoredRule, ...], attributes: tuple[AttributeItem, ...], language: str
) -> dict[int, TablePolicy]:
    """Return a policy for each table id. `rules` must be sorted."""
    policies = {}
    for table_id, group in groupby(rules, lambda rule: rule.table_id):
        table_rules = tuple(group)
        table_attributes = select_referenced_attributes(join_filters(table_rules), attributes)
        if (policy := build_policy(table_rules, table_attributes, language)).columns:
            policies[table_id] = policy
    return policies


# A second cache, for whole rule sets: a few users with thousands of tables would evict each other's
# entries from the cache of `build_policy`.
build_policies_cached = lru_cache(maxsize=32)(build_policies)


@lru_cache(maxsize=64)
def count_tables(source_id: int, revision: UUID) -> int:
    return Table.objects.filter(source=source_id, missing=False).count()


def build_table_checker(user: User) -> PermissionChecker:
    data_policy = UserDataPolicy(user)

    def has_permission(permission: DataPermission) -> bool:
        policy = data_policy.get_policy_by_id(int(permission.origin.removeprefix("table:")))
        return policy is not None and policy.has_permission(permission)

    return has_permission


def get_table_user_ids(table_id: str) -> QuerySet[TableAccessRule, Any]:
    return TableAccessRule.objects.filter(table=int(table_id)).values("role__user")
