"""PyTorch as a peer: torch_peer.py JOB."""

import itertools
import os
from contextlib import AbstractContextManager, ExitStack

import torch
from job import RATE, WEIGHT_DECAY, Answers, Job, given_job, serve, timed
from peer_weights import load_batches, load_layers
from torch_compiling import compiled, prefer_cudnn, with_compiled_parts
from torch_model import Bert, Transformer
from torch_texts import texts


def adamw(parameters: list[torch.Tensor], rate: float, decay: float) -> torch.optim.Optimizer:
    """Decays only matrices, as shardc does. A fused update cannot mix plain tensors with DTensors."""
    sorts: dict[tuple[bool, type], list[torch.Tensor]] = {}
    for weight in parameters:
        sorts.setdefault((weight.dim() >= 2, type(weight)), []).append(weight)
    groups = [{"params": weights, "weight_decay": decay * decays} for (decays, _), weights in sorts.items()]
    return torch.optim.AdamW(groups, lr=rate, fused=True)


def losses(model: Transformer) -> Answers:
    job = model.job
    model = with_compiled_parts(model)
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
            scopes.enter_context(prefer_cudnn())
        serve(texts(model) if job.generates else losses(model))
    if job.ranks > 1:
        os._exit(0)  # A thread of gloo that still holds a tensor can abort the interpreter's shutdown.


if __name__ == "__main__":
    main()
