"""Gives a function that takes `**options` a typed keyword for each option that its settings declare."""

import dataclasses
import inspect
import os
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

F = TypeVar("F", bound=Callable[..., Any])
_PATH_METAVARS = ("FILE", "DIR", "RUN", "PATH", "FOLDER", "HOSTS")


def keywords_from(settings: type, defaults: bool = True, lists: bool = False) -> Callable[[F], F]:
    """Without `defaults`, each keyword is shown with None, as where it overrides a file.

    With `lists`, each also takes several values.
    """

    def declare(function: F) -> F:
        signature = inspect.signature(function)
        *own, rest = signature.parameters.values()
        options = [each for each in dataclasses.fields(settings) if each.name not in signature.parameters]
        keywords = [
            inspect.Parameter(
                each.name,
                inspect.Parameter.KEYWORD_ONLY,
                default=each.default if defaults else None,
                annotation=_accepted(each) | Iterable[_accepted(each)] if lists else _accepted(each),  # type: ignore[misc]
            )
            for each in options
        ]
        function.__signature__ = signature.replace(parameters=[*own, *keywords, rest])  # type: ignore[attr-defined]
        function.__annotations__ |= {each.name: each.annotation for each in keywords}
        described = (f"{each.name}: {each.metadata['help'].replace('%%', '%')}" for each in options)
        listed = textwrap.indent("\n".join(described), "    ")
        function.__doc__ = f"{inspect.cleandoc(function.__doc__ or '')}\n\nOptions:\n{listed}"
        return function

    return declare


def _accepted(option: dataclasses.Field[Any]) -> Any:
    """An option takes its own type, None for its default, and the text that its flag would take."""
    parsed = get_args(option.type) if get_origin(option.type) in (Union, UnionType) else (option.type,)
    kinds: list[Any] = []
    for kind in parsed:
        if get_origin(kind) is tuple:
            kinds += [Sequence[get_args(kind)[0]], get_args(kind)[0]]  # type: ignore[misc]
        else:
            kinds.append(Mapping[str, Any] if dataclasses.is_dataclass(kind) else kind)
    kinds += [] if bool in parsed else [str]
    kinds += [os.PathLike[str]] if option.metadata["metavar"] in _PATH_METAVARS else []
    return Union[(*(kind for kind in kinds if kind is not NoneType), None)]
