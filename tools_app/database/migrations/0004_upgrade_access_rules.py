"""Schedules a type refresh, and turns copies of a related table's filter into references."""

from collections import defaultdict, deque

import sqlglot
from django.db import migrations
from sqlglot import exp
from sqlglot.tokens import Tokenizer

QUOTE_REPLACEMENTS = str.maketrans(dict.fromkeys("“”‘’", "'"))


def format_path(path):
    return ".".join(
        exp.to_identifier(name, quoted=name.upper() in Tokenizer.KEYWORDS or None).sql()
        for name in path
    )


def build_copy(path, text):
    """Return the filter that format 1 stored for a table that reaches `text` through `path`."""
    tree = sqlglot.parse_one(text if "'" in text else text.translate(QUOTE_REPLACEMENTS))
    starts = [
        column.parts[0].meta["start"]
        for column in tree.find_all(exp.Column)
        if not (column.arg_key != "this" and len(column.parts) == 2 and column.table == "user")
    ]
    for start in sorted(starts, reverse=True):
        text = f"{text[:start]}{format_path(path)}.{text[start:]}"
    return text


def find_origins(table_id, relations, filters):
    """Yield (shortest path, filter) for each filtered table that `table_id` references."""
    seen, queue = {table_id}, deque([(table_id, [])])
    while queue:
        current_id, path = queue.popleft()
        for name, target_id in sorted(relations[current_id]):
            if target_id not in seen:
                seen.add(target_id)
                if target_id in filters:
                    yield [*path, name], filters[target_id]
                else:
                    queue.append((target_id, [*path, name]))


def convert_copy(text, origins):
    """Return `text` as references if it equals the copies of some of `origins`, or else None."""
    copies = [(path, build_copy(path, origin_text)) for path, origin_text in origins]
    for path, copy in copies:
        if copy == text:
            return f"visible({format_path(path)})"
    copies = [(path, f"({copy})") for path, copy in copies if f"({copy})" in text]
    if copies[1:] and " AND ".join(copy for _path, copy in copies) == text:
        return " AND ".join(f"visible({format_path(path)})" for path, _copy in copies)
    return None


def upgrade_access_rules(apps, schema_editor):
    apps.get_model("database", "DataSource").objects.update(has_outdated_types=True)

    relations, filters_by_role = defaultdict(list), defaultdict(dict)
    for relation in apps.get_model("database", "Relation").objects.filter(target__missing=False):
        relations[relation.table_id].append((relation.name, relation.target_id))
    rules = list(apps.get_model("database", "TableAccessRule").objects.exclude(row_filter=""))
    for rule in rules:
        filters_by_role[rule.role_id][rule.table_id] = rule.row_filter
    for rule in rules:
        origins = find_origins(rule.table_id, relations, filters_by_role[rule.role_id])
        if text := convert_copy(rule.row_filter, origins):
            rule.row_filter = text
            rule.save(update_fields=["row_filter"])


class Migration(migrations.Migration):
    dependencies = [("database", "0003_column_details_and_suspensions")]

    operations = [migrations.RunPython(upgrade_access_rules)]
