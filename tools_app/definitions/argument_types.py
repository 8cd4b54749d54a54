"""Tool argument types that coerce the near-valid values that small models produce."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field


def coerce_to_list(value: Any) -> Any:
    return value if isinstance(value, list) else [] if value in ("", {}, None) else [value]


type OneOrMany[T] = Annotated[list[T], Field(max_length=1000), BeforeValidator(coerce_to_list)]
PositiveInteger = Annotated[int, Field(gt=0, lt=10**9)]
# Small models write 0 for no limit.
OptionalLimit = Annotated[
    PositiveInteger | None, BeforeValidator(lambda value: None if value in (0, "0") else value)
]
