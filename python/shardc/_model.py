"""A model, sharded for a mesh."""

import ctypes
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from . import _library
from ._handles import Closable, Family, Handle
from ._library import StrPath, UsageError, c, decode, encode, encode_path
from ._ops import Op, Ops
from ._options import Option, create_options
from ._running import Generator, Session, Trainer
from ._tensors import Tensors, has_torch, to_library

Stage = Literal["shard", "grad", "final"]


@dataclass(frozen=True)
class Comparison:
    """An output or a gradient, sharded against unsharded. It is true if it has passed."""

    name: str
    error: float
    tolerance: float

    def __bool__(self) -> bool:
        return self.error <= self.tolerance


class Verification(list[Comparison]):
    """It is true only if all have passed, so that `assert model.verify()` means what it says."""

    def __bool__(self) -> bool:
        return all(self)


@dataclass(frozen=True)
class ExportSizes:
    parameters_before: int
    parameters_after: int
    bytes_before: int
    bytes_after: int


class Model(Closable):
    """Made by `load` and `compile`.

    `weights` are a mapping from names to tensors, or the path of a safetensors file, index or folder. Without
    them, they are those of the model's folder, or else drawn from the option `seed`.
    """

    def __init__(self, create: Callable[..., None], words: list[bytes], keywords: dict[str, Option]) -> None:
        family, options = Family(), create_options(keywords)
        family.listen(options)
        handle = Handle(c.shardc_model_free, family)
        with family.turn():
            create(*words, options, handle.pointer)
        super().__init__(handle, family)
        self._keywords = {name.replace("-", "_"): value for name, value in keywords.items()}

    def _text(self, function: Callable[..., None], *arguments: bytes | None) -> str:
        text = ctypes.c_char_p()
        with self._using() as model:
            function(model, *arguments, text)
            return decode(text.value)

    def ops(self, stage: Stage = "shard") -> Ops:
        """The ops straight after sharding, those with the backward pass, or the steps as they are executed."""
        ops, count = ctypes.POINTER(_library.Op)(), ctypes.c_int()
        with self._using() as model:
            c.shardc_model_ops(model, encode(stage), ops, count)
            return Ops(Op(decode(op.type), decode(op.layer), decode(op.mesh_axis) or None) for op in ops[: count.value])

    def describe(self, stage: Stage = "shard") -> dict[str, Any]:
        """The "ops", "params" and "layers" of the option `rank`, as `shardc ops --json` prints them."""
        return dict(json.loads(self._text(c.shardc_model_json, encode(stage))))

    def emit(self, kind: Literal["ir", "c", "cuda", "dot", "source"]) -> str:
        """The text of `shardc compile --emit` or, for "source", of `shardc import`."""
        return self._text(c.shardc_model_emit, encode(kind))

    def plan(self, format: Literal["text", "json", "html"] = "text") -> str:
        """The layers' styles, and each rank's memory, traffic and predicted time, as `shardc plan` gives them."""
        return self._text(c.shardc_model_plan, encode(format), None)

    def save(self, path: StrPath) -> None:
        """Writes a compiled program, which `load` reads."""
        with self._using() as model:
            if c.shardc_model_reads(model, encode_path(path)):
                raise UsageError(f"saving would overwrite {path}, which the model is read from")
            c.shardc_model_save(model, None, encode_path(path))

    def verify(self, inputs: Tensors | None = None, *, weights: Tensors | None = None) -> Verification:
        """Compares outputs and gradients with the unsharded model's. Without inputs, it draws random ones."""
        found, count = ctypes.POINTER(_library.Comparison)(), ctypes.c_int()
        with self._using() as model:
            c.shardc_model_verify(model, to_library(weights), to_library(inputs), found, count)
            return Verification(Comparison(decode(one.name), one.error, one.tolerance) for one in found[: count.value])

    def export(self, folder: StrPath, *, weights: Tensors | None = None) -> ExportSizes:
        """Writes model.safetensors and model.sg, as `shardc export` does."""
        sizes = _library.ExportSizes()
        with self._using() as model:
            c.shardc_model_export(model, to_library(weights), encode_path(folder), sizes)
        return ExportSizes(sizes.parameters_before, sizes.parameters_after, sizes.bytes_before, sizes.bytes_after)

    def _create(self, create: Callable[..., None], free: Callable[..., None], weights: Tensors | None) -> Handle:
        # Before the check that it is open, since another thread may close it at any time.
        handle = Handle(free, self._handle, stored := to_library(weights))
        with self._using() as model:
            create(model, stored, handle.pointer)
        return handle

    def session(self, weights: Tensors | None = None) -> Session:
        return Session(self._create(c.shardc_session_create, c.shardc_session_free, weights), self._family)

    def trainer(self, weights: Tensors | None = None) -> Trainer:
        """It trains as the model's options say, such as `batch`, `lr` and `resume`."""
        handle = self._create(c.shardc_trainer_create, c.shardc_trainer_free, weights)
        return Trainer(handle, self._family, has_torch(weights))

    def generator(self, weights: Tensors | None = None) -> Generator:
        handle = self._create(c.shardc_generator_create, c.shardc_generator_free, weights)
        return Generator(handle, self._family, self._keywords)


def load(path: StrPath, /, **options: Option) -> Model:
    """Opens a source, a compiled program, a Hugging Face folder or the name of one in the cache, or an export.

    Options are the command line's: `tp=2`, `sequence_parallel=True`, `fetch=["loss"]`, `D={"width": 128}`.
    """
    return Model(c.shardc_model_open, [encode_path(path)], options)


def compile(source: str, /, *, name: str = "<source>", **options: Option) -> Model:
    """As `load`, from the text of a source. `name` stands for its file in messages."""
    return Model(c.shardc_model_from_text, [encode(name), encode(source)], options)
