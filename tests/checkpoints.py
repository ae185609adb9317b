"""Test checkpoints, each built once from cached encoders with the real libraries."""

import atexit
import contextlib
import io
import os
import re
import shutil
import tempfile
import warnings
from functools import cache, wraps
from pathlib import Path

import ner_demo as ner
from ner_demo.adapters import checkpoints
from ner_demo.adapters.gliner.files import build_gliner_from_config
from ner_demo.adapters.onnx.probes import PROBE_SENTENCES
from ner_demo.data import SAMPLE
from ner_demo.io.serialize import to_json
from ner_demo.models import PINS, Checkpoint
from ner_demo.text.tags import encode_token_spans
from ner_demo.text.tokens import compute_token_spans, get_document_tokens
from ner_demo.training import TrainingConfig, convert_gold, finetune
from scripts.benchmark import random_models
from scripts.test_models import MINILM, MODERNBERT, SMOL, TOKENIZERS
from tests.support import make_document_row, make_trip_rows

LABELS = ["person", "location"]
SMALL_DEBERTA_CONFIG = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
SMALL_DEBERTA_CONFIG |= {"intermediate_size": 128, "position_buckets": 16, "initializer_range": 0.2}


@cache
def _get_root_directory():
    """Return NER_TEST_CHECKPOINTS, which parallel processes share, or a temporary directory."""
    if shared_directory := os.environ.get("NER_TEST_CHECKPOINTS"):
        return Path(shared_directory)
    directory = tempfile.mkdtemp(prefix="ner-demo-tests-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)


def cache_on_disk(build):
    """Wrap `build(directory, *arguments)` in a function of `arguments` that returns `directory`.

    `build` runs at most once for the same `arguments`, even across processes.
    """

    @cache
    @wraps(build)
    def get_directory(*arguments):
        from filelock import FileLock

        checkpoint_name = build.__name__.removeprefix("build_")
        directory = _get_root_directory() / "-".join([checkpoint_name, *arguments])
        completion_marker = Path(f"{directory}.complete")
        with FileLock(f"{directory}.lock"), warnings.catch_warnings(action="ignore"):
            if not completion_marker.exists():
                shutil.rmtree(directory, ignore_errors=True)
                output = io.StringIO()
                with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
                    build(directory, *arguments)
                completion_marker.touch()
        return directory

    return get_directory


def locate_cached_checkpoint(name):
    """Return the directory of the model `name` in the local hub cache."""
    return checkpoints.locate_checkpoint(Checkpoint(name), False, "encoder")


@cache_on_disk
def build_small_encoder(directory):
    """Save MiniLM's first two layers, which learn a few dozen sentences in seconds.

    It keeps a fifth of the vocabulary, since the embeddings would take most of the training time.
    """
    from transformers import AutoModel, AutoTokenizer, BertTokenizer

    tokenizer = AutoTokenizer.from_pretrained(locate_cached_checkpoint(MINILM))
    texts = [
        *PROBE_SENTENCES,
        *(row["text"] for row in make_trip_rows(20)),
        "New Delhi",
        SAMPLE.read_text("utf-8"),
    ]
    token_ids = {*range(6_000), *tokenizer(" ".join(texts), verbose=False).input_ids}
    token_ids.update(
        token_id for token, token_id in tokenizer.get_vocab().items() if re.fullmatch("##.", token)
    )
    retained_ids = sorted(token_ids)
    model = AutoModel.from_pretrained(locate_cached_checkpoint(MINILM), num_hidden_layers=2)
    embeddings = model.get_input_embeddings().weight.data[retained_ids]
    model.resize_token_embeddings(len(retained_ids)).weight.data.copy_(embeddings)
    model.save_pretrained(directory)
    tokens = tokenizer.convert_ids_to_tokens(retained_ids)
    vocabulary = {token: index for index, token in enumerate(tokens)}
    BertTokenizer(vocabulary, model_max_length=tokenizer.model_max_length).save_pretrained(
        directory
    )


@cache_on_disk
def build_training_rows(directory):
    """Convert three small gold splits to training rows."""
    edge_case_rows = [
        make_document_row("a", "Lima or Paris", ("Lima", "location"), ("Paris", "location")),
        make_document_row("f", "Paris or Lima", ("Lima", "location"), ("Paris", "location")),
        make_document_row("b", "Mary", ("Mary", "person")),
        make_document_row("c", "nothing to see here"),
        make_document_row(
            "d", "we flew to New Delhi with Anna", ("New Delhi", "location"), ("Anna", "person")
        ),
        make_document_row("e", "a " * 40 + "Lima", ("Lima", "location")),
    ]
    splits = []
    for name, split_rows in (
        ("train", make_trip_rows(27) + edge_case_rows),
        ("dev", make_trip_rows(10, 50)),
        ("test", make_trip_rows(10, 70)),
    ):
        path = directory.with_name(f"{name}.jsonl")
        path.write_text("\n".join(map(to_json, split_rows)), "utf-8")
        splits.append(ner.load_dataset(path))
    convert_gold(*splits, directory, str(build_small_encoder()))


@cache_on_disk
def build_gliner(directory):
    """Train a small GLiNER on the training rows."""
    config = TrainingConfig(epochs=25, batch_size=4, learning_rate=5e-5)
    finetune(build_training_rows(), str(build_small_encoder()), directory, config)


@cache_on_disk
def build_untrained_gliner(directory, architecture):
    """Save a GLiNER with a random head. `architecture` is `bi` or `token`."""
    import torch

    torch.manual_seed(0)
    config = {"model_name": str(build_small_encoder()), "hidden_size": 384}
    if architecture == "bi":
        config["labels_encoder"] = str(build_small_encoder())
    else:
        config["span_mode"] = "token_level"
    model = build_gliner_from_config(config, pretrained_backbone=True)
    if architecture == "token":
        model.model.scorer.out_mlp[-1].bias.data[:] = 0.1  # So that some spans pass 0.5.
    model.save_pretrained(directory)


@cache_on_disk
def build_deberta_gliner(directory):
    """Save a small DeBERTa GLiNER whose tokenizer, like DeBERTa-v3's, has no length limit."""
    random_models.build_gliner(
        directory, [row["text"] for row in make_trip_rows(20)], 64, **SMALL_DEBERTA_CONFIG
    )
    path = directory / "tokenizer_config.json"
    path.write_text(to_json(checkpoints.read_config(path) | {"model_max_length": int(1e30)}))


@cache_on_disk
def build_deberta_encoder(directory):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        **random_models.DEBERTA_CONFIG | SMALL_DEBERTA_CONFIG
    )
    transformers.AutoModel.from_config(config).save_pretrained(directory)
    tokenizer = transformers.AutoTokenizer.from_pretrained(random_models.locate_encoder_tokenizer())
    tokenizer.save_pretrained(directory)


