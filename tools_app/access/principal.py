"""The authenticated user, and the API key scope that restricts a request to a set of tools.

Each call, workflow run or conversation stores the scope of the key that started it, and is
restricted to it. A key can read, approve and continue only those whose scope is a subset of its
own.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from django.contrib.auth.models import User

ToolScope = frozenset[str] | None


def make_tool_scope(tool_names: Iterable[str] | None) -> ToolScope:
    return None if tool_names is None else frozenset(tool_names)


def serialize_scope(scope: ToolScope) -> list[str] | None:
    return None if scope is None else sorted(scope)


@dataclass(frozen=True, slots=True)
class Principal:
    """The result of authentication. `scope` has no default, so omitting it cannot grant access."""

    user: User
    scope: ToolScope  # None if no API key restricts the user.

    def is_within_scope(self, tool_names: Iterable[str] | None) -> bool:
        """Return whether `scope` includes all of `tool_names`. None means every tool."""
        return self.scope is None or (tool_names is not None and self.scope.issuperset(tool_names))
