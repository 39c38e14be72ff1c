"""Generation in PyTorch, with a cache that is allocated once."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from job import Answers, timed_texts
from torch_compiling import compiled, with_compiled_parts
from torch_model import Transformer, attention

Cache = list[torch.Tensor]  # a block's keys and values


def sample_top_p(top_p: float, logits: torch.Tensor) -> torch.Tensor:
    """A race of exponential times, which unlike `multinomial` never waits for the device."""
    shares, ids = logits.float().softmax(-1).sort(-1, descending=True)
    kept = torch.where(shares.cumsum(-1) - shares < top_p, shares, 0)
    return ids.gather(-1, (kept / torch.empty_like(kept).exponential_()).argmax(-1, keepdim=True))[:, 0]


def mix_from(cache: Cache, start: int, length: int, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """The first call sizes the cache, since a rank has only its own heads."""
    if not cache:
        cache += [k.new_zeros((*k.shape[:2], length, k.shape[3])) for _ in range(2)]
    end = start + q.shape[2]
    cache[0][:, :, start:end], cache[1][:, :, start:end] = k, v
    return attention(q, cache[0][:, :, :end], cache[1][:, :, :end]) if start else attention(q, k, v)


def mix_masked(
    cache: Cache, position: torch.Tensor, mask: torch.Tensor, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor
) -> torch.Tensor:
    """It reads all of the cache, so that its sizes are fixed."""
    cache[0][:, :, position], cache[1][:, :, position] = k, v
    return attention(q, cache[0], cache[1], mask)


def recorded(step: Callable[[], None]) -> Callable[[], None]:
    """As one CUDA graph. Compiling and tuning happen in a run before the recording."""
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    replay: Callable[[], None] = graph.replay
    return replay


def texts(model: Transformer) -> Answers:
    job = model.job
    if job.top_p:
        model.choose = partial(sample_top_p, job.top_p)
    fast, places = with_compiled_parts(model), torch.arange(job.length, device=job.device)
    caches: list[Cache] = [[] for _ in range(job.shape.layers)]

    def extend(form: Transformer, start: int, ids: torch.Tensor) -> torch.Tensor:
        mixes = [partial(mix_from, cache, start, job.length) for cache in caches]
        return form.next_token(ids, places[start : start + ids.shape[1]], mixes)

    def masked_token(token: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        mask = (places <= position)[None]
        return fast.next_token(token, position, [partial(mix_masked, cache, position, mask) for cache in caches])

    prefill = compiled(job, partial(extend, fast, 0)) if job.kind == "prefill" else partial(extend, model, 0)
    next_token = compiled(job, masked_token)
    token, position = extend(model, 0, torch.tensor(job.prompts(), device=job.device)).clone(), places[:1].clone()
    chosen = places.clone()  # the first text's ids

    def step() -> None:
        if job.form in ("compiled", "tuned"):
            token.copy_(next_token(token, position))
        else:
            token.copy_(extend(model, int(position), token))
        chosen.index_copy_(0, position, token[0])
        position.add_(1)

    advance = recorded(step) if job.kind == "decode" and job.device == "cuda" else step

    def generate(prompts: list[list[int]]) -> Iterator[int]:
        """The host waits for a GPU only after the first token and the last."""
        start = len(prompts[0])
        token.copy_(prefill(torch.tensor(prompts, device=job.device)))
        position.fill_(start)
        yield int(token[0])
        for _ in range(job.new_tokens - 1):
            advance()
        yield from chosen[start : start + job.new_tokens - 1].tolist()

    return timed_texts(job, generate)
