"""The restricted template language for staff-written templates.

It is Django's template language, limited to `if`, `for`, `comment` and formatting filters. It has
no `load`, `include` or `safe`. A missing value raises an error instead of rendering as an empty
string in a customer's email.
"""

import re
from decimal import Decimal
from functools import lru_cache
from typing import Any

from django.template import Context, Engine, Library, Template, defaultfilters, defaulttags
from django.template.base import (
    DebugLexer,
    FilterExpression,
    Node,
    NodeList,
    Parser,
    Token,
    TokenType,
    Variable,
    VariableDoesNotExist,
    tag_re,
)
from django.template.exceptions import TemplateSyntaxError
from django.utils.translation import gettext_lazy as _

from agentplatform.core.translation import interpolate_lazy

MAX_SOURCE_LENGTH = 500_000
MAX_NESTING = 20
MAX_LOOP_STEPS = 50_000
MAX_OUTPUT_LENGTH = 20_000_000
MAX_DECIMAL_PLACES = 20

DOLLAR_PLACEHOLDER = re.compile(r"\$\{([^{}\n]+)\}")
ALLOWED_FILTERS = [
    *("default", "default_if_none", "yesno", "pluralize", "length", "first", "last", "join"),
    *("upper", "lower", "title", "capfirst", "truncatechars", "linebreaksbr", "urlencode"),
    *("date", "time"),
]
# The exceptions that Django's filters raise for a value or an argument of the wrong type.
FILTER_ERRORS = (
    ValueError,
    TypeError,
    ArithmeticError,
    LookupError,
    AttributeError,
    VariableDoesNotExist,
)


class TemplateError(Exception):
    """A template error whose message is shown to the template's author or sender.

    Rendering always runs in English, so pass a lazily translated message when raising during it.
    """


class MissingValueError(TemplateError):
    def __init__(self, variable: str) -> None:
        super().__init__(interpolate_lazy(_("There is no value for “%s”."), variable))
        self.variable = variable


def format_line_error(line_number: int | None, error: object) -> str:
    return _("Line %(line)s: %(problem)s") % {"line": line_number, "problem": error}


class StrictContext(Context):
    """The context of one render, which also tracks resource usage and missing variables."""

    def __init__(self, data: dict[str, Any], *, autoescape: bool) -> None:
        super().__init__(data, autoescape=autoescape, use_l10n=False)
        # Recorded instead of raised, because the `if` tag swallows exceptions.
        self.missing: list[str] = []
        self.step_count = self.output_length = 0

    def record_usage(self, step_count: int, length: int) -> None:
        self.step_count += step_count
        self.output_length += length
        if self.step_count > MAX_LOOP_STEPS or self.output_length > MAX_OUTPUT_LENGTH:
            raise TemplateError(
                _("The template exceeds the loop or output limit. Use fewer rows or loops.")
            )


class StrictExpression(FilterExpression):
    def __init__(self, token: str, parser: Parser, *, is_printed: bool) -> None:
        super().__init__(token, parser)
        self.is_printed = is_printed
        self.has_default = any(f.__name__.startswith("default") for f, _arguments in self.filters)

    def resolve(self, context: Any, ignore_failures: bool = False) -> Any:
        try:
            self.require_value(context)
            value = super().resolve(context, ignore_failures)
        except MissingValueError as error:
            context.missing.append(error.variable)
            return ""
        context.record_usage(0, len(value) if isinstance(value, str) else 0)
        return value

    def require_value(self, context: StrictContext) -> None:
        if isinstance(self.var, Variable) and not self.has_default:
            try:
                is_missing = self.var.resolve(context) in (None, "") and self.is_printed
            except VariableDoesNotExist:
                is_missing = True
            if is_missing:
                raise MissingValueError(str(self.var))


class LoopCounterNode(Node):
    def __init__(self, body: Any) -> None:
        self.length = sum(len(node.token.contents) for node in body.get_nodes_by_type(Node))

    def render(self, context: Any) -> str:
        context.record_usage(1, self.length)
        return ""


