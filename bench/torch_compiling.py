"""How PyTorch's forms `compiled` and `tuned` use torch.compile."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch
from job import Job
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_model import Transformer, show_onednn_to_compiler


def compiled(job: Job, function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """For a CPU. Inference gets frozen weights, and products that are chosen by timing."""
    if job.form != "compiled":
        return function
    from torch._inductor import config

    config.freezing = job.kind != "step"  # Tracing reads this too, so it is no mere option.
    show_onednn_to_compiler()
    options = {"cpp_wrapper": True, "max_autotune": job.kind != "step"}
    result: Callable[..., torch.Tensor] = torch.compile(function, fullgraph=True, dynamic=False, options=options)
    return result


def with_compiled_parts(model: Transformer) -> Transformer:
    """For a GPU. All blocks share one compiled graph, which takes far less time to compile than the whole model.

    Coordinate descent also turns the products of one row into reductions, and fuses them.
    """
    if model.job.form != "tuned":
        return model
    model, options = copy.copy(model), {"coordinate_descent_tuning": model.job.kind == "decode"}
    for name in ("embedded", "block", "loss_of_hidden", "token_of_hidden"):
        setattr(model, name, torch.compile(getattr(model, name), fullgraph=True, dynamic=False, options=options))
    return model


def prefer_cudnn() -> AbstractContextManager[object]:
    backends = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    scope: AbstractContextManager[object] = sdpa_kernel(backends, set_priority=True)
    return scope
