"""llama.cpp as a peer, as llama-cpp-python builds it for this CPU: llama_cpp_peer.py JOB."""

import ctypes
import itertools
import multiprocessing
import os
from collections.abc import Iterator
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
from job import Answers, Job, given_job, serve, timed_texts
from peer_weights import Layer, load_layers, role

NAMES = {
    "tokens": "token_embd",
    "positions": "position_embd",
    "norm": "output_norm",
    "head": "output",
    "norm1": "attn_norm",
    "qkv": "attn_qkv",
    "out": "attn_output",
    "norm2": "ffn_norm",
    "up": "ffn_up",
    "down": "ffn_down",
}
TYPES = {"f32": "F32", "bf16": "BF16", "packed": "Q8_0"}


def stored_layers(job: Job, name: str, layer: Layer) -> dict[str, Layer]:
    """Its Llama has separate products, and its rope turns neighbours instead of a head's halves."""
    shape = job.shape
    if shape.is_llama and role(name) == "qkv":
        q, k, v = np.split(layer.weight, np.cumsum(shape.qkv_parts)[:-1])
        q, k = (x.reshape(-1, 2, shape.head_size // 2, shape.width).swapaxes(1, 2).reshape(x.shape) for x in (q, k))
        return {"attn_q": Layer(q, None), "attn_k": Layer(k, None), "attn_v": Layer(v, None)}
    if shape.is_llama and role(name) == "up":
        gate, up = np.split(layer.weight, 2)
        return {"ffn_gate": Layer(gate, None), "ffn_up": Layer(up, None)}
    return {NAMES[role(name)]: layer}


def write_model(job: Job, path: Path) -> None:
    """As its own converter and quantiser would: vectors and the table of positions stay in f32."""
    shape, kind = job.shape, gguf.GGMLQuantizationType[TYPES["packed" if job.packed else job.dtype]]
    writer = gguf.GGUFWriter(path.with_suffix(".part"), shape.family)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(shape.vocabulary)
    writer.add_context_length(shape.context)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.hidden)
    writer.add_block_count(shape.layers)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    (writer.add_layer_norm_rms_eps if shape.is_llama else writer.add_layer_norm_eps)(shape.eps)
    if shape.is_llama:
        writer.add_rope_freq_base(shape.rope_base)
    for name, whole in load_layers(job).items():
        block = f"blk.{name.partition('.')[0]}." * ("." in name)
        for part, layer in stored_layers(job, name, whole).items():
            own = kind if layer.weight.ndim == 2 and name != "positions" else gguf.GGMLQuantizationType.F32
            weight = gguf.quantize(np.ascontiguousarray(layer.weight), own)
            writer.add_tensor(f"{block}{part}.weight", weight, raw_dtype=own)
            if layer.bias is not None:
                writer.add_tensor(f"{block}{part}.bias", layer.bias)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    path.with_suffix(".part").rename(path)


def open_context(job: Job, path: Path) -> object:
    """The weights are read instead of mapped, so that they can lie in huge pages."""
    llama_cpp.llama_backend_init()
    loading, running = llama_cpp.llama_model_default_params(), llama_cpp.llama_context_default_params()
    loading.load_mode = llama_cpp.LLAMA_LOAD_MODE_NONE
    running.n_ctx, running.n_batch = job.length, job.length
    running.n_threads = running.n_threads_batch = job.threads
    attention = {"flash": llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED, "plain": llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED}
    running.flash_attn_type = attention[job.form]
    model = llama_cpp.llama_model_load_from_file(os.fsencode(path), loading)
    context = model and llama_cpp.llama_init_from_model(model, running)
    if not context:
        raise SystemExit(f"error: llama.cpp cannot open {path}")
    return context


def texts(job: Job, context: object) -> Answers:
    known: list[int] = []

    def next_token(ids: list[int]) -> int:
        row = (ctypes.c_int32 * len(ids))(*ids)
        if llama_cpp.llama_decode(context, llama_cpp.llama_batch_get_one(row, len(ids))):
            raise SystemExit("error: llama_decode failed")
        logits = llama_cpp.llama_get_logits_ith(context, -1)
        return int(np.ctypeslib.as_array(logits, (job.shape.vocabulary,)).argmax())

    def generate(prompts: list[list[int]]) -> Iterator[int]:
        """A prompt that comes again is kept."""
        (prompt,) = prompts
        kept = len(prompt) - 1 if prompt == known else 0
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(context), 0, kept, -1)
        known[:] = prompt
        first = next_token(prompt[kept:])
        yield from itertools.accumulate(range(job.new_tokens - 1), lambda last, _: next_token([last]), initial=first)

    return timed_texts(job, generate)


def main() -> None:
    job = given_job()
    path = Path(job.folder, "model.gguf")
    if not path.exists():  # Another process writes it, so that this one's peak memory is llama.cpp's.
        writer = multiprocessing.Process(target=write_model, args=(job, path))
        writer.start()
        writer.join()
    llama_cpp._logger.set_verbose(False)
    serve(texts(job, open_context(job, path)))


if __name__ == "__main__":
    main()
