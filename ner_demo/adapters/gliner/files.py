"""A GLiNER checkpoint's files, and offline construction of the library's model from them."""

import warnings
from pathlib import Path
from typing import Any, TypedDict

from ...extras import import_optional
from ...io.schema import SchemaError, parse_typed
from ...messages.errors import format_list
from ...models import Checkpoint, Pin
from .. import checkpoints
from ..errors import LoadError
from ..torch_runtime import quiet_transformers

GLINER_CONFIG_FILE_NAME = "gliner_config.json"
#: The file that `finetune` writes beside a student's weights.
TRAINING_SUMMARY_FILE_NAME = "training.json"


class _TunedSettings(TypedDict):
    threshold: float


class _TrainingSummary(TypedDict):
    format: str
    chosen: _TunedSettings


class GlinerFiles:
    """Resolves a checkpoint's files to local paths.

    Otherwise the library would download the backbone's latest tokenizer and config on every load.
    """

    def __init__(self, pin: Pin, download: bool) -> None:
        self.directory = checkpoints.locate_checkpoint(pin.checkpoint, download, "gliner")
        if not (self.directory / GLINER_CONFIG_FILE_NAME).is_file():
            raise LoadError(
                f"{pin.target} has no {GLINER_CONFIG_FILE_NAME}, so it isn't a GLiNER "
                "checkpoint. For a token classifier use hf:, and for Fastino's models gliner2:."
            )
        self.config = checkpoints.read_config(self.directory / GLINER_CONFIG_FILE_NAME)
        self.identity = checkpoints.identify_checkpoint(pin.checkpoint, self.directory)
        self._download = download
        #: `config` with each referenced config inlined, and each tokenizer as a local path.
        self.resolved_config = dict(self.config)
        if self.config.get("relations_layer"):
            raise LoadError(
                f"{pin.target} is a GLiNER for relation extraction, which needs relation labels "
                "too. Choose one for entities alone, such as gliner."
            )
        is_streaming = self.config.get("model_type") == "gliner_streaming_span"
        backbone_key = "decoder_config" if is_streaming else "encoder_config"
        self._resolve_submodel("model_name", backbone_key, self.directory, pin.backbone)
        if self.config.get("labels_encoder"):
            tokenizer_directory = self.directory / "labels_tokenizer"
            self._resolve_submodel(
                "labels_encoder", "labels_encoder_config", tokenizer_directory, pin.label_encoder
            )
        if self.config.get("labels_decoder") and not is_streaming:
            raise LoadError("A GLiNER that generates its own labels can't be asked for yours.")

    def _resolve_submodel(
        self,
        name_key: str,
        config_key: str,
        tokenizer_directory: Path,
        pinned_checkpoint: Checkpoint | None,
    ) -> None:
        """In `resolved_config`, set `name_key` to a local tokenizer and fill in `config_key`."""
        has_tokenizer = (tokenizer_directory / "tokenizer_config.json").is_file()
        self.resolved_config[name_key] = str(tokenizer_directory)
        if has_tokenizer and self.config.get(config_key):
            return
        source = pinned_checkpoint or Checkpoint(str(self.config.get(name_key)))
        source_directory = checkpoints.locate_checkpoint(
            source, self._download, "gliner", include_weights=False
        )
        self.identity[name_key] = checkpoints.identify_checkpoint(source, source_directory)
        if not has_tokenizer:
            self.resolved_config[name_key] = str(source_directory)
        if not self.config.get(config_key):
            submodel_config = checkpoints.read_config(source_directory / "config.json")
            if name_key == "model_name" and self.config.get("vocab_size", -1) != -1:
                submodel_config["vocab_size"] = self.config["vocab_size"]
            self.resolved_config[config_key] = submodel_config

    def read_tuned_threshold(self) -> float | None:
        """Return the threshold that `finetune` selected on the development data, or None."""
        path = self.directory / TRAINING_SUMMARY_FILE_NAME
        try:
            return parse_typed(_TrainingSummary, checkpoints.read_config(path))["chosen"][
                "threshold"
            ]
        except (LoadError, SchemaError):  # It isn't a student, or training hasn't finished.
            return None

    def build_model(self) -> Any:
        """Return the library's model with the checkpoint's weights. Raise if any is missing."""
        model = build_gliner_from_config(self.resolved_config, pretrained_backbone=False)
        weights = self._read_weights()
        # Checkpoints differ in the number of special tokens that were added to their embeddings.
        for name, parameter in model.model.named_parameters():
            if name.endswith(("word_embeddings.weight", "embed_tokens.weight")) and name in weights:
                parameter.data = weights[name].float()
        load_result = model.model.load_state_dict(weights, strict=False)
        state = model.model.state_dict()
        # Tied weights share an address, so loading one of them loads all.
        loaded_addresses = {state[name].data_ptr() for name in state.keys() & weights}
        missing_names = [
            name
            for name in load_result.missing_keys
            if state[name].data_ptr() not in loaded_addresses and ".pooler." not in name
        ]
        if missing_names:
            raise LoadError(
                f"The checkpoint has no weights for {format_list(missing_names, 3)}, so its "
                "answers would be random. Check that its config and its weights belong together."
            )
        for key in ("model_name", "labels_encoder"):  # A saved copy mustn't contain local paths.
            if self.config.get(key):
                setattr(model.config, key, self.config[key])
        return model

    def _read_weights(self) -> dict[str, Any]:
        weights: dict[str, Any] = {}
        for path in checkpoints.find_preferred_weight_files(self.directory):
            if path.suffix == ".bin":
                weights |= import_optional("torch", "gliner").load(path, "cpu", weights_only=True)
                continue
            with import_optional("safetensors", "gliner").safe_open(path, "pt") as file:
                weights |= {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                # Tied weights are stored once, and the metadata maps each alias to the stored name.
                aliases = (file.metadata() or {}).items()
                weights |= {alias: weights[name] for alias, name in aliases if name in weights}
        return {name.removeprefix("_orig_mod."): tensor for name, tensor in weights.items()}


def build_gliner_from_config(config: dict[str, Any], pretrained_backbone: bool) -> Any:
    """Return a new FP32 GLiNER for `config`, using only local files."""
    transformers = import_optional("transformers", "gliner")
    with quiet_transformers(transformers), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = import_optional("gliner", "gliner").GLiNER.from_config(
            dict(config), backbone_from_pretrained=pretrained_backbone, local_files_only=True
        )
    # The backbone gets the dtype in its config, such as bfloat16, but the head is FP32.
    model.model.float()
    return model
