"""The part of include/shardc.h that the module uses, as ctypes declarations."""

import ctypes
import importlib.resources
import os
import sys
from ctypes import POINTER, c_char_p, c_double, c_float, c_int, c_int64, c_void_p
from typing import Any

StrPath = str | os.PathLike[str]

BAD_USAGE = 2
F32, BF16, F16, I32, I64, F64 = range(6)


class Error(Exception):
    """Bad input, or a run that failed: what the command ends with status 1 for."""

    __module__ = "shardc"


class UsageError(Error, ValueError):
    """A bad option or call: what the command ends with status 2 for."""

    __module__ = "shardc"


def _fields(**types: Any) -> list[tuple[str, Any]]:
    return list(types.items())


class TensorInfo(ctypes.Structure):
    _fields_ = _fields(name=c_char_p, dtype=c_int, rank=c_int, sizes=POINTER(c_int64), elements=c_int64)


class Op(ctypes.Structure):
    _fields_ = _fields(type=c_char_p, layer=c_char_p, mesh_axis=c_char_p)


class ExportSizes(ctypes.Structure):
    _fields_ = _fields(parameters_before=c_int64, parameters_after=c_int64, bytes_before=c_int64, bytes_after=c_int64)


class TrainingInfo(ctypes.Structure):
    _fields_ = _fields(steps=c_int64, last_step=c_int64, samples=c_int64, tokens=c_int64)


class StepResult(ctypes.Structure):
    _fields_ = _fields(
        step=c_int64,
        loss=c_double,
        grad_norm=c_double,
        learning_rate=c_double,
        loss_scale=c_double,
        seconds=c_double,
        skipped=c_int,
        evaluation_due=c_int,
        save_due=c_int,
    )


class Throughput(ctypes.Structure):
    _fields_ = _fields(tokens_per_second=c_double, flops_per_second=c_double, mfu=c_double, memory_bytes=c_int64)


class Prompt(ctypes.Structure):
    _fields_ = _fields(ids=POINTER(c_int64), count=c_int64)


class Positions(ctypes.Structure):
    _fields_ = _fields(reused=c_int64, computed=c_int64, padding=c_int64)


class Comparison(ctypes.Structure):
    _fields_ = _fields(name=c_char_p, error=c_double, tolerance=c_double)


NoticeHandler = ctypes.CFUNCTYPE(None, ctypes.py_object, c_char_p)


def _has_wheels(site: str) -> bool:
    # Python puts the working directory on its path unasked, and no library may come from there.
    return os.path.isabs(site) and os.path.isdir(os.path.join(site, "nvidia")) and not os.path.samefile(site, ".")


def _announce_wheels() -> None:
    """Tells the library where on Python's path NVIDIA's wheels are, unless they are just beside this package."""
    sites = list(filter(_has_wheels, sys.path))
    if sites and sites != [os.path.dirname(os.path.dirname(__file__))]:
        given = os.environ.get("SHARDC_SITE_PACKAGES", "").split(":")
        os.environ["SHARDC_SITE_PACKAGES"] = ":".join(dict.fromkeys(filter(None, given + sites)))


_announce_wheels()
c = ctypes.CDLL(str(importlib.resources.files(__package__) / "libshardc.so"))


def encode(text: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"expected a str, not {type(text).__name__}")
    return _whole(text.encode())


def encode_path(path: StrPath) -> bytes:
    return _whole(os.fsencode(path))


def _whole(text: bytes) -> bytes:
    if (place := text.find(0)) >= 0:
        raise UsageError(f"a text has a NUL character, after {decode(text[:place][-40:])!r}")
    return text


def decode(text: bytes | None) -> str:
    return (text or b"").decode(errors="backslashreplace")


def _raise_error(error: int | None, *_: object) -> Any:
    if error:
        kind = UsageError if c.shardc_error_status(error) == BAD_USAGE else Error
        message = decode(c.shardc_error_message(error))
        c.shardc_error_free(error)
        raise kind(message.removeprefix("error: "))


def _declare(name: str, result: Any, *arguments: Any) -> None:
    function = getattr(c, f"shardc_{name}")
    function.restype, function.argtypes = result, arguments


def _declare_fallible(name: str, *arguments: Any) -> None:
    _declare(name, c_void_p, *arguments)
    getattr(c, f"shardc_{name}").errcheck = _raise_error


_handle, _new_handle, _new_text = c_void_p, POINTER(c_void_p), POINTER(c_char_p)

_declare("version", c_char_p)
_declare("error_status", c_int, _handle)
_declare("error_message", c_char_p, _handle)
for _kind in "error", "options", "tensors", "model", "session", "trainer", "generator":
    _declare(f"{_kind}_free", None, _handle)

_declare_fallible("options_create", _new_handle)
_declare_fallible("options_set", _handle, c_char_p, c_char_p)
_declare("options_on_notice", None, _handle, NoticeHandler, ctypes.py_object)

_declare_fallible("tensors_create", _new_handle)
_declare_fallible("tensors_add_safetensors", _handle, c_char_p)
_declare_fallible("tensors_add_memory", _handle, c_char_p, c_int, c_int, POINTER(c_int64), c_void_p)
_declare("tensors_count", c_int, _handle)
_declare("tensors_info", TensorInfo, _handle, c_int)
_declare_fallible("tensors_read", _handle, c_char_p, c_int, c_int64, c_void_p)

_declare_fallible("model_open", c_char_p, _handle, _new_handle)
_declare_fallible("model_from_text", c_char_p, c_char_p, _handle, _new_handle)
_declare_fallible("model_ops", _handle, c_char_p, POINTER(POINTER(Op)), POINTER(c_int))
_declare_fallible("model_json", _handle, c_char_p, _new_text)
_declare_fallible("model_emit", _handle, c_char_p, _new_text)
_declare_fallible("model_save", _handle, c_char_p, c_char_p)
_declare("model_reads", c_int, _handle, c_char_p)
_declare_fallible("model_plan", _handle, c_char_p, c_char_p, _new_text)
_declare_fallible("model_export", _handle, _handle, c_char_p, POINTER(ExportSizes))
_declare_fallible("model_verify", _handle, _handle, _handle, POINTER(POINTER(Comparison)), POINTER(c_int))

for _kind in "session", "trainer", "generator":
    _declare_fallible(f"{_kind}_create", _handle, _handle, _new_handle)
    _declare_fallible(f"{_kind}_save_trace", _handle, _new_text)

_declare_fallible("session_run", _handle, _handle, _new_handle)

_declare("trainer_info", TrainingInfo, _handle)
_declare_fallible("trainer_step", _handle, _handle, POINTER(StepResult))
_declare("trainer_throughput", Throughput, _handle)
_declare_fallible("trainer_weights", _handle, _new_handle)
_declare_fallible("trainer_evaluate", _handle, POINTER(c_double))
_declare_fallible("trainer_save", _handle)

_declare_fallible("generator_start", _handle, _handle, POINTER(Prompt), c_int)
_declare_fallible("generator_next", _handle, POINTER(c_int64), POINTER(c_int))
_declare("generator_positions", Positions, _handle)
_declare("generator_logits", POINTER(c_float), _handle, c_int, POINTER(c_int64))
