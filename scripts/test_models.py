"""Download the real models that the tests use under NER_LOCAL_CHECKS=1. About 1.5 GB."""

from ner_demo.adapters import checkpoints
from ner_demo.models import PINS, Checkpoint

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
#: BERT's, RoBERTa's and XLM-R's. Only their configs and tokenizers are needed.
TOKENIZERS = (
    "google-bert/bert-base-cased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
)

MODERNBERT = "answerdotai/ModernBERT-base"

if __name__ == "__main__":
    names = (MINILM, SMOL, "dslim/distilbert-NER")
    pins = (PINS[name].checkpoint for name in ("encoder", "encoder-uncased"))
    for checkpoint in (*pins, *map(Checkpoint, names)):
        print(checkpoints.locate_checkpoint(checkpoint, True, "encoder"))
    for checkpoint in (
        *map(Checkpoint, (*TOKENIZERS, MODERNBERT)),
        PINS["privacy-filter"].checkpoint,
    ):
        print(checkpoints.locate_checkpoint(checkpoint, True, "encoder", include_weights=False))
