"""Models' sizes against their makers' figures, and prefill rates."""

import json
from pathlib import Path

import pytest

from feedcheck import InputError
from feedcheck.catalogs.hardware import GpuModel
from feedcheck.catalogs.language_models import load_model
from feedcheck.catalogs.loading import load_catalog
from feedcheck.catalogs.prefill import prefill_rate

GPT2 = {"n_layer": 12, "n_embd": 768, "n_head": 12, "vocab_size": 50257}
LLAMA_8B = {"num_hidden_layers": 32, "hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 8}
LLAMA_8B |= {"intermediate_size": 14336, "vocab_size": 128256}


def from_config(config):
    Path("ours").mkdir(exist_ok=True)
    Path("ours/config.json").write_text(json.dumps(config))
    return load_model("ours")


def rate(model, gpu, own=None):
    return prefill_rate(load_model(model), load_catalog(own).match(GpuModel, gpu))


@pytest.mark.parametrize(
    ("typed", "kv_bytes", "billions", "active", "gb"),
    [
        ("Meta-Llama-3-8B", 131_072, 8, 8, 16),
        ("meta-llama/Llama-3.3-70B-Instruct", 327_680, 70.6, 70.6, 141),
        ("Llama 3.1 405B FP8", 516_096, 405, 405, 405),
        ("DeepSeek-R1-0528", 70_272, 671, 37, 671),
        ("deepseek-ai/DeepSeek-V3-BF16", 70_272, 671, 37, 1342),
        ("Qwen/Qwen3-235B-A22B", 192_512, 235, 22, 470),
        ("Mixtral-8x7B-Instruct-v0.1", 131_072, 46.7, 12.9, 93.4),
    ],
)
def test_a_name_gives_the_makers_sizes(typed, kv_bytes, billions, active, gb):
    model = load_model(typed)
    assert (model.kv_bytes_per_token, load_model(typed, kv_bits=8).kv_bytes_per_token) == (kv_bytes, kv_bytes / 2)
    sizes = [model.parameters / 1e9, model.active_parameters / 1e9, model.weight_bytes / 1e9]
    assert sizes == pytest.approx([billions, active, gb], rel=0.02)


@pytest.mark.parametrize(
    ("config", "kv_bytes"),
    [
        (GPT2, 2 * 12 * 768 * 2),
        (GPT2 | {"multi_query": True}, 2 * 12 * 64 * 2),
        ({"text_config": LLAMA_8B | {"head_dim": 256}}, 262_144),
        (LLAMA_8B | {"sliding_window": 4096, "use_sliding_window": False, "torch_dtype": "float32"}, 131_072),
        (LLAMA_8B | {"sliding_window": 4096, "max_position_embeddings": 4096}, 131_072),
    ],
)
def test_a_config_gives_the_bytes_of_a_token(config, kv_bytes):
    assert from_config(config).kv_bytes_per_token == kv_bytes


def test_a_config_gives_weights_and_a_name():
    assert from_config(GPT2).parameters == pytest.approx(124e6, rel=0.01)
    assert (from_config(GPT2).name, from_config(LLAMA_8B).name) == ("ours", "llama3-8b")
    Path("ours/model.safetensors.index.json").write_text('{"metadata": {"total_size": 5000}}')
    assert load_model("ours/config.json").weight_bytes == 5000


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"sliding_window": 128}, "sliding-window"),
        ({"layer_types": ["full_attention", "linear_attention"]}, "hybrid"),
        ({"hidden_size": "big"}, "hidden_size is 'big'"),
        ({"num_hidden_layers": None}, "has no num_hidden_layers"),
        ({"num_experts": 8}, "has no num_experts_per_tok"),
    ],
)
def test_a_config_that_would_give_a_wrong_size_is_refused(change, said):
    with pytest.raises(InputError, match=said):
        from_config(LLAMA_8B | change)


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("llama3-8b", r"llama3-8b: exists.*write \./"),
        (Path("llama3-70b"), "does not exist"),
        ("unsloth/DeepSeek-V3-BF16", "does not exist.*Did you mean DeepSeek-V3-BF16"),
        ("lama3-70b", "Did you mean llama3-70b"),
    ],
)
def test_a_name_and_a_path_are_never_taken_for_each_other(typed, said):
    Path("llama3-8b").mkdir()
    with pytest.raises(InputError, match=said):
        load_model(typed)


def test_a_prefill_rate_is_published_or_marked_as_an_estimate():
    published, small, newer = rate("llama3-70b", "h100"), rate("llama3-8b", "h100"), rate("llama3-70b", "gb200")
    assert (published.tokens_per_s, published.assumed) == (6150, False)
    assert small.tokens_per_s == pytest.approx(6150 * 70 / 8, rel=0.01) and "active parameters" in small.source
    assert newer.tokens_per_s >= 6150 * 0.52637 / 0.19556 and newer.assumed and small.assumed


@pytest.mark.parametrize("gpu", ["h100", "b200"])
def test_an_average_from_production_gives_way_to_a_higher_estimate(gpu):
    found = rate("deepseek-v3", gpu)
    assert found.tokens_per_s / rate("llama3-70b", gpu).tokens_per_s == pytest.approx(70.6 / 37, rel=0.03)
    assert found.assumed and not found.caveat


def test_a_users_prefill_rate_wins_even_if_lower():
    own = {"gpu": {"h100": {"rates": [{"prefill_tokens_per_s": {"Llama-3.3-70B": 3000}}]}}}
    assert rate("llama3-70b", "h100", own).tokens_per_s == 3000
    faster = {"gpu": {"next": {"like": "h100", "relative_speed": 4}}}
    assert rate("llama3-70b", "next", faster).tokens_per_s == 4 * 6150
    with pytest.raises(InputError, match="give relative_speed"):
        rate("llama3-70b", "next", {"gpu": {"next": {"name": "Next"}}})
    with pytest.raises(InputError, match="not a built-in model"):
        load_catalog({"gpu": {"h100": {"rates": [{"prefill_tokens_per_s": {"lama": 1}}]}}})
