"""An offline smoke check: each command that needs no model and no extra, on the bundled sample."""

import contextlib
import io
import sys
import tempfile

from ner_demo.__main__ import main as ner_demo
from ner_demo.data import SAMPLE

_STEPS = (
    "data list",
    "data convert SAMPLE gold.jsonl",
    "data check gold.jsonl",
    "quickstart --model rules",
    "extract gold.jsonl --model rules --output found.jsonl",
    "evaluate --dataset gold.jsonl --predictions found.jsonl --models rules --output run.json",
    "evaluate --dataset gold.jsonl --predictions found.jsonl --models rules --baseline run.json",
    "analyze run.pred.jsonl",
    "report run.json --output board.html board.md board.csv",
    "streaming --model rules --measure gold.jsonl",
)


def main() -> int:
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for step in _STEPS:
            output = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
            with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
                status = ner_demo(
                    [str(SAMPLE) if word == "SAMPLE" else word for word in step.split()]
                )
            print(f"{'FAILED' if status else 'ok':<8}{step}")
            if status:
                output.seek(0)
                print(output.read())
                return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