@cache_on_disk
def build_small_classifier(directory, name):
    """Save a small random token classifier. `name` is the pin of a BERT, or `modernbert`."""
    dimensions = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32}
    dimensions |= {"initializer_range": 0.2}
    if name == "modernbert":
        save_random_classifier(
            MODERNBERT, directory, id2label={0: "O", 1: "B-PER", 2: "B-LOC"}, **dimensions
        )
    else:
        save_random_classifier(name, directory, num_hidden_layers=2, **dimensions)


@cache_on_disk
def build_modernbert_bi_gliner(directory):
    import torch

    torch.manual_seed(0)
    config = {"model_name": str(build_small_classifier("modernbert")), "hidden_size": 32}
    config |= {"labels_encoder": str(build_small_encoder())}
    build_gliner_from_config(config, pretrained_backbone=True).save_pretrained(directory)


@cache_on_disk
def build_streaming_gliner(directory):
    import torch

    torch.manual_seed(0)
    source = checkpoints.locate_checkpoint(
        Checkpoint(SMOL), False, "encoder", include_weights=False
    )
    decoder = checkpoints.read_config(source / "config.json")
    decoder |= {"hidden_size": 72, "intermediate_size": 64, "num_hidden_layers": 1, "head_dim": 8}
    config = {"model_type": "gliner_streaming_span", "model_name": str(source)}
    config |= {"decoder_config": decoder, "hidden_size": 64, "max_width": 3, "max_len": 60}
    build_gliner_from_config(config, pretrained_backbone=False).save_pretrained(directory)


@cache_on_disk
def build_gliner2(directory, architecture):
    """Save an untrained GLiNER2. The `boundary` architecture uses DeBERTa, as the pin does."""
    import gliner2
    import torch

    torch.manual_seed(0)
    head = {"boundary_head": {"enable_abstention": False}} if architecture == "boundary" else {}
    backbone = build_deberta_encoder() if architecture == "boundary" else build_small_encoder()
    config = gliner2.ExtractorConfig(str(backbone), architecture, **head)
    model = gliner2.AutoExtractor.from_config(config)
    if architecture == "span":  # An untrained count head may predict 0, which skips extraction.
        with torch.no_grad():
            model.count_pred[-1].bias[1] = 100
    model.save_pretrained(str(directory))


@cache_on_disk
def build_spacy_pipeline(directory):
    import spacy

    pipeline = spacy.blank("en")
    rules = [{"label": "LOC", "pattern": "Lima"}, {"label": "PERSON", "pattern": "Mary"}]
    pipeline.add_pipe("entity_ruler").add_patterns(rules)
    pipeline.to_disk(directory)


