import json
import os
import re

import numpy as np
import pytest

from feedcheck import InputError
from feedcheck.experiments.bench.load.safetensors import files_of_model, header_page, tensors_in


def tensors_of(content):
    with open("model.safetensors", "w+b") as file:
        file.write(content)
        file.flush()
        return tensors_in(file.name, file.fileno(), len(content))


def test_a_generated_file_is_one_that_the_formats_own_library_opens():
    from safetensors import deserialize

    content = header_page(1 << 20).ljust(1 << 20, b"x")
    sizes = [len(tensor["data"]) for _, tensor in sorted(deserialize(content))]
    assert [end - start for start, end in tensors_of(content)] == sizes and sum(sizes) == (1 << 20) - 4096


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"", "no safetensors header"),
        ((8).to_bytes(8, "little") + b'{"a": 1}', "no safetensors header"),
        (header_page(1 << 20), "cut short, at byte 4,096 of 1,048,576"),
    ],
)
def test_a_file_that_is_not_whole_is_named(content, said):
    with pytest.raises(InputError, match=f"model.safetensors: .*{said}"):
        tensors_of(content)


def test_an_index_decides_between_two_copies_of_the_weights():
    os.makedirs("model/vae")
    for name in ("consolidated", "model-1", "vae/weights"):
        open(f"model/{name}.safetensors", "w").close()
    with open("model/model.safetensors.index.json", "w") as index:
        json.dump({"weight_map": {"a": "model-1.safetensors"}}, index)
    assert list(filter(None, files_of_model("model"))) == ["model/model-1.safetensors", "model/vae/weights.safetensors"]


def weights(path, prefix="layers", size=4000):
    """Three tensors of `size` bytes each. Those of a shard are named after its number too."""
    from safetensors.numpy import save_file

    os.makedirs(os.path.dirname(path), exist_ok=True)
    shard = "".join(re.findall(r"(\d+)-of-", path))
    save_file({f"{prefix}.{shard}.{number}": np.zeros(size, np.uint8) for number in range(3)}, path)


def indexed(folder, stem="model", **tensors):
    names = [f"{stem}-0000{number}-of-00002.safetensors" for number in (1, 2)]
    for name in names:
        weights(f"{folder}/{name}", **tensors)
    with open(f"{folder}/{stem}.safetensors.index.json", "w") as index:
        json.dump({"weight_map": dict(enumerate(names))}, index)
    return [f"{folder}/{name}" for name in names]


def loaded():
    return list(filter(None, files_of_model("m")))


@pytest.mark.parametrize(
    ("folder", "stem", "tensors"),
    [
        ("m/original", "model", {"prefix": "block", "size": 4800}),
        ("m/small", "model", {"size": 1000}),
        ("m/converted", "weights", {"prefix": "block"}),
        ("m", "consolidated", {"prefix": "block", "size": 4800}),
        ("m", "model.fp32", {"size": 8000}),
        ("m", "export", {}),
    ],
)
def test_a_second_set_of_shards_is_not_loaded(folder, stem, tensors):
    usual = indexed("m")
    indexed(folder, stem, **tensors)
    left_out = []
    assert list(filter(None, files_of_model("m", left_out))) == usual
    assert left_out == [f"{folder}/{stem}.safetensors.index.json"]


def test_one_revision_of_a_hub_cache_is_loaded():
    first = indexed("m/snapshots/a1")
    indexed("m/snapshots/b2")
    assert loaded() == first


def test_each_part_of_a_pipeline_is_loaded_once_though_two_have_the_same_tensors():
    parts = [f"m/{name}/model.safetensors" for name in ("text_encoder", "text_encoder_2")]
    for path in (*parts, "m/text_encoder/model.fp16.safetensors", "m/all-in-one.safetensors"):
        weights(path)
    open("m/model_index.json", "w").close()
    assert loaded() == parts


@pytest.mark.parametrize("names", [("rank0/model", "rank1/model"), ("model-rank-0", "model-rank-1"), ("a", "b")])
def test_the_shards_of_several_ranks_are_all_loaded(names):
    for name in names:
        weights(f"m/{name}.safetensors")
    assert len(loaded()) == 2


def test_a_small_adapter_does_not_stand_for_the_weights_below_it():
    weights("m/adapter_model.safetensors", "lora", 10)
    assert set(indexed("m/bf16")) < set(loaded())
