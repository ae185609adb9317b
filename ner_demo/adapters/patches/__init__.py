"""Every patch of a library's internals.

Most patches compute the same result with less work. Each of those is verified against the unpatched
model as it loads, and is reverted with a warning if it raises or its output differs.
`optimize=False` disables them. Only `quantize_experts`, which the user requests, changes a model's
parameters.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

from ...core.candidates import resolve_candidate_overlaps
from ...core.spans import Span
from ...extras import LazyModule, import_optional
from ...messages.progress import logger
from ..errors import describe_error
from ..torch_runtime import HALF_DTYPES
from .dense import (
    Replacement,
    keep_lstm_in_fp32,
    patch_deberta_attention,
    patch_linear_layers,
    pool_dropout,
)
from .span_head import patch_span_head
from .sparse import keep_experts_as_stored, patch_sparse_layers, quantize_experts

__all__ = ["keep_experts_as_stored", "keep_lstm_in_fp32", "pool_dropout", "quantize_experts"]

torch = LazyModule("torch", "encoder")

#: Yields the method replacements for a model, or none if it doesn't apply to that model.
_Patch = Callable[[Any], Iterator[Replacement]]

#: Only this patch is safe for training. The others cache values computed from the weights.
TRAINING_PATCHES = {"GLiNER's span head": patch_span_head}
EXPORT_PATCHES = {"DeBERTa's attention": patch_deberta_attention, **TRAINING_PATCHES}
_HALF_INFERENCE_PATCHES = {**EXPORT_PATCHES, "Privacy Filter's layers": patch_sparse_layers}
INFERENCE_PATCHES = {**_HALF_INFERENCE_PATCHES, "oneDNN": patch_linear_layers}

_PROBE_TEXT = "Marie Curie left Warsaw for Paris in 1891 , and later worked with the Red Cross ."
_PROBE_LABELS = ["person", "location"]
_TOLERANCE = 1e-3


def get_inference_patches(dtype: str | None) -> Mapping[str, _Patch]:
    """Return the inference patches for `dtype`. oneDNN's packed weights support only FP32."""
    return _HALF_INFERENCE_PATCHES if dtype in HALF_DTYPES else INFERENCE_PATCHES


def optimize_encoder(model: Any, patches: Mapping[str, _Patch]) -> None:
    """Apply and verify `patches` on any transformers `model` that takes `input_ids`."""
    ids = torch.arange(5, 37, device=model.device)[None] % model.config.vocab_size

    def compute_output() -> Any:
        return model(input_ids=ids, attention_mask=torch.ones_like(ids))[0]

    _apply_patches(model, patches, compute_output)


def optimize_gliner(model: Any, patches: Mapping[str, _Patch]) -> None:
    """Apply and verify `patches` on the GLiNER `model`."""

    def compute_logits() -> Any:
        batch = _create_gliner_probe_batch(model)
        logits = model.run_batch(batch)[0]
        if model.config.span_mode == "token_level":
            return logits
        # Spans that extend past the end of the text are padding, and nothing reads their scores.
        return logits.flatten(1, 2)[batch["span_mask"]]

    _apply_patches(model, patches, compute_logits)


def optimize_gliner_decoder(model: Any) -> None:
    """Make the decoder of the GLiNER `model` return all candidates.

    This package resolves their overlaps faster by the same rule, and masking also needs the
    candidates that the resolution would drop.
    """

    @cache
    def run_probe_batch() -> tuple[Any, dict[str, Any]]:
        batch = _create_gliner_probe_batch(model)
        return model.run_batch(batch), batch

    def decode_flat_spans() -> Any:
        (library_spans,) = model.decode_batch(*run_probe_batch(), threshold=0.01, flat_ner=True)
        candidates = (
            Span(span.start, span.end + 1, "", span.entity_type, span.score)
            for span in library_spans
        )
        flat_spans = sorted(resolve_candidate_overlaps(candidates, False))
        return torch.tensor([[span.start, span.end, span.score] for span in flat_spans])

    def patch_decoder(model: Any) -> Iterator[Replacement]:
        yield model.decoder, "greedy_search", lambda spans, *_, **__: spans

    _apply_patches(model, {"GLiNER's decoder": patch_decoder}, decode_flat_spans)


def set_gliner_word_splitter(model: Any, splitter: Callable[[str], Any]) -> None:
    """Set the word splitter of `model`. Its session API takes raw text, and must split it alike."""
    model.data_processor.words_splitter = splitter


def keep_presidio_offline(engine: Any) -> None:
    """Make the email recognizer use the bundled public suffix list instead of downloading one."""
    extract_domain = import_optional("tldextract", "presidio").TLDExtract(
        cache_dir=None, suffix_list_urls=()
    )
    for recognizer in engine.registry.recognizers:
        if "EMAIL_ADDRESS" in recognizer.supported_entities:
            recognizer.validate_result = lambda text: bool(extract_domain(text).fqdn)


def _apply_patches(model: Any, patches: Mapping[str, _Patch], run_probe: Callable[[], Any]) -> None:
    """Apply each of `patches`, and revert it if it raises or changes the result of `run_probe`."""
    expected = None
    for name, patch in patches.items():
        replaced_methods = []
        failure_reason = None
        try:
            if not (replacements := list(patch(model))):
                continue
            with torch.no_grad():
                if expected is None:
                    expected = torch.as_tensor(run_probe())
                for target, method_name, replacement in replacements:
                    getattr(target, method_name)  # Raises if a library update has renamed it.
                    setattr(target, method_name, replacement)
                    replaced_methods.append((target, method_name))
                actual = torch.as_tensor(run_probe())
            if actual.shape != expected.shape or not actual.allclose(
                expected, rtol=_TOLERANCE, atol=_TOLERANCE
            ):
                failure_reason = "its results differ"
        except Exception as error:
            failure_reason = describe_error(error)
        if failure_reason:
            for target, method_name in replaced_methods:
                delattr(target, method_name)
            logger.warning(
                "%s: the fast path doesn't work here (%s). Using the plain one.",
                name,
                failure_reason,
            )


def _create_gliner_probe_batch(model: Any) -> dict[str, Any]:
    row = {"tokenized_text": _PROBE_TEXT.split(), "ner": None}
    return dict(model.create_collator()([row], entity_types=_PROBE_LABELS))
