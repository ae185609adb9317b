"""Construction of a trainable model with a span head or a token-classification head."""

from collections.abc import Iterable

from ..adapters import checkpoints, resolve_pins
from ..adapters.torch_runtime import require_device
from ..extras import import_optional
from ..messages.errors import InputError, require_choice
from ..models import PINS, Pin
from .config import HEADS, TrainingConfig
from .span_head import SpanTrainable
from .token_head import TokenTrainable
from .trainable import Trainable


def open_trainable(
    name: str,
    head: str,
    labels: Iterable[str],
    download: bool,
    recipe: TrainingConfig | None = None,
) -> Trainable:
    """Load `name`: a trained model with a `head` of that type, or an encoder that gets one."""
    require_choice("head", head, HEADS)
    recipe = recipe or TrainingConfig()
    is_model_name = name in PINS or name.startswith(("gliner:", "hf:"))
    pin = resolve_pins(name)[0] if is_model_name else Pin("hf", name)
    if head == "tokens" and pin.backend != "hf":
        raise InputError(
            f"{name} can't take `--head tokens`. Name a Hugging Face encoder with `--model`, such "
            "as sentence-transformers/all-MiniLM-L6-v2."
        )
    if pin.backend not in ("gliner", "hf"):
        raise InputError(f"{name} can't be trained. Name a GLiNER or a bare encoder.")
    checkpoint_directory = checkpoints.locate_checkpoint(pin.checkpoint, download, "train")
    import_optional("transformers", "train").set_seed(recipe.seed)
    require_device(recipe.device)
    if head == "tokens":
        return TokenTrainable(pin, checkpoint_directory, list(labels), recipe.ignore_case)
    return SpanTrainable(pin, checkpoint_directory, download)
