"""PyTorch as a peer: torch_peer.py JOB."""

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack

import torch
from job import RATE, WEIGHT_DECAY, Answers, Job, given_job, serve, timed, timed_texts
from peer_weights import load_batches, load_layers
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_model import Bert, Transformer, attention, show_onednn_to_compiler


def compiled(job: Job, function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Inference on a CPU gets frozen weights, and products that are chosen by timing; a GPU replays tokens."""
    if job.form != "compiled":
        return function
    if job.device == "cuda":
        options = {"triton.cudagraphs": job.kind == "decode", "coordinate_descent_tuning": job.kind == "decode"}
    else:
        options = {"cpp_wrapper": True, "max_autotune": job.kind != "step"}
        from torch._inductor import config

        config.freezing = job.kind != "step"  # Tracing reads this too, so it is no mere option.
        show_onednn_to_compiler()
    result: Callable[..., torch.Tensor] = torch.compile(function, fullgraph=True, dynamic=False, options=options)
    return result


def tune(model: Transformer, scopes: ExitStack) -> None:
    """All blocks share one compiled graph, which takes far less time to compile than the whole model."""
    for name in ("embedded", "block", "loss_of_hidden"):
        setattr(model, name, torch.compile(getattr(model, name), fullgraph=True, dynamic=False))
    backends = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    scopes.enter_context(sdpa_kernel(backends, set_priority=True))


def adamw(parameters: list[torch.Tensor], rate: float, decay: float) -> torch.optim.Optimizer:
    """Decays only matrices, as shardc does. A fused update cannot mix plain tensors with DTensors."""
    sorts: dict[tuple[bool, type], list[torch.Tensor]] = {}
    for weight in parameters:
        sorts.setdefault((weight.dim() >= 2, type(weight)), []).append(weight)
    groups = [{"params": weights, "weight_decay": decay * decays} for (decays, _), weights in sorts.items()]
    return torch.optim.AdamW(groups, lr=rate, fused=True)


def losses(model: Transformer) -> Answers:
    job = model.job
    batches = [[torch.tensor(rows, device=job.device) for rows in batch] for batch in load_batches(job)]
    loss_of = compiled(job, model.loss)
    if job.kind == "forward":
        return timed(lambda: float(loss_of(*batches[0])))
    optimizer, coming = adamw(model.parameters, RATE, WEIGHT_DECAY), itertools.cycle(batches)
    scaler = torch.amp.GradScaler(job.device, enabled=job.dtype == "f16")

    def step() -> float:
        loss = loss_of(*next(coming))
        scaler.scale(loss).backward()
        if job.clip:
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters, job.clip, foreach=True)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        return float(loss.detach())

    return timed(step)


def texts(model: Transformer) -> Answers:
    """The cache is allocated once. A compiled step reads all of it under a mask, so that its sizes are fixed."""
    job = model.job
    places, prompt = torch.arange(job.length, device=job.device), torch.tensor(job.prompt, device=job.device)
    cache: list[tuple[torch.Tensor, torch.Tensor]] = []

    def eager_token(ids: torch.Tensor, start: int) -> torch.Tensor:
        end = start + len(ids)

        def mix(block: int, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
            if block == len(cache):
                sizes = (*k.shape[:2], job.length, k.shape[3])
                cache.append((k.new_zeros(sizes), v.new_zeros(sizes)))
            keys, values = cache[block]
            keys[:, :, start:end], values[:, :, start:end] = k, v
            return attention(q, keys[:, :, :end], values[:, :, :end])

        return model.next_token(ids, places[start:end], mix)

    def masked_token(token: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        mask = (places <= position)[None]

        def mix(block: int, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
            keys, values = cache[block]
            keys[:, :, position], values[:, :, position] = k, v
            return attention(q, keys, values, mask)

        return model.next_token(token, position, mix)

    compiled_token, positions = compiled(job, masked_token), [place.clone() for place in places[:, None]]

    def generate() -> Iterator[int]:
        token = eager_token(prompt, 0)
        if job.form == "compiled" and job.device == "cuda":
            for kept in itertools.chain(*cache):
                torch._dynamo.mark_static_address(kept)
        yield int(token)
        for place in range(len(prompt), len(prompt) + job.new_tokens - 1):
            token = (
                compiled_token(token, positions[place]).clone() if job.form == "compiled" else eager_token(token, place)
            )
            yield int(token)

    return timed_texts(generate)


def gradient_mode(job: Job) -> AbstractContextManager[object]:
    """Inference mode is the fastest, but neither the compiler nor DTensor supports all of it."""
    is_plain = job.kind != "step" and job.form in ("eager", "by-hand")
    mode: AbstractContextManager[object]
    mode = torch.inference_mode() if is_plain else torch.set_grad_enabled(job.kind == "step")
    return mode


def main() -> None:
    job = given_job()
    torch.set_num_threads(job.threads)
    model = (Bert if job.shape.family == "bert" else Transformer)(job)
    with gradient_mode(job), ExitStack() as scopes:
        if job.ranks > 1:
            from torch_parallel import add_split_layers  # Its imports would slow the start of the other forms.

            add_split_layers(model, scopes)
        else:
            model.add_layers(load_layers(job))
        if job.form == "tuned":
            tune(model, scopes)
        serve(texts(model) if job.kind == "decode" else losses(model))
    if job.ranks > 1:
        os._exit(0)  # A thread of gloo that still holds a tensor can abort the interpreter's shutdown.


if __name__ == "__main__":
    main()
