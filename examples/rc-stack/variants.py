"""A bug or a style is a subclass of `Stack`, `Qp` or `Memory`, so the stack itself knows of neither."""

import re
from collections.abc import Callable
from typing import TypeVar, cast

T = TypeVar("T")

# Each bug has the id of the rule that it breaks.
BUGS: dict[str, tuple[str, type]] = {}
STYLES: dict[str, type] = {}


def name_of(variant: type) -> str:
    return re.sub("(?<=.)([A-Z])", r"-\1", variant.__name__).lower()


def bug(rule: str) -> Callable[[type[T]], type[T]]:
    def register(variant: type[T]) -> type[T]:
        BUGS[name_of(variant)] = rule, variant
        return variant

    return register


def style(variant: type[T]) -> type[T]:
    STYLES[name_of(variant)] = variant
    return variant


def combine(base: type[T], variants: list[type]) -> type[T]:
    """`base`, with those of the variants that are its subclasses."""
    own = dict.fromkeys(variant for variant in variants if issubclass(variant, base))
    return cast(type[T], type(base.__name__, (*own, base), {}))
