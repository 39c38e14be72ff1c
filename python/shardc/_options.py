"""Writes keywords as the command line's options."""

import json
import numbers
import os
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ._handles import Handle
from ._library import UsageError, c, encode, encode_path

Option = bool | float | str | os.PathLike[str] | Sequence[float | str] | Mapping[str, object] | None


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _word(name: str, value: object) -> bytes:
    if isinstance(value, str | os.PathLike):
        return encode_path(value)
    if isinstance(value, list | tuple | range):
        return b",".join(_word(name, item) for item in value)
    if isinstance(value, numbers.Real):
        return encode(str(value))
    raise TypeError(f"the option {name} cannot be a {type(value).__name__}")


def _words(name: str, value: object) -> Iterator[bytes | None]:
    if value is None or value is False:
        return
    if name == "D":
        if not isinstance(value, Mapping):
            raise TypeError("the option D takes a mapping, such as {'width': 128}")
        for const, given in value.items():
            yield encode(f"{const}={given if isinstance(given, str) else json.dumps(given, default=_listed)}")
    elif name.replace("-", "_") in ("data", "eval_data") and isinstance(value, list | tuple):
        yield from (_word(name, path) for path in value)
    elif name in ("launcher", "address"):
        raise UsageError(f"the option {name} is the command's; in Python, ranks are threads of this process")
    else:
        yield None if value is True else _word(name, value)


def _listed(value: object) -> object:
    if _plain(value) is value:
        raise TypeError(f"a value of the option D cannot be a {type(value).__name__}")
    return _plain(value)


def create_options(keywords: Mapping[str, Option]) -> Handle:
    options = Handle(c.shardc_options_free)
    c.shardc_options_create(options.pointer)
    for name, value in keywords.items():
        for word in _words(name, _plain(value)):
            c.shardc_options_set(options, encode(name.removesuffix("_").replace("_", "-")), word)
    return options
