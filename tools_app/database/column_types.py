"""Column types. A column's `kind` decides how its values are compared, sorted and aggregated."""

from dataclasses import dataclass, replace
from typing import Literal
from zoneinfo import ZoneInfo

from django.utils.translation import gettext as _

from tools_app.exceptions import Invalid

NUMERIC_KINDS = ("integer", "decimal", "float", "ratio")  # A ratio is a computed, rounded decimal.
TIME_KINDS = ("date", "datetime")
SUMMABLE_KINDS = (*NUMERIC_KINDS, "interval")
RANKED_KINDS = (*SUMMABLE_KINDS, *TIME_KINDS, "text", "time", "enum")  # These have a MIN and MAX.
UNKNOWN_KIND = "other"
MAX_BINARY_KEY_BYTES = 64

# A stored representation that differs from the usual one for its kind.
type Storage = Literal["", "money", "float4", "bit", "year", "padded", "zero_date"]


@dataclass(frozen=True)
class ColumnInfo:
    """The metadata needed to compare and display a column or a computed value."""

    name: str
    kind: str
    scale: int = 0
    nullable: bool = True
    zone: ZoneInfo | None = None  # The time zone for comparing and returning its timestamps.
    zoned: bool = False
    primary_key: bool = False
    description: str = ""
    synonyms: tuple[str, ...] = ()
    meanings: tuple[tuple[str, tuple[str, ...]], ...] = ()

    # The remaining fields are stored in `Column.details`. For an array they describe its elements.
    element_kind: str = ""
    storage: Storage = ""
    labels: tuple[str, ...] = ()  # An enum's labels, in declared order.
    length: int = 0  # The declared length of a bit string or a short binary column.
    collation: str = ""  # Empty for the database's default.
    is_case_insensitive: bool = False  # Whether distinct strings may compare as equal.
    is_computed: bool = False  # Whether reading it evaluates an expression, which can fail.

    @property
    def element(self) -> ColumnInfo:
        return replace(self, kind=self.element_kind, element_kind="")


def require_known_type(column: ColumnInfo) -> None:
    """Raise `Invalid` for an unknown type, because comparing its text would give wrong results."""
    if column.kind == UNKNOWN_KIND:
        raise Invalid(
            _(
                "The type of %s is not supported in comparisons, sorting or groups. It can only be "
                "selected, counted or compared with null."
            )
            % column.name
        )


def get_type_family(column: ColumnInfo) -> str:
    """Return a name shared by the types whose values compare without a conversion."""
    return "exact number" if column.kind in ("integer", "decimal") else column.kind


def can_compare_safely(left: ColumnInfo, right: ColumnInfo) -> bool:
    """Return whether comparing two columns cannot raise an error on any row.

    On PostgreSQL, a decimal can overflow when it is converted to a float, and two collations
    conflict only once two values are compared.
    """
    return (
        get_type_family(left) == get_type_family(right)
        and left.kind not in (UNKNOWN_KIND, "array")
        and left.collation == right.collation
    )
