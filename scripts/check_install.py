"""Install the built wheel, the git checkout and each extra in clean environments, and use them.

Each gets the newest versions that its ranges allow, with no constraint, as a user would. It needs
uv, `unshare` and `ip`, and the models that `python -m scripts.test_models` downloads.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable
from pathlib import Path

from .benchmark.chat_server import serve_chat
from .test_models import MINILM

ROOT = Path(__file__).parent.parent
#: Runs the command that follows in a network namespace that has only loopback.
LOOPBACK_ONLY = [
    *("unshare", "--net", "--map-root-user"),
    *("sh", "-c", 'ip link set lo up && exec "$@"', "-"),
]
_BARE = (
    "evaluate --output run.json",
    "data list",
    "report run.json --output board.html",
)
#: For each extra, commands that need it and no other. Later ones use what earlier ones wrote.
_EXTRAS = {
    "data": [
        "data convert 0.jsonl 0.parquet",
        "evaluate --dataset 0.parquet",
        "-c from ner_demo.extras import import_hub; import_hub('data').hf_hub_download",
    ],
    "bench": ["bench plan.yaml"],
    "patterns": [
        "streaming --model patterns",
        "redact 0.jsonl --model patterns --output 0.clean.jsonl",
    ],
    "llm": [
        "quickstart --model llm:small --self-hosted CHAT_URL",
        "quickstart --model llm:hosted_vllm/small --self-hosted CHAT_URL",
    ],
    "spacy": [
        "-c import spacy; p = spacy.blank('en'); "
        "p.add_pipe('entity_ruler').add_patterns([dict(label='X', pattern='a')]); p.to_disk('s')",
        "quickstart --model spacy:s",
    ],
    "presidio": ["quickstart --model presidio:./s"],
    "ray": ["extract 0.jsonl --model rules --ray"],
    "encoder": ["quickstart --model encoder"],
    "pii": ["streaming"],
    "distill": ["distill --teacher rules --input trips.txt --epochs 12 --max-f1-drop 0.5"],
    "export": [
        "onnx_check --model hf:artifacts/distilled --dataset 3.jsonl --output onnx --max-f1-drop 1"
    ],
    "train": [
        f"training --train 0.jsonl --development 1.jsonl --test 2.jsonl --model {MINILM}",
        f"finetune artifacts/training --model {MINILM} --epochs 8",
    ],
    "gliner": ["quickstart --model gliner:artifacts/student"],
    "gliner2": [
        "-c import gliner2 as g; from ner_demo.adapters.checkpoints import locate_checkpoint, "
        f"Checkpoint; base = str(locate_checkpoint(Checkpoint({MINILM!r}), False, '')); "
        "g.AutoExtractor.from_config(g.ExtractorConfig(base, 'boundary')).save_pretrained('g2')",
        "quickstart --model gliner2:g2",
    ],
    "onnx": ["quickstart --model onnx:onnx/int8"],
}


def main() -> int:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    if unchecked := project["project"]["optional-dependencies"].keys() - _EXTRAS:
        sys.exit(f"No check uses these extras: {sorted(unchecked)}")
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.chdir(directory),
        serve_chat(latency_seconds=0) as chat_url,
    ):
        _write_inputs()
        _run_command(["uv", "build", "--out-dir", ".", ROOT])
        _run_command(["uv", "venv", "--python", sys.executable, "env"])
        (wheel,) = Path.cwd().glob("*.whl")
        typed = "-c from importlib.resources import read_text; read_text('ner_demo', 'py.typed')"
        _check_requirement(f"git+{ROOT.resolve().as_uri()}", _BARE)
        _check_requirement(str(wheel), [*_BARE, typed])
        for extra, commands in _EXTRAS.items():
            with_url = [command.replace("CHAT_URL", chat_url) for command in commands]
            _check_requirement(f"{wheel}[{extra}]", with_url)
    return 0


def _write_inputs() -> None:
    Path("plan.yaml").write_text("suites: {local: {files: 0.jsonl}}\nmodels: [rules]")
    Path("trips.txt").write_text("".join(f"Mary took trip {n} to Lima.\n" for n in range(40)))
    for index, text in enumerate(["Lima 0", "Lima 1", "Lima 2", "Mary took trip 99 to Lima."]):
        start = text.index("Lima")
        row = {"text": text, "entities": [{"start": start, "end": start + 4, "label": "LOC"}]}
        Path(f"{index}.jsonl").write_text(json.dumps(row))


def _check_requirement(requirement: str, commands: Iterable[str]) -> None:
    """`--exact` removes every other package, and keeps the bytecode of those that stay."""
    _run_command(["uv", "pip", "install", "--python", "env", "--exact", "--upgrade", requirement])
    for command in commands:
        if command.startswith("-c "):
            _run_command(["env/bin/python", "-c", command.removeprefix("-c ")])
        else:
            prefix = LOOPBACK_ONLY if "--ray" in command else []
            _run_command([*prefix, "env/bin/ner-demo", *command.split()])
    print(f"ok  {Path(requirement).name}", flush=True)


def _run_command(command: list[str | Path]) -> None:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")


if __name__ == "__main__":
    sys.exit(main())
