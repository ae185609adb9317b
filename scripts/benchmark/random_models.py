"""Randomly initialized models with the real checkpoints' shapes, for measuring speed only."""

from pathlib import Path
from typing import Any

from ner_demo.adapters import checkpoints
from ner_demo.adapters.gliner.files import build_gliner_from_config
from ner_demo.models import PINS

#: DeBERTa-v3-base, the backbone of gliner_medium-v2.1. The smaller vocabulary doesn't affect speed.
DEBERTA_CONFIG = {
    "model_type": "deberta-v2",
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "relative_attention": True,
    "position_buckets": 256,
    "max_relative_positions": -1,
    "norm_rel_ebd": "layer_norm",
    "share_att_key": True,
    "pos_att_type": ["p2c", "c2p"],
    "position_biased_input": False,
    "type_vocab_size": 0,
    "layer_norm_eps": 1e-7,
    "vocab_size": 28_996,
}
LABELS = ["person", "organization", "location", "miscellaneous"]


#: A model so small that only host-side processing is measured.
TINY_CONFIG: dict[str, Any] = {
    "hidden_size": 4,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "intermediate_size": 4,
}
_TAGS = ["O", *(f"{role}-{label}" for label in ("PER", "ORG", "LOC", "MISC") for role in "BI")]


def locate_encoder_tokenizer() -> Path:
    return checkpoints.locate_checkpoint(
        PINS["encoder"].checkpoint, True, "gliner", include_weights=False
    )


def build_classifier(
    output_directory: Path, tokenizer_directory: Path, texts: list[str], **config_overrides: Any
) -> Path:
    """Save a token classifier with BERT-base's config, updated with `config_overrides`.

    Its bias is set so that it tags about a sixth of the subwords of `texts`, like a real model.
    """
    import torch
    import transformers

    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_directory)
    config = transformers.BertConfig(
        vocab_size=len(tokenizer), id2label=dict(enumerate(_TAGS)), **config_overrides
    )
    model = transformers.BertForTokenClassification(config).eval()
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        model.classifier.weight *= 4 / model(**inputs).logits.std()
        logits = model(**inputs).logits[inputs["attention_mask"].bool()]
        model.classifier.bias[0] = (logits[:, 1:].amax(1) - logits[:, 0]).quantile(5 / 6)
    model.save_pretrained(output_directory)
    tokenizer.save_pretrained(output_directory)
    return output_directory


def build_gliner(
    output_directory: Path,
    texts: list[str],
    head_size: int = 512,
    tokenizer_directory: Path | None = None,
    **encoder_overrides: Any,
) -> Path:
    """Save a GLiNER, with logits shifted to give a realistic density of spans on `texts`."""
    import torch

    torch.manual_seed(0)
    config = {
        "model_name": str(tokenizer_directory or locate_encoder_tokenizer()),
        "encoder_config": DEBERTA_CONFIG | encoder_overrides,
        "hidden_size": head_size,
    }
    model = build_gliner_from_config(config, pretrained_backbone=False).eval()
    batch = model.collate_batch(model.prepare_batch(texts, LABELS)["input_x"], LABELS)
    span_layer = model.model.span_rep_layer.span_rep_layer.out_project[-1]
    label_layer = model.model.prompt_rep_layer[-1]
    with torch.no_grad():
        # The first dimension of the dot product becomes a constant, which is the shift.
        for layer in (span_layer, label_layer):
            layer.weight[0] = 0
            layer.bias[0] = 0
        logits = model.run_batch(batch).logits.flatten(1, 2)[batch["span_mask"]]
        scale = 8 / logits.std()
        span_layer.weight *= scale
        span_layer.bias *= scale
        span_layer.bias[0] = -scale * logits.quantile(0.995)
        label_layer.bias[0] = 1
    model.save_pretrained(output_directory, safe_serialization=True)
    return output_directory
