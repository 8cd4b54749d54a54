"""Parses a CSV or XLSX file of users, and computes and applies the changes that it describes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from django.contrib.auth.models import Group, User
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils.translation import gettext as _

from agentplatform.accounts.user_sync import Changes, Profile
from audit_app import recording
from audit_app.actions import Action
from audit_app.recording import Actor
from tools_app.exceptions import Invalid
from tools_app.files.tables import is_table_file, read_text_columns
from tools_app.json_values import sanitize_text
from tools_app.models import Attribute

MAX_ROWS = 2000
MAX_COLUMNS = 30
HEADER_PATTERNS = {
    "username": r"user_?name|user|login|用户名|账号",
    "email": r"e_?mail(_address)?|邮箱|电子邮件",
    "first_name": r"(first|given|full)_?name|name|姓名|名",
    "last_name": r"(last|family|sur)_?name|姓",
    "roles": r"roles?|groups?|角色",
    "is_active": r"(is_)?active|启用",
}
BOOLEAN_VALUES = {
    **dict.fromkeys(["yes", "y", "true", "1", "是"], True),
    **dict.fromkeys(["no", "n", "false", "0", "否"], False),
}

Cells = dict[str, str]
Sheet = list[tuple[int, Cells]]  # (row number, cells) pairs.


def read_sheet(filename: str, content: bytes) -> tuple[Sheet, list[str]]:
    """Return the file's rows and the parser's notes.

    Cells stay strings, because values such as 007 and 1.10 are identifiers.
    """
    if not is_table_file(filename):
        raise Invalid(_("Choose a CSV or XLSX file."))
    columns, grid = read_text_columns(filename, content)
    row_numbers = columns[0].row_numbers
    if len(row_numbers) > MAX_ROWS or len(columns) > MAX_COLUMNS:
        message = _("The limit is %(rows)d people and %(columns)d columns per file. Split it.")
        raise Invalid(message % {"rows": MAX_ROWS, "columns": MAX_COLUMNS})
    field_names = [parse_header(column.name) for column in columns]
    for column, field_name in zip(columns, field_names, strict=True):
        if field_names.count(field_name) > 1:
            raise Invalid(_("Another column means the same as “%s”. Remove one.") % column.name)
        column.reject_rounded_numbers()
    if "username" not in field_names or not row_numbers:
        raise Invalid(_("The file needs a column named username, with a row for each person."))
    rows = zip(*(map(sanitize_text, column.cells) for column in columns), strict=True)
    cells = (dict(zip(field_names, row, strict=True)) for row in rows)
    return list(zip(row_numbers, cells, strict=True)), grid.notes


def parse_header(header: str) -> str:
    """Return the key of HEADER_PATTERNS that matches `header`, or else an attribute name."""
    name = re.sub(r"\s+", "_", header.lower())
    for field_name, pattern in HEADER_PATTERNS.items():
        if re.fullmatch(pattern, name.replace("-", "_")):
            return field_name
    if recording.SECRET_NAME_PATTERN.search(name):
        raise Invalid(_("Remove the column “%s”: people choose their own passwords.") % header)
    try:
        Attribute(name=name, value="UTC").full_clean(["user"])
    except ValidationError:
        message = _("Rename the column “%s”. Use a-z, 0-9 and _, and not the name id.")
        raise Invalid(message % header) from None
    return name


def split_cell(cell: str, separators: str) -> set[str]:
    return set(filter(None, map(str.strip, re.split(f"[{separators}\r\n]", cell))))


@dataclass
class ImportRow:
    number: int
    user: User
    profile: Profile = field(default_factory=Profile)
    changes: Changes = field(default_factory=dict)
    error: str = ""


class UserImport:
    def __init__(self, sheet: Sheet) -> None:
        self.existing_roles = set(Group.objects.values_list("name", flat=True))
        self.roles_by_casefold = {name.casefold(): name for name in self.existing_roles}
        self.rows = list(self.parse_rows(sheet))
        self.new_roles = sorted(set(self.roles_by_casefold.values()) - self.existing_roles)
        self.invalid_rows = [row for row in self.rows if row.error]
        valid_rows = [row for row in self.rows if not row.error]
        self.added = [row for row in valid_rows if row.user.pk is None]
        self.changed = [row for row in valid_rows if row.user.pk and row.changes]

    def parse_rows(self, sheet: Sheet) -> Iterator[ImportRow]:
        users = list(User.objects.filter(externaluser=None).prefetch_related("groups"))
        # An exact username match takes precedence over a case-insensitive one.
        users_by_name = {u.username.casefold(): u for u in users} | {u.username: u for u in users}
        first_row_numbers: dict[str, int] = {}
        for number, cells in sheet:
            name = User.normalize_username(cells["username"])
            row = ImportRow(
                number,
                users_by_name.get(name)
                or users_by_name.get(name.casefold())
                or User(username=name),
            )
            try:
                if (
                    name
                    and (first_number := first_row_numbers.setdefault(name.casefold(), number))
                    != number
                ):
                    raise Invalid(_("Row %d is the same person.") % first_number)
                for field_name, cell in cells.items():
                    self.parse_cell(row, field_name, cell)
                row.changes = row.profile.compute_changes(row.user)
            except ValidationError as error:
                row.error = f"{field_name}: {' '.join(error.messages)}"
            except Invalid as error:
                row.error = str(error)
            yield row

    def parse_cell(self, row: ImportRow, field_name: str, cell: str) -> None:
        profile = row.profile
        if field_name == "roles":
            names = {cell} if cell in self.existing_roles else split_cell(cell, ";；,，、")
            profile.roles = set(map(self.resolve_role_name, names))
        elif field_name == "is_active":
            if cell and cell.lower() not in BOOLEAN_VALUES:
                raise Invalid(_("Write yes or no under active."))
            profile.fields[field_name] = BOOLEAN_VALUES.get(cell.lower(), row.user.is_active)
            if row.user.is_superuser and row.user.is_active and not profile.fields[field_name]:
                raise Invalid(_("Deactivate an administrator on their own page."))
        elif field_name == "username":
            clean_field(User, field_name, row.user.username)
        elif field_name in HEADER_PATTERNS:
            profile.fields[field_name] = clean_field(User, field_name, cell)
        else:
            profile.attributes[field_name] = split_cell(cell, ";；")
            for value in profile.attributes[field_name]:
                Attribute(name=field_name, value=clean_field(Attribute, "value", value)).clean()

    def resolve_role_name(self, name: str) -> str:
        if name in self.existing_roles:
            return name
        return self.roles_by_casefold.setdefault(name.casefold(), clean_field(Group, "name", name))

    @transaction.atomic
    def apply_changes(self, actor: Actor) -> None:
        for name in self.new_roles:
            recording.record_entry(Action.RECORD_ADDED, actor, Group.objects.create(name=name))
        for row in [*self.added, *self.changed]:
            row.profile.apply_to_user(row.user, actor)


def clean_field(model: Any, field_name: str, value: str) -> str:
    return model._meta.get_field(field_name).clean(value, None)
