"""ORM statements that are compiled once and reused.

Building and compiling a queryset costs about ten times as much as executing it, so the few
statements that every tool call and turn needs are precompiled. Only the SQL is cached. Each use
still queries the database, so permission changes apply immediately.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple
from uuid import UUID

from django.apps import AppConfig
from django.core import checks
from django.db import DEFAULT_DB_ALIAS, connections, models
from django.db.models.base import ModelState
from django.db.models.query import ModelIterable
from pydantic_core import from_json

from agentplatform.core.db import raw_cursor

ADAPTERS: dict[type, raw_cursor.ValueAdapter | None] = {
    UUID: raw_cursor.get_value_adapter(models.UUIDField()),
    datetime: raw_cursor.get_value_adapter(models.DateTimeField()),
}

writable_models: list[type[models.Model]] = []


class Placeholder(models.Expression):
    """Represents the argument at `position` while a queryset is compiled."""

    def __init__(self, position: int) -> None:
        super().__init__(output_field=models.Field())
        self.position = position

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, tuple[Any]]:
        return "%s", (self,)


class CompiledStatement(NamedTuple):
    sql: str
    parameters: Sequence[Any]
    converters: list[tuple[int, Any, Any]]  # (column index, converter, column expression)
    model: Any  # None for a `values_list` queryset.
    field_names: list[str]


class CompiledQuery[T]:
    """Decorates a function that builds a queryset. Calling the result returns a list of rows.

    The function runs once per argument count, with placeholders as arguments, so it may use them
    only as filter values. The queryset must return either `values_list` tuples, or model instances
    without `select_related` or annotations.
    """

    def __init__(self, build_queryset: Callable[..., models.QuerySet[Any, T]]) -> None:
        self.get_statement = cache(
            lambda argument_count: compile_query(
                build_queryset(*map(Placeholder, range(argument_count)))
            )
        )

    def __call__(self, *arguments: Any) -> list[T]:
        sql, parameters, converters, model, field_names = self.get_statement(len(arguments))
        adapted_arguments = [adapt(v) if (adapt := ADAPTERS.get(type(v))) else v for v in arguments]
        values = [
            adapted_arguments[parameter.position] if type(parameter) is Placeholder else parameter
            for parameter in parameters
        ]
        rows = raw_cursor.execute_sql(sql, values)
        if converters and rows:
            connection, rows = connections[DEFAULT_DB_ALIAS], list(map(list, rows))
            for index, convert, column in converters:
                for row in rows:
                    if row[index] is not None:
                        row[index] = convert(row[index], column, connection)
        if model:
            return [allocate_instance(model, zip(field_names, row, strict=True)) for row in rows]
        return list(map(tuple, rows))  # type: ignore[arg-type]


def compile_query(queryset: Any) -> CompiledStatement:
    compiler = queryset.query.get_compiler(DEFAULT_DB_ALIAS)
    sql, parameters = compiler.as_sql()
    sql = raw_cursor.convert_placeholders(sql)
    columns: list[Any] = [column for column, _sql, _alias in compiler.select]
    converters = [
        (
            index,
            parse_json_column if isinstance(column.output_field, models.JSONField) else converter,
            column,
        )
        for index, (column_converters, column) in compiler.get_converters(columns).items()
        for converter in column_converters
    ]
    if queryset._iterable_class is not ModelIterable:
        return CompiledStatement(sql, parameters, converters, None, [])
    field_names = [column.target.attname for column in columns]
    return CompiledStatement(sql, parameters, converters, queryset.model, field_names)


def parse_json_column(text: str, column: Any, connection: Any) -> Any:
    return from_json(text)


def allocate_instance[M: models.Model](
    model: type[M], values: Iterable[tuple[str, Any]], *, is_saved: bool = True
) -> M:
    """Create a model instance without calling `__init__` or sending signals, as unpickling does."""
    record, state = model.__new__(model), ModelState()
    vars(record).update(values, _state=state)
    if is_saved:
        state.adding, state.db = False, DEFAULT_DB_ALIAS
    return record


def build_instance[M: models.Model](model: type[M], /, **values: Any) -> M:
    """Return the equivalent of `model(**values)`, bypassing signals and descriptors."""
    constants, factories, relations = get_field_defaults(model)
    record = allocate_instance(model, constants, is_saved=False)
    attributes = vars(record)
    for name in relations.intersection(values):
        record._state.fields_cache[name] = related = values.pop(name)
        values[f"{name}_id"] = related and related.pk
    attributes.update(
        {name: factory() for name, factory in factories if name not in values}, **values
    )
    if len(attributes) != len(constants) + len(factories) + 1:
        raise TypeError(f"Unknown {model.__name__} field among: {', '.join(values)}.")
    return record


@cache
def get_field_defaults(model: type[models.Model]) -> tuple[list[Any], list[Any], set[str]]:
    fields = model._meta.concrete_fields
    return (
        [
            (field.attname, field.get_default())
            for field in fields
            if not has_callable_default(field)
        ],
        [(field.attname, field.default) for field in fields if has_callable_default(field)],
        {field.name for field in fields if field.is_relation},
    )


def has_callable_default(field: Any) -> bool:
    return field.has_default() and callable(field.default)


def allow_compiled_writes[M: models.Model](model: type[M]) -> type[M]:
    """Class decorator that allows `insert_instance` and `update_instance` for `model`."""
    writable_models.append(model)
    return model


@checks.register(checks.Tags.models)
def check_writable_models(
    app_configs: Sequence[AppConfig] | None = None, **kwargs: Any
) -> list[checks.Error]:
    """Report unsupported field types at startup, instead of at the first write."""
    errors = []
    for model in writable_models:
        if app_configs is not None and model._meta.app_config not in app_configs:
            continue
        for field in model._meta.concrete_fields:
            try:
                raw_cursor.get_value_adapter(field)
            except TypeError:
                message = (
                    f"{model.__name__} is written by compiled queries, which do not support "
                    f"{type(field).__name__}."
                )
                hint = "Add the field type to agentplatform.core.db.raw_cursor.get_value_adapter."
                errors.append(checks.Error(message, hint, obj=field, id="agentplatform.E001"))
    return errors


def require_writable_model(model: type[models.Model]) -> None:
    if model not in writable_models:
        raise TypeError(f"{model.__name__} must be decorated with @allow_compiled_writes.")


def insert_instance[M: models.Model](record: M) -> M:
    """Insert `record` like `save(force_insert=True)`, without sending signals."""
    for (pk,) in execute_write(record, *compile_insert(type(record))):
        record.pk = pk
    record._state.adding, record._state.db = False, DEFAULT_DB_ALIAS
    return record


def update_instance(record: models.Model, *field_names: str) -> None:
    """Update `record` like `save(update_fields=field_names)`, without sending signals."""
    execute_write(record, *compile_update(type(record), field_names))


def execute_write(record: models.Model, sql: str, adapters: list[tuple[str, Any]]) -> list[Any]:
    attributes = vars(record)
    values = [
        value if (value := attributes[name]) is None or adapt is None else adapt(value)
        for name, adapt in adapters
    ]
    return raw_cursor.execute_sql(sql, values)


@cache
def compile_insert(model: type[models.Model]) -> tuple[str, list[Any]]:
    require_writable_model(model)
    meta = model._meta
    fields: list[Any] = [field for field in meta.concrete_fields if field is not meta.auto_field]
    column_list = ", ".join(quote_name(field.column) for field in fields)
    placeholders = ", %s" * len(fields)
    returning = f" RETURNING {quote_name(meta.auto_field.name)}" if meta.auto_field else ""
    table = quote_name(meta.db_table)
    sql = f"INSERT INTO {table} ({column_list}) VALUES ({placeholders[2:]}){returning}"
    return raw_cursor.convert_placeholders(sql), [
        (field.attname, raw_cursor.get_value_adapter(field)) for field in fields
    ]


@cache
def compile_update(
    model: type[models.Model], field_names: tuple[str, ...]
) -> tuple[str, list[Any]]:
    require_writable_model(model)
    fields: list[Any] = [*map(model._meta.get_field, field_names), model._meta.pk]
    *assignments, pk_condition = (f"{quote_name(field.column)} = %s" for field in fields)
    table = quote_name(model._meta.db_table)
    sql = f"UPDATE {table} SET {', '.join(assignments)} WHERE {pk_condition}"
    return raw_cursor.convert_placeholders(sql), [
        (field.attname, raw_cursor.get_value_adapter(field)) for field in fields
    ]


def quote_name(name: str) -> str:
    return connections[DEFAULT_DB_ALIAS].ops.quote_name(name)
