"""Language models for serving: the size of their KV cache and weights, from a name or a Hugging Face config.json."""

import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from feedcheck.base.errors import InputError, suggestion
from feedcheck.base.measured import known
from feedcheck.base.options import Name, quoted, squeeze
from feedcheck.base.parsers import parse_path
from feedcheck.base.text_files import read_text
from feedcheck.base.units import GB
from feedcheck.catalogs import shipped
from feedcheck.catalogs.toml_file import read_toml

#: Words in a model's name that say nothing of its shape. Four digits are a release's date.
_VARIANT_WORDS = re.compile(r"(?<![a-z0-9])(meta|instruct|chat|base|thinking|hf|bf16|fp8|v0\.1|\d{4})(?![a-z0-9])")
#: What other architectures, such as GPT-2, Falcon and ChatGLM, call a key.
_OTHER_KEYS = {
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers"),
    "hidden_size": ("n_embd", "n_embed", "d_model"),
    "num_attention_heads": ("n_head", "n_heads"),
    "num_key_value_heads": ("num_kv_heads", "n_head_kv", "multi_query_group_num"),
    "head_dim": ("kv_channels",),
    "intermediate_size": ("n_inner", "ffn_hidden_size", "ffn_dim"),
    "vocab_size": ("padded_vocab_size",),
    "num_experts": ("n_routed_experts", "num_local_experts", "moe_num_experts"),
    "num_experts_per_tok": ("experts_per_token", "moe_top_k", "moe_topk", "moe_k"),
    "n_shared_experts": ("num_shared_experts", "moe_num_shared_experts"),
}
#: Keys that, when set, mean that some layers do not keep keys and values for every token, or keep more.
_OTHER_ATTENTION = re.compile(
    r"sliding_window$|window_size|attention_chunk|hybrid_|mamba|ssm_|state_size|linear_|attn_layer_|attention_interval"
    r"|block_configs|attn_config|compress_ratios|index_topk|sparse_attention|cross_attention|kv_shared|use_cla$"
    r"|is_encoder_decoder"
)
#: These have two matrices in a feed-forward layer, where later architectures have three.
_UNGATED = re.compile(r"gpt2|gptj|gpt_neox|gpt_bigcode|bloom|opt|falcon|phi|starcoder2|nemotron")
_MOST_INDEX_BYTES = 100_000_000
#: The words in a name that set the weights' precision, with what a config.json would say of them.
_PRECISIONS = {"fp8": {"bits": 8}, "bf16": None}
#: vLLM's default for the fraction of a GPU's memory that it uses.
_USABLE_MEMORY = 0.9


@dataclass(frozen=True)
class LanguageModel:
    #: A built-in model's name, also for a config.json of the same shape. Otherwise the name of its folder or file.
    name: str
    #: Over all layers, and all the GPUs that share the model.
    kv_bytes_per_token: int
    weight_bytes: int
    parameters: int
    #: Those that one token passes through: fewer than all in a mixture of experts.
    active_parameters: int
    source: str
    is_built_in: bool = False

    def gpus_to_hold(self, memory_gb: float) -> int:
        """The fewest GPUs of this size that hold one copy of the weights."""
        return math.ceil(self.weight_bytes / GB / _USABLE_MEMORY / memory_gb)


@cache
def _built_in() -> dict[str, Any]:
    return read_toml(shipped("sizing") / "models.toml")


def model_names() -> list[str]:
    return list(_built_in())


def model_named(typed: str) -> str | None:
    """The built-in model that people mean by a name like meta-llama/Llama-3.3-70B-Instruct, if there is one."""
    if not (match := re.fullmatch(r"(?:\w[\w.-]*/)?(\w[\w. -]*)", typed.strip().lower())):
        return None
    key = squeeze(_VARIANT_WORDS.sub("", match[1]))
    return next((name for name, each in _built_in().items() if key in map(squeeze, [name, *each["aliases"]])), None)


def parse_language_model(value: object) -> str:
    """Gives a `Name` for a built-in model, and else a path. It goes by the text, so that no mount is touched.

    Only the publisher may precede a name, so models/qwen3-8b is a path.
    """
    if isinstance(value, Name):
        return value
    typed = parse_path(value)
    name, (owner, slash, _) = model_named(typed), typed.lower().rpartition("/")
    if not name or (slash and f" {owner}/" not in _built_in()[name]["source"].lower()):
        return typed
    return Name(typed) if isinstance(value, str) else f"./{typed}"


