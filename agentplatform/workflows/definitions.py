"""WorkflowDefinition: the parameters and tool steps of a plan, workflow or schedule.

A `$name` reference replaces a whole value and is never interpolated into a string, so a parameter
value cannot be injected into a query. Inside SQL, `run_sql` binds it as a parameter.
"""

import operator
import re
from collections.abc import Callable, Mapping
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, Literal, Self

from django.utils.translation import gettext as _
from pydantic import AfterValidator, BaseModel, Field, FiniteFloat, TypeAdapter, ValidationError

from agentplatform.core.error_messages import format_name_suggestions, format_validation_error
from agentplatform.workflows import step_arguments
from tools_app.database.question_notes import SQL_TOOL_NAME
from tools_app.database.raw_sql.parameters import list_parameter_names
from tools_app.exceptions import Invalid
from tools_app.json_values import sanitize_text

MAX_STEPS = 30
NAME_PATTERN = r"[A-Za-z_][A-Za-z0-9_]{0,39}"
REFERENCE_PATTERN = re.compile(rf"\$({NAME_PATTERN})(?:\.(\w+))?")
CONDITION_PATTERN = re.compile(
    rf"({REFERENCE_PATTERN.pattern})\s*(?P<operator>[<>!]=|[<>=])\s*(?P<operand>.+)"
)
OPERATORS = {"=": operator.eq, "!=": operator.ne, "<": operator.lt, ">": operator.gt}
OPERATORS |= {"<=": operator.le, ">=": operator.ge}
TYPE_ADAPTERS: dict[str, TypeAdapter[Any]] = {
    "string": TypeAdapter(str, config={"coerce_numbers_to_str": True, "str_max_length": 2000}),
    "integer": TypeAdapter(int),
    "number": TypeAdapter(int | FiniteFloat),
    "boolean": TypeAdapter(bool),
}

Identifier = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]
ShortText = Annotated[str, Field(max_length=200), AfterValidator(sanitize_text)]
Resolver = Callable[[str, str | None], Any]  # Takes the name and field of `$name.field`.


class ParameterDefinition(BaseModel):
    name: Identifier
    label: ShortText = ""
    kind: Literal["string", "integer", "number", "boolean"] = "string"
    default: ShortText = Field("", description="If empty, the parameter is required.")

    def coerce_value(self, value: Any) -> Any:
        try:
            return TYPE_ADAPTERS[self.kind].validate_python(value)
        except ValidationError as error:
            raise Invalid(f"{self.name}: {error.errors()[0]['msg']}.") from None


class StepDefinition(BaseModel):
    name: Identifier
    tool: ShortText
    arguments: Annotated[str, Field(max_length=50_000), AfterValidator(sanitize_text)] = ""
    condition: ShortText = ""

    @classmethod
    def from_arguments(
        cls, name: str, tool: str, arguments: dict[str, Any], condition: str = ""
    ) -> Self:
        try:
            return cls(
                name=name,
                tool=tool,
                arguments=step_arguments.format_arguments(arguments),
                condition=condition,
            )
        except ValidationError as error:
            raise Invalid(format_validation_error(error)) from None

    def resolve_arguments(self, resolver: Resolver, values: Mapping[str, Any]) -> dict[str, Any]:
        """`values` has the workflow's parameters, by name."""
        arguments = step_arguments.map_strings(
            step_arguments.parse_arguments(self.arguments),
            lambda text: resolve_reference(text, resolver),
        )
        if self.tool == SQL_TOOL_NAME:
            names = list_parameter_names(str(arguments.get("sql")))
            bound = {name: values[name] for name in names if name in values}
            if bound and isinstance(explicit := arguments.get("parameters", {}), dict):
                arguments["parameters"] = bound | explicit
        return arguments

    def resolve_condition(self, resolver: Resolver) -> tuple[Any, str, Any]:
        if not (match := CONDITION_PATTERN.fullmatch(self.condition.strip())):
            raise Invalid(_("Write the condition like $customers.rows > 0."))
        operand = step_arguments.parse_value(match["operand"])
        operand = step_arguments.map_strings(
            operand, lambda text: resolve_reference(text, resolver)
        )
        return resolve_reference(match[1], resolver), match["operator"], operand

    def evaluate_condition(self, resolver: Resolver) -> bool:
        if not self.condition:
            return True
        left, symbol, right = self.resolve_condition(resolver)
        try:
            return OPERATORS[symbol](Decimal(str(left)), Decimal(str(right)))
        except InvalidOperation:
            if symbol not in ("=", "!="):
                raise Invalid(_("Only numbers can be compared with %s.") % symbol) from None
            return OPERATORS[symbol](left, right)


class WorkflowDefinition(BaseModel):
    parameters: list[ParameterDefinition] = Field([], max_length=30)
    steps: list[StepDefinition] = Field(min_length=1, max_length=MAX_STEPS)

    def resolve_values(self, provided: dict[str, Any]) -> dict[str, Any]:
        names = [parameter.name for parameter in self.parameters]
        for name in provided.keys() - names:
            raise Invalid(
                _("There is no parameter “%s”.") % name[:40]
                + " "
                + format_name_suggestions(name, names)
            )
        values = {}
        for parameter in self.parameters:
            value = provided.get(parameter.name)
            if value in (None, "") and not (value := parameter.default):
                raise Invalid(_("Parameter %s requires a value.") % parameter.name)
            values[parameter.name] = parameter.coerce_value(value)
        return step_arguments.map_strings(values, sanitize_text)


def resolve_reference(text: str, resolver: Resolver) -> Any:
    if match := REFERENCE_PATTERN.fullmatch(text):
        return resolver(*match.groups())
    return text[1:] if text.startswith("$$") else text


def escape_reference(text: str) -> str:
    return f"${text}" if REFERENCE_PATTERN.fullmatch(text) or text.startswith("$$") else text
