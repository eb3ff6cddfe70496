"""Load a SigLIP or CLIP model through transformers, and embed images and text with it."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import huggingface_hub
lazy import torch
lazy import transformers

from ..errors import ColorhistError, format_value
from ..imaging.inline import open_thumbnail
from ..time_limit import extend_time_limit

DEFAULT_MODEL = "google/siglip-base-patch16-224"

_MODEL_TYPES = ("clip", "siglip", "siglip2")
# Weights, configuration and vocabularies. No code and no pickle is downloaded.
_FILE_PATTERNS = ("model*.safetensors", "*.json", "*.model", "*.txt")
_MAX_CACHED_TEXTS = 1024

type Vectors = NDArray[np.float32]


def check_extra() -> None:
    if not (find_spec("torch") and find_spec("transformers")):
        raise ColorhistError(
            "the model needs the extra `semantic`: pip install 'datasette-colorhist[semantic]'"
        )


def find_model_directory(model: str, *, may_download: bool = False, silent: bool = False) -> Path:
    """Return `model` if it is an absolute path, or else the cached copy of that hub model."""
    check_extra()
    if Path(model).is_absolute():
        return Path(model)
    if silent:
        huggingface_hub.utils.disable_progress_bars()
    with _convert_errors(f"the model {format_value(model)} is not available"):
        return Path(
            huggingface_hub.snapshot_download(
                model,
                allow_patterns=list(_FILE_PATTERNS),
                local_files_only=not may_download,
                # The weights are one file, and nearly all of the bytes.
                max_workers=1,
            )
        )


class Encoder:
    """A model in `directory`, which threads may share. Vectors have unit length."""

    def __init__(self, directory: Path, device: str | None = None) -> None:
        weight_files = _check_model_files(directory)
        # Identifies the weights without naming a directory of this machine.
        self.digest = _hash_files(weight_files)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        options = {"local_files_only": True, "trust_remote_code": False}
        with _convert_errors(f"the model in {directory} cannot be loaded"):
            self._processor = transformers.AutoProcessor.from_pretrained(directory, **options)
            model = transformers.AutoModel.from_pretrained(
                directory,
                use_safetensors=True,
                dtype=torch.float32,
                # The model's configuration could otherwise name a kernel to download.
                attn_implementation="sdpa",
                **options,
            )
        with _convert_errors(f"the device {format_value(device)} cannot be used"):
            accelerator = torch.accelerator.current_accelerator(check_available=True)
            self._model = model.eval().to(device or accelerator or "cpu")
        # A logit is `scale * cosine + bias`. CLIP has no bias, since its logits are only relative.
        self.scale = float(model.logit_scale.detach().exp())
        self.bias = float(model.logit_bias.detach()) if hasattr(model, "logit_bias") else None
        # One inference at a time bounds the memory, and a tokenizer is not thread-safe.
        self._lock = Lock()
        self.encode_text = lru_cache(_MAX_CACHED_TEXTS)(self._encode_text)

    def encode_thumbnails(self, thumbnails: Sequence[bytes]) -> Vectors:
        """Return shape (thumbnails, dimensions)."""
        images = list(map(open_thumbnail, thumbnails))
        return self._run_model(self._model.get_image_features, images=images)

    def encode_color_word(self, word: str) -> Vectors:
        # The bare word `white` is seldom the best caption for a photograph of a white object.
        return self.encode_text(f"a photo of a {word} object")

    def _encode_text(self, text: str) -> Vectors:
        # SigLIP reads the last position, and was trained on text that is padded to full length.
        length = self._model.config.text_config.max_position_embeddings
        options = {"padding": "max_length", "max_length": length, "truncation": True}
        return np.asarray(self._run_model(self._model.get_text_features, text=[text], **options)[0])

    def _run_model(self, get_features: Any, **inputs: Any) -> Vectors:
        with extend_time_limit(), self._lock, torch.inference_mode():
            tensors = self._processor(**inputs, return_tensors="pt").to(self._model.device)
            features = get_features(**tensors).pooler_output
            return np.asarray(torch.nn.functional.normalize(features).cpu().numpy())


def _check_model_files(directory: Path) -> list[Path]:
    """Return the weight files, or raise an error if `directory` has no model that we can use."""
    with _convert_errors(f"{directory} has no model"):
        model_type = json.loads((directory / "config.json").read_bytes())["model_type"]
    if model_type not in _MODEL_TYPES:
        raise ColorhistError(
            f"the model in {directory} is of the type {format_value(model_type)}: "
            f"choose a SigLIP or CLIP model, such as {DEFAULT_MODEL}"
        )
    if not (weight_files := sorted(directory.glob(_FILE_PATTERNS[0]))):
        raise ColorhistError(
            f"the model in {directory} has no safetensors weights, and other formats can run code: "
            "save it to a directory with transformers' save_pretrained, and give that to --model"
        )
    return weight_files


def _hash_files(paths: Sequence[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:16]


@contextmanager
def _convert_errors(summary: str) -> Iterator[None]:
    """The libraries raise many types of error for a bad name, file or device."""
    try:
        yield
    except Exception as error:
        detail = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise ColorhistError(f"{summary}: {detail}") from error