def refuse_path_of_name(path: str, other_fix: str = "") -> None:
    """Takes the path that a model's `Name` would be. If something lies there, the user may have meant that."""
    if os.path.lexists(path):
        fix = f"To use these files, write ./ before the name. {other_fix}".rstrip()
        raise InputError(f"{path}: exists, and is also a built-in model's name. {fix}")


def no_such_model(path: str, where: str = "--model") -> InputError:
    """A path that does not exist may be a mistyped name, or a name after another publisher's."""
    last = os.path.basename(path)
    bare = _VARIANT_WORDS.sub("", last.lower())
    fix = f"Did you mean {last}?" if model_named(last) else suggestion(bare, model_names())
    return InputError(f"{where}: {path} does not exist. Give a model's folder, or its name alone. {fix}")


def load_model(typed: str, kv_bits: int | None = None, where: str = "--model") -> LanguageModel:
    """Takes a name, a config.json or its folder. `kv_bits` is 8 for an FP8 cache, and 16 by default."""
    if isinstance(typed := parse_language_model(typed), Name):
        refuse_path_of_name(os.path.join(typed.folder, typed))
        return built_in_model(typed, kv_bits)
    if not os.path.lexists(given := Path(typed)):
        raise no_such_model(typed, where)
    path = given / "config.json" if os.path.isdir(given) else given
    config = _read_object(path, "Give the model's config.json, or its folder.")
    is_usual_name = path.name == "config.json"
    model = _model_of(
        config, Path(os.path.abspath(path)).parent.name if is_usual_name else path.stem, str(path), kv_bits
    )
    if is_usual_name and (weight_bytes := _indexed_bytes(path.with_name("model.safetensors.index.json"))):
        model = replace(model, weight_bytes=weight_bytes)
    for listed in (built_in_model(name, kv_bits) for name in model_names()):
        if (listed.parameters, listed.active_parameters) == (model.parameters, model.active_parameters):
            return replace(model, name=listed.name, is_built_in=True)
    return model


def precision_named(typed: str) -> str | None:
    """The weights' precision, if a name like DeepSeek-V3-BF16 gives one."""
    return next(
        (word for word in _VARIANT_WORDS.findall(typed.lower().rpartition("/")[2]) if word in _PRECISIONS), None
    )


def built_in_model(typed: str, kv_bits: int | None = None) -> LanguageModel:
    """Takes any name that `model_named` knows."""
    name, precision = known(model_named(typed)), precision_named(typed)
    config = _built_in()[name] | ({"quantization_config": _PRECISIONS[precision]} if precision else {})
    return replace(_model_of(config, name, config["source"], kv_bits), is_built_in=True)


def _read_object(path: Path, fix: str, most_bytes: int = 10_000_000) -> dict[str, Any]:
    try:
        document = json.loads(read_text(path, most_bytes, fix))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: line {error.lineno}: is not JSON ({error.msg}). {fix}") from None
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise InputError(f"{path}: is not a JSON object that can be read. {fix}")
    return document


def _indexed_bytes(index: Path) -> int | None:
    """The weights' exact size, which counts what a config does not show, such as a vision tower."""
    if not os.path.isfile(index):
        return None
    metadata = _read_object(index, "Copy it again.", _MOST_INDEX_BYTES).get("metadata")
    size = metadata.get("total_size") if isinstance(metadata, dict) else None
    return int(size) if isinstance(size, int | float) and 0 < size < 1e15 else None


@dataclass(frozen=True)
class _Config:
    values: Mapping[str, Any]
    where: str

    def count(self, key: str, default: int | None = None) -> int:
        """A key with no default must be there."""
        name = next((each for each in (key, *_OTHER_KEYS.get(key, ())) if self.values.get(each) not in (None, 0)), None)
        if name is None:
            if default is None:
                raise InputError(f"{self.where}: has no {key}. Add it, or give a language model's own config.json.")
            return default
        value = self.values[name]
        if type(value) not in (int, float) or not 0 < value <= 10**8 or value % 1:
            raise InputError(f"{self.where}: {name} is {quoted(value)}. Give one positive whole number.")
        return int(value)


