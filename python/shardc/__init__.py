"""Compiles a model written for one device into a program for any number of ranks, and runs it.

    model = shardc.load("mlp.sg", tp=2)
    assert model.ops().collectives.types == ["c_identity", "c_allreduce_sum"]
    y = model.session().run({"x": x})["y"]

Errors are raised as `shardc.Error`, and notes go to the logger "shardc".
"""

from . import _library
from ._library import Error, UsageError
from ._model import Comparison, ExportSizes, Model, Verification, compile, load
from ._ops import Op, Ops
from ._running import Generator, Positions, Session, Step, Trainer

__version__: str = _library.decode(_library.c.shardc_version())
__all__ = [
    "Comparison",
    "Error",
    "ExportSizes",
    "Generator",
    "Model",
    "Op",
    "Ops",
    "Positions",
    "Session",
    "Step",
    "Trainer",
    "UsageError",
    "Verification",
    "compile",
    "load",
]