class StrictParser(Parser):
    """A parser that records the variables that a template references."""

    def __init__(self, tokens: list[Token]) -> None:
        super().__init__(tokens, builtins=[register])
        self.variables: dict[str, bool] = {}  # Maps each name to whether a value is required.
        self.loop_variables = {"True", "False", "None"}
        self.current_token: Token | None = None

    def next_token(self) -> Token:
        self.current_token = super().next_token()
        if len(self.command_stack) > MAX_NESTING:
            raise TemplateSyntaxError(_("Tags are nested too deeply."))
        return self.current_token

    def compile_filter(self, token: str) -> FilterExpression:
        is_printed = (
            self.current_token is not None and self.current_token.token_type == TokenType.VAR
        )
        expression = StrictExpression(token, self, is_printed=is_printed)
        references = [(expression.var, not expression.has_default)]
        references += [
            (reference, True)
            for _filter, arguments in expression.filters
            for _lookup, reference in arguments
        ]
        for reference, is_required in references:
            if isinstance(reference, Variable) and reference.lookups:
                name = reference.lookups[0]
                if name not in self.loop_variables:
                    self.variables[name] = is_required or self.variables.get(name, False)
        return expression


register = Library()
register.filters = {name: defaultfilters.register.filters[name] for name in ALLOWED_FILTERS}
register.tags = {name: defaulttags.register.tags[name] for name in ("if", "comment")}


@register.tag("for")
def compile_for_tag(parser: StrictParser, token: Token) -> Node:
    outer_variables = parser.loop_variables
    names = token.contents.partition(" in ")[0].replace(",", " ").split()[1:]
    parser.loop_variables = outer_variables | {"forloop", *names}
    loop: Any = defaulttags.do_for(parser, token)
    parser.loop_variables = outer_variables
    counter_node = LoopCounterNode(loop.nodelist_loop)
    counter_node.token = token
    loop.nodelist_loop.insert(0, counter_node)
    return loop


@register.filter(is_safe=True)
def floatformat(value: Any, decimal_places: Any = -1) -> str:
    if abs(int(str(decimal_places).rstrip("gu") or -1)) > MAX_DECIMAL_PLACES:
        raise TemplateError(
            interpolate_lazy(_("floatformat allows at most %d decimal places."), MAX_DECIMAL_PLACES)
        )
    return defaultfilters.floatformat(value, decimal_places)


@register.filter
def total(rows: Any, column: str) -> Decimal:
    """Sum a column: `rows|total:"amount"`. A null cell raises, because the sum would be too low."""
    cells = [row.get(column) if isinstance(row, dict) else None for row in rows]
    if None in cells:
        raise MissingValueError(str(column))
    return sum(map(Decimal, map(str, cells)), Decimal())


class RestrictedEngine(Engine):
    def get_template_builtins(self, builtins: list[str]) -> list[Library]:
        return [register]


class TemplatePart(Template):
    """One compiled part of an email: its subject, HTML body or text body."""

    variables: dict[str, bool]

    def compile_nodelist(self) -> NodeList:
        self.reject_unclosed_tags()
        parser = StrictParser(
            DebugLexer(DOLLAR_PLACEHOLDER.sub(r"{{ \1 }}", self.source)).tokenize()
        )
        try:
            nodes = parser.parse()
        except TemplateSyntaxError as error:
            token = getattr(error, "token", parser.current_token)
            message = str(error).partition(" Did you forget")[0]
            raise TemplateError(
                format_line_error(token.lineno if token else None, message)
            ) from None
        self.variables = parser.variables
        return nodes

    def reject_unclosed_tags(self) -> None:
        """Raise `TemplateError` for a typo like `{{ name }`, which Django outputs literally."""
        for line_number, text in enumerate(self.source.splitlines(), 1):
            if re.search(r"\{\{|\{%|\$\{", tag_re.sub("", DOLLAR_PLACEHOLDER.sub("", text))):
                # xgettext: no-python-format
                message = _("A {{, {% or ${ is not closed on its line.")
                raise TemplateError(format_line_error(line_number, message))

    def render(self, context: Any) -> Any:
        try:
            text = super().render(context)
        except FILTER_ERRORS as error:
            raise TemplateError(
                _("A value has the wrong type for the filter or tag that uses it.")
            ) from error
        if context.missing:
            raise MissingValueError(context.missing[0])
        return text


ENGINE = RestrictedEngine(loaders=[])


@lru_cache(maxsize=256)
def compile_part(source: str, name: str = "part") -> TemplatePart:
    if len(source) > MAX_SOURCE_LENGTH:
        raise TemplateError(_("A template can hold at most %d characters.") % MAX_SOURCE_LENGTH)
    return TemplatePart(source, name=name, engine=ENGINE)