def _model_of(document: Mapping[str, Any], name: str, source: str, kv_bits: int | None) -> LanguageModel:
    nested = (document.get(key) for key in ("text_config", "llm_config", "language_config"))
    config = _Config({**document, **next((each for each in nested if isinstance(each, dict)), {})}, source)
    _refuse_other_attention(config)
    layers, hidden = config.count("num_hidden_layers"), config.count("hidden_size")
    kv_values, attention = _attention(config, hidden)
    feed_forward, active_feed_forward = _feed_forward(config, layers, hidden)
    is_tied = config.values.get("tie_word_embeddings", "n_embd" in config.values)
    embeddings = config.count("vocab_size") * hidden * (1 if is_tied else 2)
    bits = 32 if (config.values.get("dtype") or config.values.get("torch_dtype")) == "float32" else 16
    layer_bits = _quantized_bits(config.values.get("quantization_config")) or bits
    return LanguageModel(
        name,
        # Servers run a float32 model at 16 bits, and quantized weights leave the cache as it is.
        kv_bytes_per_token=layers * kv_values * (kv_bits or 16) // 8,
        weight_bytes=round((embeddings * bits + (layers * attention + feed_forward) * layer_bits) / 8),
        parameters=embeddings + layers * attention + feed_forward,
        active_parameters=embeddings + layers * attention + active_feed_forward,
        source=source,
    )


def _refuse_other_attention(config: _Config) -> None:
    """What such a model stores depends on the server and on each prompt's length, and not on its tokens alone."""
    values = dict(config.values)
    if values.get("use_sliding_window") is False or (
        config.count("sliding_window", 0) >= config.count("max_position_embeddings", 10**9)
    ):
        values |= {"sliding_window": None, "use_sliding_window": None}
    keys = [key for key, value in values.items() if value and _OTHER_ATTENTION.search(key)]
    for key in ("layer_types", "layers_block_type", "attn_type_list"):
        if isinstance(kinds := values.get(key), list) and any(each not in ("full_attention", 1) for each in kinds):
            keys.append(key)
    if keys:
        raise InputError(
            f"{config.where}: {quoted(keys[0])} shows sliding-window, sparse or hybrid attention, whose cache has no "
            f"fixed size for a token. Give a model of similar size with full attention: {', '.join(model_names())}."
        )


def _attention(config: _Config, hidden: int) -> tuple[int, int]:
    """Gives one layer's cached values for a token, and its parameters."""
    heads = config.count("num_attention_heads")
    if latent := config.count("kv_lora_rank", 0):
        # Multi-head latent attention caches one compressed vector, and the rotary part of one key.
        rotary, plain, value = map(config.count, ("qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim"))
        query_rank, query_width = config.count("q_lora_rank", 0), heads * (plain + rotary)
        query = query_rank * (hidden + query_width) if query_rank else hidden * query_width
        keys_and_values = hidden * (latent + rotary) + latent * heads * (plain + value)
        return latent + rotary, query + keys_and_values + heads * value * hidden
    is_multi_query = config.values.get("multi_query") and not config.values.get("new_decoder_architecture")
    kv_heads = 1 if is_multi_query else config.count("num_key_value_heads", heads)
    key_width = config.count("head_dim", max(1, hidden // heads))
    width = key_width + config.count("v_head_dim", key_width)
    return kv_heads * width, hidden * (heads + kv_heads) * width


def _feed_forward(config: _Config, layers: int, hidden: int) -> tuple[int, int]:
    """Gives the parameters of all feed-forward layers, and those of them that a token uses."""
    is_ungated = "n_embd" in config.values or _UNGATED.fullmatch(str(config.values.get("model_type")))
    per_unit, width = hidden * (2 if is_ungated else 3), config.count("intermediate_size", 4 * hidden)
    has_experts = any("experts" in key and value for key, value in config.values.items())
    if not has_experts:
        return layers * per_unit * width, layers * per_unit * width
    experts, used = config.count("num_experts"), config.count("num_experts_per_tok")
    expert_width = config.count("moe_intermediate_size", width)
    shared = config.count("shared_expert_intermediate_size", config.count("n_shared_experts", 0) * expert_width)
    sparse_layers = max(0, layers - config.count("first_k_dense_replace", 0)) // config.count("decoder_sparse_step", 1)
    always = per_unit * ((layers - sparse_layers) * width + sparse_layers * shared) + sparse_layers * hidden * experts
    per_expert = sparse_layers * per_unit * expert_width
    return always + experts * per_expert, always + min(used, experts) * per_expert


def _quantized_bits(quantization: object) -> float | None:
    """Every method has keys of its own. Four bits get half a bit more, for their scales."""
    said = json.dumps(quantization).lower()
    if re.search(r'bits": 4\b|load_in_4bit": true|fp4|int4', said):
        return 4.5
    return 8 if re.search(r'bits": 8\b|load_in_8bit": true|fp8|int8"', said) else None
