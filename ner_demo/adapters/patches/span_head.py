"""A patch for the head that scores GLiNER's spans."""

from collections.abc import Iterator
from typing import Any

from ..torch_runtime import torch
from .dense import Replacement


def patch_span_head(model: Any) -> Iterator[Replacement]:
    """Yield replacements that avoid running the span head's linear layers once per span.

    The library runs two wide layers on each of the twelve spans per word. The first layer is the
    sum of a start term and an end term, so it can run once per word. The second is linear, so it
    can move to the other side of the dot product and run once per label.
    """
    network = getattr(model, "model", None)
    if type(network).__name__ not in ("UniEncoderSpanModel", "BiEncoderSpanModel"):
        return
    assert network is not None
    span_marker = network.span_rep_layer.span_rep_layer
    prompt_layer = network.prompt_rep_layer
    if type(span_marker).__name__ != "SpanMarkerV0":
        return
    first_layer, _, dropout, second_layer = span_marker.out_project
    hidden_size = second_layer.out_features
    project_prompts = prompt_layer.forward
    linear = torch.nn.functional.linear
    pad = torch.nn.functional.pad

    def embed_spans(word_embeddings: Any, span_indices: Any) -> Any:
        start_features = span_marker.project_start(word_embeddings).relu()
        start_terms = linear(start_features, first_layer.weight[:, :hidden_size], first_layer.bias)
        end_features = span_marker.project_end(word_embeddings).relu()
        end_terms = linear(end_features, first_layer.weight[:, hidden_size:])
        # An extra column of ones multiplies the second layer's bias, which `embed_labels` appends.
        start_terms = pad(start_terms, (0, 1), value=1.0)
        end_terms = pad(end_terms, (0, 1))
        batch_size = word_embeddings.size(0)
        word_count = word_embeddings.size(1)
        text_indices = torch.arange(batch_size, device=word_embeddings.device)[:, None]
        flat_end_indices = span_indices[:, :, 1] + word_count * text_indices
        hidden = end_terms.flatten(0, 1).index_select(0, flat_end_indices.flatten())
        hidden = hidden.view(batch_size, word_count, span_marker.max_width, -1)
        hidden = hidden + start_terms[:, :, None]
        return dropout(hidden.relu_())

    def embed_labels(prompt_embeddings: Any) -> Any:
        projected = project_prompts(prompt_embeddings)
        return torch.cat(
            [projected @ second_layer.weight, projected @ second_layer.bias[:, None]], dim=-1
        )

    yield span_marker, "forward", embed_spans
    yield prompt_layer, "forward", embed_labels
