"""`encoder` and `hf:`: any Hugging Face token classifier, on PyTorch."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from ...extras import import_optional
from ...messages.errors import InputError, format_list, quote_value
from ...models import Pin
from .. import checkpoints, patches
from ..base import Backend, EncodedPassage
from ..errors import LoadError
from ..settings import Settings
from ..torch_runtime import (
    HALF_DTYPES,
    SPARSE_MODEL_TYPES,
    convert_to_half,
    prepare_for_inference,
    quiet_transformers,
    select_dtype,
    torch,
)
from .slow_tokenizer import SlowTokenizer
from .token_classifier import VERSION, ClassifierOutput, TokenClassifier, read_tokenizer_limit

#: A sparse model reads most of its experts for any batch, so a large batch costs little more.
_SPARSE_BATCH_BUDGET = 4_096

#: A batch's padded IDs, its mask, and its output tensors by `ClassifierOutput` field name.
_PendingBatch = tuple[Any, Any, dict[str, Any]]


class Encoder(TokenClassifier):
    """Runs a transformers token-classification checkpoint."""

    backend = Backend("hf", VERSION, ("torch", "transformers", "tokenizers"))

    def __init__(self, pin: Pin, settings: Settings) -> None:
        self.directory = checkpoints.locate_checkpoint(pin.checkpoint, settings.download, "encoder")
        config = checkpoints.read_config(self.directory / "config.json")
        super().__init__(config, settings, pin.decode, read_tokenizer_limit(self.directory))
        self.identity = checkpoints.identify_checkpoint(pin.checkpoint, self.directory)
        self._configure_runtime(config, settings, pin.dtype)

    def _configure_runtime(
        self, config: Mapping[str, Any], settings: Settings, pinned_dtype: str | None
    ) -> None:
        self._device = settings.device
        self._should_optimize = settings.optimize
        self.dtype: str = select_dtype(settings, config, pinned_dtype)
        # Tensor cores are fastest on multiples of 8.
        self.pad_to_multiple_of = 8 if self.dtype in HALF_DTYPES else 1
        self.configure_batching(config, settings.device, bert_base_budget=512)
        self._is_sparse = config.get("model_type") in SPARSE_MODEL_TYPES
        if self._is_sparse and settings.device.startswith("cpu"):
            self.batch_budget = _SPARSE_BATCH_BUDGET

    def load(self) -> None:
        tokenizer, self._model = self._load_for_inference(self.dtype)
        fast_tokenizer = getattr(tokenizer, "backend_tokenizer", None)
        self.use_tokenizer(fast_tokenizer or SlowTokenizer(tokenizer))

    def _load_for_inference(self, dtype: str) -> tuple[Any, Any]:
        """Return the tokenizer, and the patched model in `dtype` on its device."""
        uses_sparse_path = self._is_sparse and (self._should_optimize or dtype == "int8")
        tokenizer, model = self.from_pretrained("auto" if uses_sparse_path else "float32")
        if uses_sparse_path:
            patches.keep_experts_as_stored(model)
        prepare_for_inference(model, self._device)
        if self._should_optimize:  # Patches are verified in FP32, where the results must match.
            patches.optimize_encoder(model, patches.get_inference_patches(dtype))
        if dtype == "int8":
            patches.quantize_experts(model, self._read_weight)
        convert_to_half(model, dtype)
        return tokenizer, model

    def _read_weight(self, name: str) -> Any:
        safetensors_patterns = checkpoints.WEIGHT_FORMATS[0]
        for path in checkpoints.find_weight_files(self.directory, safetensors_patterns):
            with import_optional("safetensors", "encoder").safe_open(path, "pt") as file:
                if name in file.keys():  # noqa: SIM118
                    return file.get_tensor(name)
        raise LoadError(f"`--dtype int8` needs {name} in a .safetensors file.")

    @cached_property
    def _fp32_model(self) -> Any:
        return self._load_for_inference("float32")[1]

    def from_pretrained(self, dtype: str = "float32") -> tuple[Any, Any]:
        """Return the tokenizer and the unpatched model, as transformers loads them."""
        transformers = import_optional("transformers", "encoder")
        offline_options = {"local_files_only": True, "trust_remote_code": False}
        file_name = checkpoints.find_preferred_weight_files(self.directory)[0].name
        # The variant of model.fp16.safetensors is "fp16".
        variant = file_name.split(".")[1] if file_name.count(".") > 1 else None
        with quiet_transformers(transformers):
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                self.directory, **offline_options
            )
            model, loading_info = transformers.AutoModelForTokenClassification.from_pretrained(
                self.directory,
                dtype=dtype,
                variant=variant,
                output_loading_info=True,
                **offline_options,
            )
        if missing_keys := loading_info["missing_keys"]:
            raise LoadError(
                f"The checkpoint has no weights for {format_list(sorted(missing_keys), 3)}, "
                "so its answers would be random. Use one that was fine-tuned for NER."
            )
        if len(tokenizer) <= len(tokenizer.all_special_tokens):
            raise LoadError("The checkpoint has no tokenizer. Add its tokenizer.json.")
        return tokenizer, model

    def compute_logits(self, ids: Any, mask: Any) -> Any:
        return self._run_forward(self._model, ids, mask).cpu().numpy()

    def _run_forward(self, model: Any, ids: Any, mask: Any) -> Any:
        input_ids = torch.from_numpy(ids).to(self._device).long()
        attention_mask = torch.from_numpy(mask).to(self._device).long()
        with torch.inference_mode():
            return model(input_ids=input_ids, attention_mask=attention_mask).logits.float()

    def start_batch(self, batch: Sequence[EncodedPassage], labels: Sequence[str]) -> Any:
        return self._start_forward(self._model, *self.pad_batch(batch))

    def _start_forward(self, model: Any, ids: Any, mask: Any) -> _PendingBatch:
        """Run `model`, and reduce its logits on the device unless decoding needs them all."""
        logits = self._run_forward(model, ids, mask)
        if self.decode == "viterbi" or self.recall_bias != 1:
            return ids, mask, {"logits": logits}
        max_logits, classes = logits.max(dim=-1)
        scores = (logits - max_logits[..., None]).exp_().sum(dim=-1).reciprocal_()
        return ids, mask, {"classes": classes, "scores": scores}

    def fetch_output(self, pending: _PendingBatch) -> ClassifierOutput:
        output = _copy_to_host(pending)
        if self.dtype in HALF_DTYPES and not output.is_finite:  # Half precision overflowed.
            ids, mask, _ = pending
            return _copy_to_host(self._start_forward(self._fp32_model, ids, mask))
        return output


def _copy_to_host(pending: _PendingBatch) -> ClassifierOutput:
    ids, mask, tensors = pending
    arrays = {name: tensor.cpu().numpy()[mask] for name, tensor in tensors.items()}
    return ClassifierOutput(ids[mask], **arrays)


class LoadedEncoder(Encoder):
    """Runs a copy of a transformers pipeline's model, so that the original isn't modified."""

    has_complete_identity = False

    def __init__(self, pipeline: Any, settings: Settings) -> None:
        model: Any = getattr(pipeline, "model", None)
        tokenizer = getattr(pipeline, "tokenizer", None)
        if tokenizer is None or "ForTokenClassification" not in type(model).__name__:
            raise InputError(
                f"{quote_value(type(pipeline).__name__)} isn't a token-classification pipeline. "
                'Make one with transformers.pipeline("ner", model=model, tokenizer=tokenizer).'
            )
        self._original_tokenizer = tokenizer
        self._original_model = model
        config = model.config.to_dict()
        TokenClassifier.__init__(self, config, settings, None, tokenizer.model_max_length)
        self.identity = {"pipeline": model.name_or_path}
        self._configure_runtime(config, settings, None)

    def _read_weight(self, name: str) -> Any:
        return self._original_model.get_parameter(name).detach()

    def from_pretrained(self, dtype: str = "float32") -> tuple[Any, Any]:
        tokenizer, model = copy.deepcopy((self._original_tokenizer, self._original_model))
        return tokenizer, model if dtype == "auto" else model.float()


create = Encoder
