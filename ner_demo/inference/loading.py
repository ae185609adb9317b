"""Opens and loads a `Model`, from its name or from an object."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Protocol

from .. import adapters
from ..adapters.settings import LlmOptions, Settings
from ..core.dataset import Dataset
from ..data import load_dataset
from ..io.text import StrPath
from ..models import PINS
from .model import Model


class Extractor(Protocol):
    """A model of your own. docs/models.md has its optional attributes."""

    def extract(self, texts: list[str], labels: list[str], /) -> Any: ...


def load_model(
    model: str | Extractor | Any,
    *,
    threshold: float | Mapping[str, float] | None = None,
    device: str = "cpu",
    download: bool = False,
    nested: bool = False,
    windows: bool = False,
    words: str = "gold",
    decode: str | None = None,
    optimize: bool = True,
    dtype: str | None = None,
    max_length: int | None = None,
    model_encoding: str | None = None,
    allow_paid: bool = False,
    max_cost: float | None = None,
    self_hosted: str | None = None,
    concurrency: int | None = None,
    retries: int = LlmOptions.retries,
    answer_format: str = LlmOptions.answer_format,
    guidelines: str = "",
    temperature: float | None = None,
    max_output_tokens: int = LlmOptions.max_output_tokens,
    context_size: int | None = None,
    reasoning_effort: str | None = None,
    align: str = LlmOptions.align,
    examples: Dataset | StrPath | None = None,
    shots: int | None = None,
    seed: int = 0,
) -> Model:
    """Load a model, ready for `extract` and `pipe`.

    Args:
        model: A pin such as `encoder`, a `BACKEND:TARGET`, a union `A+B`, a loaded transformers
            pipeline or spaCy `Language`, or your own object.
        threshold: Keep the spans that score above this, or above one for each label. By default
            only zero-shot span models have one: 0.5, or what a student chose in training.
        device: `cpu`, `cuda`, `cuda:1`, `mps`, or `auto` for a GPU if there is one.
        download: Allow fetching a checkpoint that isn't cached.
        nested: Allow a span inside another.
        windows: Read a text that is too long in overlapping parts, instead of failing on it.
        words: `gold` gives the model a document's tokens if it has any, and `own` its raw text.
        decode: `argmax` or `viterbi`, for a token classifier. By default as its pin says.
        optimize: Use our faster paths through the libraries, each checked as the model loads.
        dtype: `float32`, `float16`, `bfloat16`, or `int8` for the experts of a sparse model. By
            default half precision on a GPU, and `float32` on a CPU.
        max_length: Lower the model's own limit to this many subwords.
        model_encoding: The encoding of a dictionary file, if it isn't UTF-8.
        allow_paid: For an LLM, as all below: allow requests that cost money, within small caps.
        max_cost: A ceiling in US dollars for this model's whole life. It lifts the caps.
        self_hosted: The URL of your own OpenAI-compatible server.
        concurrency: Requests at once: 16 with `max_cost`, and otherwise 1.
        retries: Further attempts after a transient error. A paid model needs `max_cost` for them.
        answer_format: Whether it locates mentions by numbered `words` or by `offsets`.
        guidelines: Your definitions of the labels, for the prompt.
        temperature: By default none is sent.
        max_output_tokens: The most tokens in one reply.
        context_size: The model's context in tokens, if neither LiteLLM nor the server knows it.
        reasoning_effort: How long a reasoning model thinks, from `none` to `xhigh`.
        align: With `nearest`, a mention at a wrong position moves to its nearest occurrence.
        examples: Gold to draw few-shot examples from: a dataset, a file or a catalog name.
        shots: How many examples. By default 5, if there are `examples`.
        seed: Decides which examples are drawn.

    Returns:
        The model, with its weights in memory.

    Raises:
        InputError: A setting is invalid, an extra is missing, or the model can't be loaded.
    """
    if not isinstance(examples, Dataset | None):
        examples = load_dataset(examples, download=download)
    llm = LlmOptions(
        allow_paid=allow_paid,
        max_cost=max_cost,
        self_hosted=self_hosted,
        concurrency=concurrency,
        retries=retries,
        answer_format=answer_format,
        guidelines=guidelines,
        temperature=temperature,
        max_output_tokens=max_output_tokens,
        context_size=context_size,
        reasoning_effort=reasoning_effort,
        align=align,
        examples=examples,
        shots=shots,
        seed=seed,
    )
    settings = Settings(
        threshold=threshold,
        device=device,
        download=download,
        nested=nested,
        windows=windows,
        words=words,
        decode=decode,
        optimize=optimize,
        llm=llm,
        model_encoding=model_encoding,
        dtype=dtype,
        max_length=max_length,
    )
    opened_model = open_model(model, settings)
    opened_model.load()
    return opened_model


def open_model(model: Any, settings: Settings) -> Model:
    """Find a model and read its labels and identity, without loading its weights.

    Args:
        model: As for `load_model`, or a `Model`, which takes the settings that aren't defaults.
        settings: How to load and run it.

    Returns:
        The model, which loads its weights when the first text needs them.

    Raises:
        InputError: The model can't be found, or is a `Model` that can't take `settings`.
    """
    if isinstance(model, Model):
        changes = settings.get_non_default_values()
        if changes.get("device") == "auto":
            del changes["device"]
        return model.with_settings(**changes)
    if not isinstance(model, str):
        return Model(*adapters.create_adapter_from_object(model, settings))
    if len(names := adapters.split_union_name(model)) > 1:
        from .union import Union

        parts = [open_model(name, settings) for name in names]
        return Model(model, Union(parts), replace(settings, device=_get_device(parts)), model)
    if (pin := PINS.get(model)) and pin.backend == "pii":
        from .pii import PiiDetector

        part_settings = replace(settings, threshold=None, windows=True, words="own")
        names = ["patterns", *pin.target.split()]
        parts_by_name = {name: open_model(name, part_settings) for name in names}
        device = _get_device(parts_by_name.values())
        return Model(model, PiiDetector(parts_by_name), replace(settings, device=device), model)
    if settings.device == "auto":
        settings = replace(settings, device=adapters.select_device_for_model(model))
    return Model(model, adapters.create_adapter(model, settings), settings, model)


def _get_device(parts: Iterable[Model]) -> str:
    """Return the first device of `parts` that isn't the CPU, or else the CPU."""
    return max((part.settings.device for part in parts), key=lambda device: device != "cpu")
