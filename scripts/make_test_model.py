"""Write smol.gguf and its tokenizer.json into a folder: a real chat model, small enough for tests on two cores.

The weights are SmolLM2-135M-Instruct (Apache-2.0). llama.cpp's own converter needs torch; this needs only
gguf, numpy and huggingface_hub.
"""

import argparse
import json
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def read_tensors(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """A safetensors file's tensors as float32. numpy has no bfloat16, which is the top half of a float32."""
    with path.open("rb") as file:
        (header_size,) = struct.unpack("<Q", file.read(8))
        header = json.loads(file.read(header_size))
        header.pop("__metadata__", None)
        body = file.tell()
        for name, entry in header.items():
            if entry["dtype"] != "BF16":
                raise SystemExit(f"{name} is {entry['dtype']}, and only BF16 can be converted")
            begin, end = entry["data_offsets"]
            file.seek(body + begin)
            halves = np.zeros(((end - begin) // 2, 2), "<u2")
            halves[:, 1] = np.frombuffer(file.read(end - begin), "<u2")
            yield name, halves.view("<f4").reshape(entry["shape"])


def interleave_heads(weights: np.ndarray, head_size: int) -> np.ndarray:
    """Rotary embeddings pair a head's row i with row i + half in transformers, and neighbours in llama.cpp."""
    half = head_size // 2
    order = [
        head + row + offset for head in range(0, len(weights), head_size) for row in range(half) for offset in (0, half)
    ]
    return weights[order]


def add_architecture(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    for key, add in {
        "num_hidden_layers": writer.add_block_count,
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "num_attention_heads": writer.add_head_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "max_position_embeddings": writer.add_context_length,
        "rope_theta": writer.add_rope_freq_base,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
    }.items():
        add(config[key])


def add_tokenizer(writer: gguf.GGUFWriter, source: Path) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    by_id = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    types = [gguf.TokenType.NORMAL] * len(by_id)
    for added in tokenizer["added_tokens"]:
        types[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_add_bos_token(False)
    writer.add_token_list([by_id[number] for number in range(len(by_id))])
    writer.add_token_types(types)
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)


def add_weights(writer: gguf.GGUFWriter, source: Path, config: dict[str, Any]) -> None:
    gguf_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in read_tensors(source / "model.safetensors"):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = interleave_heads(weights, config["hidden_size"] // config["num_attention_heads"])
        # llama.cpp wants its norms in float32. A portable build of it generates five times faster in Q8_0 than in F16.
        precision = gguf.GGMLQuantizationType.F32 if weights.ndim == 1 else gguf.GGMLQuantizationType.Q8_0
        gguf_name = gguf_names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(gguf_name, gguf.quantize(weights, precision), raw_dtype=precision)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    wanted = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    source = Path(snapshot_download(MODEL, allow_patterns=wanted))
    config = json.loads((source / "config.json").read_bytes())

    unfinished = folder / "smol.gguf.part"  # so that an interrupted run is not mistaken for a model
    writer = gguf.GGUFWriter(unfinished, "llama")
    add_architecture(writer, config)
    add_tokenizer(writer, source)
    add_weights(writer, source, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    shutil.copyfile(source / "tokenizer.json", folder / "tokenizer.json")
    unfinished.replace(folder / "smol.gguf")


if __name__ == "__main__":
    main()
