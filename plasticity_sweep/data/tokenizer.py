"""Finds a tokenizer's `tokenizer.json`: by its path, or by its name on Hugging Face."""

import json
import re
from pathlib import Path
from typing import Any

from plasticity_sweep.data.download import switched_on
from plasticity_sweep.data.folders import named_path
from plasticity_sweep.data.sources import Download, Missing, reading

GPT2 = "openai-community/gpt2"
_FILE = "tokenizer.json"
_REMEDY = f"Set `tokenizer` to the path of a {_FILE}, or to a name such as {GPT2}."


def locate_tokenizer(name: str, data_folder: Path) -> Path | Download | Missing:
    if path := named_path(name, data_folder):
        path = path / _FILE if path.is_dir() else path
        return path if path.is_file() else Missing(f"tokenizer: {path} does not exist. {_REMEDY}")
    if name.endswith(".json") or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        return Missing(f"tokenizer: there is no '{name}' in {data_folder}. {_REMEDY}")

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(stored := try_to_load_from_cache(name, _FILE), str):
        return Path(stored)
    remedy = f"Put its file at {data_folder / name / _FILE}, or set `tokenizer` to such a file."
    if switched_on("HF_HUB_OFFLINE"):
        return Missing(f"HF_HUB_OFFLINE forbids downloading the tokenizer {name}. {remedy}")
    return Download(
        f"the tokenizer {name} from Hugging Face", remedy, lambda: hf_hub_download(name, _FILE)
    )


def tokenize_each(texts: list[str], tokenizer_file: Path) -> list[list[int]]:
    from tokenizers import Tokenizer

    with reading(tokenizer_file):
        definition = json.loads(tokenizer_file.read_bytes()) | {"padding": None, "truncation": None}
        tokenizer: Any = Tokenizer.from_str(json.dumps(definition))
        # From version 1 of the library on, only a compiled tokenizer encodes.
        encode = (tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer).encode
        return [list(encode(text, add_special_tokens=False).ids) for text in texts]
