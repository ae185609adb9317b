"""Letter case as an input to an uncased encoder.

Each subword gets a capitalised and an upper-case variant, whose embedding is the original's plus a
learned embedding for that case. Once those sums are stored in one table, the student is an ordinary
cased model, which any library loads correctly.
"""

from typing import Any

from ..adapters.torch_runtime import torch


def add_case_embeddings(tokenizer: Any, model: Any) -> Any:
    """Add case embeddings to `model` in place, and return the tokenizer to use with it.

    Only an uncased WordPiece model is changed.
    """
    backend = tokenizer.backend_tokenizer
    is_uncased = getattr(backend.normalizer, "lowercase", False)
    if not is_uncased or type(backend.model).__name__ != "WordPiece":
        return tokenizer
    uncased_embeddings = model.get_input_embeddings()
    vocabulary = tokenizer.get_vocab()
    # By token ID: the ID of its uncased form, and its case (0 lower, 1 capitalised, 2 upper).
    uncased_ids = list(range(uncased_embeddings.num_embeddings))
    case_ids = [0] * uncased_embeddings.num_embeddings
    for subword, token_id in sorted(vocabulary.items(), key=lambda entry: entry[1]):
        letters = subword.removeprefix("##")
        for case_id, spelling in enumerate((letters.capitalize(), letters.upper()), 1):
            variant = subword.removesuffix(letters) + spelling
            if variant not in vocabulary and spelling.lower() == letters and letters[:1].isalpha():
                vocabulary[variant] = len(uncased_ids)
                uncased_ids.append(token_id)
                case_ids.append(case_id)
    model.set_input_embeddings(_create_cased_embeddings(uncased_embeddings, uncased_ids, case_ids))
    model.config.vocab_size = len(uncased_ids)
    strips_accents = backend.normalizer.strip_accents is not False
    return type(tokenizer)(
        vocab=vocabulary,
        do_lower_case=False,
        strip_accents=strips_accents,
        **tokenizer.special_tokens_map,
    )


def _create_cased_embeddings(
    uncased_embeddings: Any, uncased_ids: list[int], case_ids: list[int]
) -> Any:
    class CasedEmbeddings(torch.nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            # The names `plain` and `case` are keys in the checkpoints that a run resumes from.
            self.plain = uncased_embeddings
            self.case = torch.nn.Embedding(3, uncased_embeddings.embedding_dim, padding_idx=0)
            self.case.weight.data[1:].normal_(std=0.02)
            self.register_buffer("uncased_ids", torch.tensor(uncased_ids), persistent=False)
            self.register_buffer("case_ids", torch.tensor(case_ids), persistent=False)

        def forward(self, ids: Any) -> Any:
            return self.plain(self.uncased_ids[ids]) + self.case(self.case_ids[ids])

    return CasedEmbeddings()


def merge_case_embeddings(model: Any) -> None:
    """Replace the case embeddings of `model`, if any, with one equivalent embedding table."""
    embeddings = model.get_input_embeddings()
    if hasattr(embeddings, "case_ids"):
        table = embeddings(torch.arange(len(embeddings.case_ids), device=model.device)).detach()
        model.set_input_embeddings(torch.nn.Embedding.from_pretrained(table))
