"""Decides which data source raw SQL is for, from the `source` argument or from its tables."""

from django.utils.translation import gettext as _

from tools_app.database.adapters import get_adapter
from tools_app.database.models import DataSource
from tools_app.database.policy import UserDataPolicy
from tools_app.database.raw_sql.validation import get_table_names
from tools_app.exceptions import Denied, Invalid


def select_source(user_policy: UserDataPolicy, requested_name: str, text: str) -> DataSource:
    sources = list(user_policy.get_readable_sources())
    for source in sources:
        if source.name.casefold() == requested_name.casefold():
            return source
    user_policy.get_source_tables(requested_name)  # Raises unless the name is merely redundant.
    if not sources:
        raise Denied(_("This user may read no tables."))
    if len(sources) == 1:
        return sources[0]

    table_counts: dict[DataSource, tuple[int, int]] = {}  # (found, not found)
    errors = []
    for source in sources:
        try:
            names = get_table_names(text, get_adapter(source.url).dialect)
        except Invalid as error:
            errors.append(error)
            continue
        found_count = sum(bool(user_policy.find_tables(source.name, name)) for name in names)
        table_counts[source] = found_count, len(names) - found_count
    if not table_counts:
        raise errors[0]
    matches = [source for source, (found, missing) in table_counts.items() if found and not missing]
    if len(matches) > 1:
        raise Invalid(
            _("Several sources have these tables: %s. Write each table as source.table.")
            % ", ".join(source.name for source in matches)
        )
    return max(table_counts, key=table_counts.__getitem__)
