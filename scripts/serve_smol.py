"""Serve SmolLM2 with llama.cpp on loopback, to try `--self-hosted` with no key and no GPU.

It needs `llama-server` on the path, and the `gguf` package. The model is too small to be any good.
"""

import contextlib
import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.request import urlopen

from ner_demo.adapters import checkpoints
from ner_demo.extras import import_optional
from ner_demo.models import Checkpoint

from .test_models import SMOL


@contextlib.contextmanager
def serve_model() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as directory, socket.socket() as free_socket:
        _convert_to_gguf(
            checkpoints.locate_checkpoint(Checkpoint(SMOL), False, "encoder"),
            Path(directory, "smol.gguf"),
        )
        free_socket.bind(("127.0.0.1", 0))
        port = free_socket.getsockname()[1]
        free_socket.close()
        command = (
            f"llama-server --offline -m smol.gguf -a smol -c 4096 --host 127.0.0.1 --port {port}"
        )
        with subprocess.Popen(command.split(), cwd=directory, stderr=subprocess.DEVNULL) as server:
            try:
                while not _is_up(port):
                    if server.poll() is not None:
                        raise RuntimeError(f"`{command}` failed.")
                    time.sleep(0.2)
                yield f"http://127.0.0.1:{port}/v1"
            finally:
                server.kill()


def _is_up(port: int) -> bool:
    with contextlib.suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
        return True
    return False


def _convert_to_gguf(source: Path, target: Path) -> None:
    gguf = import_optional("gguf", "encoder")
    tensors = import_optional("safetensors.torch", "encoder")
    config, tokenizer, chat = (
        json.loads((source / f"{name}.json").read_bytes())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    heads = {"q": config["num_attention_heads"], "k": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(target, "llama")
    for name, value in {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "head_count": heads["q"],
        "head_count_kv": heads["k"],
        "rope_freq_base": config["rope_theta"],
        "layer_norm_rms_eps": config["rms_norm_eps"],
        "tokenizer_model": "gpt2",
        "tokenizer_pre": "smollm",
        "token_list": sorted(vocabulary, key=vocabulary.get),
        "token_types": [3 if number in special else 1 for number in range(len(vocabulary))],
        "token_merges": tokenizer["model"]["merges"],
        "bos_token_id": config["bos_token_id"],
        "eos_token_id": config["eos_token_id"],
        "add_bos_token": False,
        "chat_template": chat["chat_template"],
    }.items():
        getattr(writer, f"add_{name}")(value)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in tensors.load_file(source / "model.safetensors").items():
        if count := heads.get(name.split(".")[-2].removesuffix("_proj")):
            # llama.cpp rotates neighbouring dimensions, and transformers the two halves.
            weights = (
                weights.view(count, 2, -1, weights.size(1)).transpose(1, 2).reshape(weights.shape)
            )
        converted = weights.half() if weights.dim() == 2 else weights.float()
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), converted.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    with serve_model() as url, contextlib.suppress(KeyboardInterrupt):
        print(f"Use --models llm --self-hosted {url}. Ctrl-C stops it.", flush=True)
        while True:
            time.sleep(60)
