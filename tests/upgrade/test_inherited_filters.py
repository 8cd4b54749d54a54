"""Format 1 stored an inherited row filter as a copy. Copies that are still current become live."""

from importlib import import_module

import pytest

migration = import_module("tools_app.database.migrations.0004_upgrade_access_rules")
ORIGINS = [(["item"], "name = ‘a’ OR id = 1"), (["order", "user"], "city = user.town")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("order.user.city = user.town", "visible(order.user)"),
        ("item.name = ‘a’ OR item.id = 1", "visible(item)"),
        (
            "(item.name = ‘a’ OR item.id = 1) AND (order.user.city = user.town)",
            "visible(item) AND visible(order.user)",
        ),
        ("order.user.city = user.city", None),
        ("(order.user.city = user.town) AND id > 5", None),
    ],
)
def test_only_a_copy_that_equals_its_origin_is_converted(text, expected):
    assert migration.convert_copy(text, ORIGINS) == expected
