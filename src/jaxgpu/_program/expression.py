"""C++ expressions are frozen values, which planners build, compare and fill in.

An int or a str in an expression is written into the source, where the compiler folds it. A Binding
or a Scalar becomes a kernel parameter, so it can change without a new compilation.
"""

import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from jaxgpu._program.model import Binding, Scalar


class Syntax(enum.Enum):
    """Each member holds the text that opens, separates and closes an expression's arguments."""

    AGGREGATE = "{", ", ", "}"
    CALL = "(", ", ", ")"
    LAMBDA = " {\n        ", ";\n        ", ";\n      }"


@dataclass(frozen=True)
class Placeholder:
    """A placeholder stands for an array until the planner knows how a kernel reaches it."""


@dataclass(frozen=True)
class Expression:
    """An expression is a name followed by arguments, such as `Head{input, 100}`."""

    name: str
    arguments: tuple["Argument", ...]
    syntax: Syntax = Syntax.AGGREGATE

    def placeholders(self) -> Iterator[Placeholder]:
        """Yields the placeholders at any depth, from left to right."""
        for argument in self.arguments:
            if isinstance(argument, Expression):
                yield from argument.placeholders()
            elif isinstance(argument, Placeholder):
                yield argument

    def filled(self, content: Callable[[Placeholder], "Argument"]) -> "Expression":
        """Returns this expression with `content(placeholder)` in place of each placeholder."""

        def fill(argument: Argument) -> Argument:
            if isinstance(argument, Expression):
                return argument.filled(content)
            return content(argument) if isinstance(argument, Placeholder) else argument

        return replace(self, arguments=tuple(map(fill, self.arguments)))


class Definition(NamedTuple):
    """A definition is generated C++ that precedes a kernel, with the headers that it needs."""

    headers: tuple[str, ...]
    text: str


@dataclass(frozen=True)
class Defined(Expression):
    """This expression is of a type that no header has, and so it brings the type's definition."""

    definition: Definition = field(kw_only=True)


Argument: TypeAlias = Expression | Placeholder | Binding | Scalar | int | str


def aggregate(name: str, *fields: Argument) -> Expression:
    """Returns the aggregate `name{fields...}`."""
    return Expression(name, fields)


def call(function: str, *arguments: Argument) -> Expression:
    """Returns the call `function(arguments...)`."""
    return Expression(function, arguments, Syntax.CALL)


def lambda_(parameter: str, *statements: Expression) -> Expression:
    """Returns the lambda `[&](parameter) { statements; ... }`."""
    return Expression(f"[&]({parameter})", statements, Syntax.LAMBDA)
