"""A model on its devices: to run, to train, or to generate with."""

import array
import ctypes
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, SupportsIndex, TypedDict

import numpy as np
from numpy.typing import NDArray

from . import _library
from ._handles import Closable, Family, Handle
from ._library import UsageError, c, decode
from ._options import Option, create_options
from ._tensors import Tensors, from_library, has_torch, to_library

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Running(Closable):
    _save_trace: ClassVar[Callable[..., None]]

    def save_trace(self) -> str:
        """Writes what has run so far to the file of the option `trace`, and gives the time by kernel."""
        table = ctypes.c_char_p()
        with self._using() as pointer:
            type(self)._save_trace(pointer, table)
            return decode(table.value)


class Session(_Running):
    """Made by `Model.session`. The first run compiles the kernels and loads the weights."""

    _save_trace = c.shardc_session_save_trace

    def run(self, inputs: Tensors | None = None) -> dict[str, Any]:
        """The outputs by name, in f32 or i64: PyTorch tensors if an input is one, and otherwise NumPy arrays."""
        outputs = Handle(c.shardc_tensors_free)
        with self._using() as session:
            c.shardc_session_run(session, to_library(inputs), outputs.pointer)
        return from_library(outputs, has_torch(inputs))


@dataclass(frozen=True)
class Step:
    step: int
    """From 1."""
    loss: float
    grad_norm: float
    """Before clipping; not finite if the step is skipped."""
    learning_rate: float
    loss_scale: float
    seconds: float
    skipped: bool
    """f16 overflowed, and no weight changed."""
    evaluation_due: bool
    """By the option `eval_every`, or as the last step."""
    save_due: bool
    """By the option `save_every`, or as the last step."""
    tokens_per_second: float = math.nan
    """Of all ranks; NaN without the input `input_ids`."""
    flops_per_second: float = math.nan
    """Of the model's matmuls and attention, forward and backward; NaN if a program does not record them."""
    mfu: float = math.nan
    """Those as a share of the devices' peak; NaN if that is not known."""
    memory_bytes: int = 0
    """The most that a rank holds."""


class Trainer(_Running):
    """Made by `Model.trainer`. It minimises the output `loss`, and evaluates and saves only when it is told to."""

    _save_trace = c.shardc_trainer_save_trace

    def __init__(self, handle: Handle, family: Family, as_torch: bool) -> None:
        super().__init__(handle, family)
        self._as_torch = as_torch

    @property
    def steps(self) -> int:
        """Taken so far, also before a resume."""
        with self._using() as trainer:
            return int(c.shardc_trainer_info(trainer).steps)

    def step(self, batch: Tensors | None = None) -> Step:
        """One update: on a tensor for each input, or on the next batch of the option `data`."""
        result = _library.StepResult()
        with self._using() as trainer:
            c.shardc_trainer_step(trainer, to_library(batch), result)
            throughput = c.shardc_trainer_throughput(trainer)
        self._as_torch |= has_torch(batch)
        values = {name: getattr(part, name) for part in (result, throughput) for name, _ in part._fields_}
        return Step(**{name: kind(values[name]) for name, kind in Step.__annotations__.items()})

    def evaluate(self) -> float:
        """The mean loss on the option `eval_data`, with dropout off."""
        loss = ctypes.c_double()
        with self._using() as trainer:
            c.shardc_trainer_evaluate(trainer, loss)
        return loss.value

    def save(self) -> None:
        """Writes a checkpoint to the folder of the option `save`."""
        with self._using() as trainer:
            c.shardc_trainer_save(trainer)

    def weights(self) -> dict[str, Any]:
        """A copy of the parameters, whole and in f32: PyTorch tensors if it has been given any, else NumPy arrays."""
        weights = Handle(c.shardc_tensors_free)
        with self._using() as trainer:
            c.shardc_trainer_weights(trainer, weights.pointer)
        return from_library(weights, self._as_torch)


class _Sampling(TypedDict, total=False):
    max_new_tokens: int | None
    sample: bool | None
    repetition_penalty: float | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    eos: int | Sequence[int] | None
    seed: int | None
    no_reuse: bool | None


class Positions(NamedTuple):
    """What a request has cost so far, over all its sequences."""

    reused: int  # of the prompts, which the cache already held
    computed: int
    padding: int  # computed besides, to fill a batch or a chunk


class Generator(_Running):
    """Made by `Model.generator`. It keeps its weights loaded, and serves one request at a time.

    A prompt that begins as an earlier sequence did is computed only from where they part.
    """

    _save_trace = c.shardc_generator_save_trace

    def __init__(self, handle: Handle, family: Family, keywords: Mapping[str, Option]) -> None:
        super().__init__(handle, family)
        self._defaults = {name: keywords[name] for name in keywords.keys() & _Sampling.__optional_keys__}
        self._request: object = None

    def generate(self, prompt: Iterable[SupportsIndex], **options: "Unpack[_Sampling]") -> Iterator[int]:
        """The ids that follow the prompt, as a lazy iterator. Options default to the model's."""
        return (new for (new,) in self.generate_batch([prompt], **options) if new is not None)

    def generate_batch(
        self, prompts: Iterable[Iterable[SupportsIndex]], **options: "Unpack[_Sampling]"
    ) -> Iterator[list[int | None]]:
        """For each step, the next id of each prompt, or None for a sequence that has ended."""
        if unknown := options.keys() - _Sampling.__optional_keys__:
            raise UsageError(f"a request has no option {min(unknown)}; it takes {', '.join(_Sampling.__annotations__)}")
        keywords: dict[str, Any] = {**self._defaults, **options}
        # Unlike ctypes, an array refuses a number that does not fit.
        sequences = [array.array("q", map(operator.index, prompt)) for prompt in prompts]
        views = [_library.Prompt((ctypes.c_int64 * len(ids)).from_buffer(ids), len(ids)) for ids in sequences]
        with self._using() as generator:
            settings = create_options(keywords)
            self._request = None
            c.shardc_generator_start(generator, settings, (_library.Prompt * len(views))(*views), len(views))
            request = self._request = object()
        return self._extend(request, len(views))

    def _extend(self, request: object, count: int) -> Iterator[list[int | None]]:
        ids, extended = (ctypes.c_int64 * count)(), ctypes.c_int()
        while True:
            # `_using` would take nearly as long as the library does for a token.
            with self._family.lock():
                handle = self._open_handle()
                try:
                    if self._request is not request:
                        raise UsageError("this request has been replaced by a later one; use a generator for each")
                    self._request = None  # an error ends it
                    c.shardc_generator_next(handle.pointer, ids, extended)
                    self._request = request
                finally:
                    del handle  # or this frame would keep it from being freed by `close`
                    self._family.log_notices()
            if not extended.value:
                return
            yield [new if new >= 0 else None for new in ids[:]]

    def positions(self) -> Positions:
        """How many positions the last request has found in the cache, and how many it has computed."""
        with self._using() as generator:
            counts = c.shardc_generator_positions(generator)
        return Positions(counts.reused, counts.computed, counts.padding)

    def logits(self, prompt: int = 0) -> NDArray[np.float32]:
        """A copy of the logits that the last id of that prompt was chosen from."""
        count = ctypes.c_int64()
        with self._using() as generator:
            known = self._request and ctypes.c_int(prompt).value == prompt
            if not known or not (logits := c.shardc_generator_logits(generator, prompt, count)):
                raise UsageError(f"no id has been chosen for prompt {prompt}")
            return np.array(np.ctypeslib.as_array(logits, (count.value,)))