@cache_on_disk
def build_onnx_packages(directory, model_kind):
    """Export the model `model_kind` to an FP32 and an INT8 ONNX package."""
    from ner_demo.onnx_check import ParityGate, check_export

    dataset = ner.load_dataset(build_training_rows() / "test.gold.json")
    check_export(dataset, directory, resolve_model_name(model_kind), gate=ParityGate(0.1))


def resolve_model_name(model_kind):
    """Return the `load_model` name of `model_kind`, building its checkpoint if necessary."""
    return {
        "gliner": lambda: f"gliner:{build_gliner()}",
        "deberta": lambda: f"gliner:{build_deberta_gliner()}",
        "bi": lambda: f"gliner:{build_untrained_gliner('bi')}",
        "classifier": lambda: "hf:dslim/distilbert-NER",
    }[model_kind]()


def encode_gold_tags(gold_document, map_label=str):
    """Return the BIO tags of `gold_document`, with `map_label` applied to each label."""
    token_count = len(get_document_tokens(gold_document))
    token_spans = [
        (first, stop, map_label(label)) for first, stop, label in compute_token_spans(gold_document)
    ]
    return encode_token_spans(token_spans, token_count)


def _compute_subword_labels(gold_document, word_indices, tags):
    """Return the index in `tags` of each subword's gold tag, or -100 for a special token."""
    class_ids = [tags.index(tag) if tag in tags else 0 for tag in encode_gold_tags(gold_document)]
    return [-100 if index is None else class_ids[index] for index in word_indices]


@cache_on_disk
def build_tagger(directory, family):
    """Briefly train a tiny classifier with the published tokenizer and config of `family`."""
    import torch
    import transformers

    torch.manual_seed(0)
    name = next(name for name in TOKENIZERS if name.partition("/")[2].startswith(family))
    source = checkpoints.locate_checkpoint(
        Checkpoint(name), False, "encoder", include_weights=False
    )
    tags = ["O", *(f"{role}-{label}" for label in ("PER", "LOC", "ORG") for role in "BI")]
    dimensions = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.AutoConfig.from_pretrained(
        source, id2label=dict(enumerate(tags)), num_attention_heads=2, **dimensions
    )
    model = transformers.AutoModelForTokenClassification.from_config(config).train()
    tokenizer_options = {"add_prefix_space": True} if family == "roberta" else {}
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, **tokenizer_options)
    datasets = map(ner.load_dataset, ("wikigold", "uner-en-ewt:dev", "uner-de-pud"))
    documents = [sentence for dataset in datasets for sentence in dataset if sentence.entities]
    optimizer = torch.optim.Adam(model.parameters(), 0.02, fused=True)
    for step in range(60):
        batch = documents[step % 30 :: 30]
        words = [list(get_document_tokens(sentence)) for sentence in batch]
        inputs = tokenizer(words, is_split_into_words=True, padding=True, return_tensors="pt")
        labels = [
            _compute_subword_labels(sentence, inputs.word_ids(index), tags)
            for index, sentence in enumerate(batch)
        ]
        model(**inputs, labels=torch.tensor(labels)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(directory)
    # Save the tokenizer as it is published, without `tokenizer_options`.
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(directory)


def save_constant_tagger(classes, predicted_class):
    """Save in `./tagger` a SentencePiece model that tags every subword as `predicted_class`."""
    import transformers

    source = checkpoints.locate_checkpoint(
        Checkpoint(TOKENIZERS[2]), False, "encoder", include_weights=False
    )
    dimensions = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.AutoConfig.from_pretrained(
        source, id2label=dict(enumerate(classes)), **dimensions
    )
    model = transformers.AutoModelForTokenClassification.from_config(config)
    model.classifier.bias.data[classes.index(predicted_class)] = 50
    model.save_pretrained("tagger")
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained("tagger")


def save_random_classifier(name, directory, **config_overrides):
    """Save and return a random classifier with the config, dtype and tokenizer of `name`."""
    import torch
    import transformers

    torch.manual_seed(0)
    checkpoint = PINS[name].checkpoint if name in PINS else Checkpoint(name)
    source = checkpoints.locate_checkpoint(checkpoint, False, "encoder", include_weights=False)
    config = transformers.AutoConfig.from_pretrained(source, **config_overrides)
    model = transformers.AutoModelForTokenClassification.from_config(config)
    model.save_pretrained(directory)
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(directory)
    return model


@cache_on_disk
def build_privacy_filter(directory):
    dimensions = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 8}
    dimensions |= {"num_local_experts": 8, "sliding_window": 20, "initializer_range": 0.2}
    save_random_classifier("privacy-filter", directory, **dimensions)
