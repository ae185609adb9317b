"""The same sentences in each format, for timing its reader."""

import gzip
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import ner_demo as ner
from ner_demo.data.convert import save_dataset

from . import workloads
from .workloads import Sentence


def write_all_formats(sentences: list[Sentence], directory: Path) -> dict[str, Any]:
    """Write `sentences` in each format, and return the sources by format name, CoNLL first."""
    import datasets
    import pandas

    directory.mkdir()
    tagged = [
        list(zip(sentence[0], tags, strict=True))
        for sentence, tags in zip(sentences, workloads.to_tags(sentences, 1), strict=True)
    ]
    rows = workloads.to_dicts(sentences, 1)
    token_frame = pandas.DataFrame(
        [(index, *pair) for index, pairs in enumerate(tagged) for pair in pairs],
        columns=["sentence", "word", "tag"],
    )
    span_frame = pandas.DataFrame(
        [
            (row["document_id"], row["text"], span.get("start"), span.get("end"), span.get("label"))
            for row in rows
            for span in row["entities"] or [{}]
        ],
        columns=["id", "text", "start", "end", "label"],
    )
    lists = {
        "tokens": [sentence[0] for sentence in sentences],
        "ner_tags": workloads.to_tags(sentences, 1),
    }
    texts = {
        "CoNLL": workloads.to_conll(sentences, 1),
        "CSV of tokens": token_frame.to_csv(),
        "CSV of spans": span_frame.to_csv(),
        "CSV of lists": pandas.DataFrame(lists).to_csv(),
        "CoNLL-U": "\n".join(map(_format_conllu, tagged)),
        "sentence lines": "".join(" ".join(map("|".join, pairs)) + "\n" for pairs in tagged),
        "WebAnno": "".join(_format_webanno(sentences)),
        "PubTator": "\n".join(map(_format_pubtator, rows)),
        "BioC": f"<collection>{''.join(map(_format_bioc, rows))}</collection>",
    }
    sources: dict[str, Any] = {name: directory / name for name in texts}
    for name, text in texts.items():
        sources[name].write_text(text, "utf-8")
    sources |= {"CoNLL in gzip": directory / "a.gz", "DocBin": directory / "a.spacy"}
    sources["CoNLL in gzip"].write_bytes(gzip.compress(texts["CoNLL"].encode(), 1))
    save_dataset(ner.load_dataset(sources["CoNLL"]), sources["DocBin"])
    hub_dataset = datasets.Dataset.from_dict(lists)
    hub_dataset.save_to_disk(directory / "saved")
    return sources | {
        "save_to_disk": directory / "saved",
        "Dataset": hub_dataset,
        "DataFrame": token_frame,
    }


def _format_conllu(sentence: list[tuple[str, str]]) -> str:
    return "".join(
        f"{number}\t{word}\t{word.lower()}\tX\t_\t_\t0\tdep\t_\tNER={tag}\n"
        for number, (word, tag) in enumerate(sentence, 1)
    )


def _format_webanno(sentences: list[Sentence]) -> Iterator[str]:
    yield "#FORMAT=WebAnno TSV 3.3\n#T_SP=custom.Entity|value\n\n"
    offset = 0
    span_count = 0
    for number, (words, runs, _) in enumerate(sentences, 1):
        cells = ["_"] * len(words)
        for first, stop, label in runs:
            span_count += 1
            cells[first:stop] = [f"{label}[{span_count}]"] * (stop - first)
        starts = list(accumulate((len(word) + 1 for word in words), initial=offset))
        yield f"\n#Text={' '.join(words)}\n"
        for index, word in enumerate(words):
            offsets = f"{starts[index]}-{starts[index + 1] - 1}"
            yield f"{number}-{index + 1}\t{offsets}\t{word}\t{cells[index]}\n"
        offset = starts[-1]


def _format_pubtator(row: dict[str, Any]) -> str:
    document_id = row["document_id"]
    mentions = "".join(
        "{}\t{start}\t{end}\t{text}\t{label}\n".format(document_id, **span)
        for span in row["entities"]
    )
    return f"{document_id}|t|{row['text']}\n{document_id}|a|\n{mentions}"


def _format_bioc(row: dict[str, Any]) -> str:
    annotations = "".join(
        f'<annotation><infon key="type">{span["label"]}</infon><location offset="{span["start"]}" '
        f'length="{len(span["text"])}"/><text>{escape(span["text"])}</text></annotation>'
        for span in row["entities"]
    )
    passage = (
        f"<passage><offset>0</offset><text>{escape(row['text'])}</text>{annotations}</passage>"
    )
    return f"<document><id>{row['document_id']}</id>{passage}</document>\n"
