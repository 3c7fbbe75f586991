"""From safetensors to an 8-bit GGUF file, for the SmolLM families: Llama's layout with a byte-level tokenizer."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from gguf.utility import SafetensorsLocal

_KINDS = gguf.GGMLQuantizationType
_SOURCE_KINDS = {"BF16": _KINDS.BF16, "F16": _KINDS.F16, "F32": _KINDS.F32}
_NO_ROPE_INTERVAL = 4  # fixed in llama.cpp's smollm3


class _Family(NamedTuple):
    architecture: Any
    splitters: list[str]  # the steps of its pre-tokenizer
    splitter_name: str  # what llama.cpp calls them


_FAMILIES = {
    "LlamaForCausalLM": _Family(gguf.MODEL_ARCH.LLAMA, ["Digits", "ByteLevel"], "smollm"),
    "SmolLM3ForCausalLM": _Family(gguf.MODEL_ARCH.SMOLLM3, ["Split", "ByteLevel"], "smaug-bpe"),
}


def _read(folder: Path, name: str) -> dict[str, Any]:
    return dict(json.loads((folder / name).read_bytes())) if (folder / name).exists() else {}


def _family(config: dict[str, Any]) -> _Family | None:
    return _FAMILIES.get(",".join(config.get("architectures") or ()))


def is_convertible(folder: Path) -> bool:
    """Judged from the JSON files alone. Any other layout or tokenizer would load, and then write nonsense."""
    config, splitter = _read(folder, "config.json"), _read(folder, "tokenizer.json").get("pre_tokenizer") or {}
    return (
        (family := _family(config)) is not None
        and not (config.get("rope_scaling") or config.get("quantization_config"))
        and "rope_theta" in config
        and config.get("no_rope_layer_interval", _NO_ROPE_INTERVAL) == _NO_ROPE_INTERVAL
        and [each["type"] for each in splitter.get("pretokenizers", ())] == family.splitters
        and ("chat_template" in _read(folder, "tokenizer_config.json") or (folder / "chat_template.jinja").exists())
    )


def convert(folder: Path, target: Path) -> None:
    config = _read(folder, "config.json")
    family = _family(config)
    assert family
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[family.architecture])
    _describe_layout(writer, config)
    _describe_tokenizer(writer, folder, config["vocab_size"], family.splitter_name)
    names = gguf.get_tensor_name_map(family.architecture, config["num_hidden_layers"])
    for shard in sorted(folder.glob("*.safetensors")):
        with SafetensorsLocal(shard) as tensors:
            for name, tensor in tensors.items():
                stored = tensor.mmap_bytes().reshape(*tensor.shape[:-1], -1)
                values = _reordered(name, gguf.dequantize(stored, _SOURCE_KINDS[tensor.dtype]), config)
                kind = _KINDS.Q8_0 if values.ndim == 2 else _KINDS.F32
                writer.add_tensor(names.get_name(name, (".weight", ".bias")), gguf.quantize(values, kind), None, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _reordered(name: str, values: np.ndarray, config: dict[str, Any]) -> np.ndarray:
    """Rotary embeddings pair a head's two halves in Transformers, and its neighbouring rows in llama.cpp."""
    heads = {"q_proj": "num_attention_heads", "k_proj": "num_key_value_heads"}.get(name.split(".")[-2])
    if heads is None:
        return values
    return values.reshape(config[heads], 2, -1, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)


def _describe_layout(writer: Any, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _describe_tokenizer(writer: Any, folder: Path, size: int, splitter_name: str) -> None:
    tokenizer = _read(folder, "tokenizer.json")
    tokens = {index: (text, gguf.TokenType.NORMAL) for text, index in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    texts, kinds = zip(*(tokens.get(i, (f"[PAD{i}]", gguf.TokenType.UNUSED)) for i in range(size)), strict=True)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter_name)
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)
