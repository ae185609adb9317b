"""What few-shot examples and `--align nearest` do for a small model on a real llama.cpp server."""

from collections.abc import Sequence

import ner_demo as ner
from ner_demo.adapters.llm.answers import AnswerProtocol
from ner_demo.adapters.settings import LlmOptions, Settings
from ner_demo.rendering.display import Table, format_decimal, format_interval_cell
from ner_demo.runs import Execution, Scoring, evaluate
from ner_demo.text.passage import Passage
from scripts.serve_smol import serve_model


def tabulate_prompting() -> Table:
    """Return F1 by shot count and alignment.

    Each reply is parsed with both alignments, so that nothing else differs between two rows.
    """
    corpus = ner.load_dataset("uner-en-ewt")
    annotated_documents = [document for document in corpus if document.entities]
    gold = ner.load_dataset(annotated_documents).select(sample=60)
    rows = []
    with serve_model() as url:
        for shots in (0, 3):
            options = LlmOptions(
                self_hosted=url,
                temperature=0,
                max_output_tokens=160,
                examples=ner.load_dataset("uner-en-ewt:dev"),
                shots=shots,
            )
            run = evaluate(
                gold,
                ["llm"],
                settings=Settings(llm=options),
                scoring=Scoring(invalid_spans="fp"),
                execution=Execution(warmups=0),
            )
            for align in ("strict", "nearest"):
                predictions, moved_count = _parse_replies(gold, run.records["llm"], align)
                score = ner.score(gold, predictions, invalid_spans="fp")
                f1_cells = [
                    format_decimal(score.micro().f1),
                    format_interval_cell(*score.interval()),
                ]
                counts = [str(score.counts.failed_count), str(moved_count)]
                rows.append([str(shots), align, *f1_cells, *counts])
    return Table(["shots", "align", "F1", "95% interval", "failed of 60", "moved"], rows, 2)


def _parse_replies(
    gold: ner.Dataset, records: Sequence[ner.Prediction], align: str
) -> tuple[list[ner.Prediction], int]:
    """Parse the stored replies with `align`. Return the predictions and the moved span count."""
    label_by_prompt = {prompt: label for label, prompt in gold.labels.items()}
    protocol = AnswerProtocol("words", False, "", align)
    predictions = []
    total_moved_count = 0
    for document, record in zip(gold, records, strict=True):
        if record.usage and record.status == "ok":
            passage = Passage.from_document(document)
            reply = record.usage["content"]
            parsed, moved_count = protocol.parse_answer(reply, passage, list(label_by_prompt))
            spans = [span._replace(label=label_by_prompt[span.label]) for span in parsed.entities]
            record = record._replace(entities=spans, rejected=parsed.rejected)
            total_moved_count += moved_count
        predictions.append(record)
    return predictions, total_moved_count
