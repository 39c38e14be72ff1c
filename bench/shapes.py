"""The sizes of a model of the GPT-2, Llama or BERT family, and the least work that running it takes."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

# A shape's fields under their names in a Hugging Face config.
CONFIG_KEYS = {
    "gpt2": {
        "vocabulary": "vocab_size",
        "width": "n_embd",
        "hidden": "n_inner",
        "heads": "n_head",
        "kv_heads": "n_head",
        "layers": "n_layer",
        "context": "n_positions",
        "eps": "layer_norm_epsilon",
    },
    "llama": {
        "vocabulary": "vocab_size",
        "width": "hidden_size",
        "hidden": "intermediate_size",
        "heads": "num_attention_heads",
        "kv_heads": "num_key_value_heads",
        "layers": "num_hidden_layers",
        "context": "max_position_embeddings",
        "eps": "rms_norm_eps",
        "rope_base": "rope_theta",
    },
    "bert": {
        "vocabulary": "vocab_size",
        "width": "hidden_size",
        "hidden": "intermediate_size",
        "heads": "num_attention_heads",
        "layers": "num_hidden_layers",
        "context": "max_position_embeddings",
        "eps": "layer_norm_eps",
    },
}
FIXED_CONFIG: dict[str, dict[str, object]] = {
    "gpt2": {
        "architectures": ["GPT2LMHeadModel"],
        "activation_function": "gelu_new",
        "attn_pdrop": 0,
        "embd_pdrop": 0,
        "resid_pdrop": 0,
    },
    "llama": {"architectures": ["LlamaForCausalLM"], "hidden_act": "silu"},
    "bert": {
        "architectures": ["BertForMaskedLM"],
        "hidden_act": "gelu",
        "attention_probs_dropout_prob": 0,
        "hidden_dropout_prob": 0,
        "type_vocab_size": 2,
        "pad_token_id": 0,
    },
}


@dataclass(frozen=True)
class Shape:
    """There is no dropout."""

    family: str
    vocabulary: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    layers: int
    context: int
    eps: float = 1e-5
    rope_base: float = 0
    is_tied: bool = True  # the head to the embedding; only Llama's may not be

    @property
    def is_llama(self) -> bool:
        return self.family == "llama"

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    @property
    def qkv_parts(self) -> list[int]:
        return [heads * self.head_size for heads in (self.heads, self.kv_heads, self.kv_heads)]

    @property
    def up_parts(self) -> list[int]:
        return [self.hidden] * (2 if self.is_llama else 1)

    @property
    def block_elements(self) -> int:
        return self.width * (sum(self.qkv_parts) + self.width + sum(self.up_parts) + self.hidden)

    @property
    def matrix_elements(self) -> int:
        """Of the weights that each token is multiplied by."""
        return self.layers * self.block_elements + self.width * self.vocabulary

    def cache_elements(self, positions: float) -> float:
        return 2 * self.layers * self.kv_heads * self.head_size * positions

    def flops(self, kind: str, batch: int, length: int) -> int:
        """Of the products alone, without the half of attention that is masked. Decoding's are those of a token, and
        a prefill needs the last block and the head for one position."""
        token = 2 * batch * self.matrix_elements
        block = 2 * batch * length * (self.block_elements + self.width * (length + 1))
        forward = self.layers * block + 2 * batch * length * self.width * self.vocabulary
        prefill = (self.layers - 1) * block + token
        return {"decode": token, "prefill": prefill, "forward": forward, "step": 3 * forward}[kind]

    def write_config(self, folder: Path) -> None:
        config = {key: getattr(self, field) for field, key in CONFIG_KEYS[self.family].items()}
        config |= FIXED_CONFIG[self.family] | {"model_type": self.family, "tie_word_embeddings": self.is_tied}
        (folder / "config.json").write_text(json.dumps(config))


GPT2_124M = Shape("gpt2", 50257, width=768, hidden=3072, heads=12, kv_heads=12, layers=12, context=1024)
SMOLLM2_135M = Shape(
    "llama", 49152, width=576, hidden=1536, heads=9, kv_heads=3, layers=30, context=8192, rope_base=100000.0
)
LLAMA_500M = Shape(
    "llama", 151936, width=896, hidden=4864, heads=14, kv_heads=2, layers=24, context=8192, rope_base=1e6
)
TINY_GPT = Shape("gpt2", 256, width=128, hidden=512, heads=4, kv_heads=4, layers=4, context=64)
BERT_BASE = Shape("bert", 30522, width=768, hidden=3072, heads=12, kv_heads=12, layers=12, context=512, eps=1e-12)
LLAMA_8B = Shape(
    "llama",
    128256,
    width=4096,
    hidden=14336,
    heads=32,
    kv_heads=8,
    layers=32,
    context=8192,
    rope_base=5e5,
    is_tied=False,
)
LLAMA_1B = replace(LLAMA_8B, width=2048, hidden=8192, layers=16)
LLAMA_8B_LAYERS = replace(LLAMA_8B, vocabulary=32000, layers=4)
HEADS_OF_96 = replace(LLAMA_8B, vocabulary=32000, width=3072, hidden=8192, kv_heads=32, layers=2)
HEADS_OF_256 = replace(LLAMA_8B, vocabulary=32000, heads=16, layers=2)
