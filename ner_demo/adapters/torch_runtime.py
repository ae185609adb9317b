"""Device and dtype handling that the PyTorch backends share."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ..extras import LazyModule
from .cpu import has_avx512_vnni
from .errors import LoadError
from .settings import Settings

torch = LazyModule("torch", "encoder")
#: The `model_type` of each mixture-of-experts architecture that has an optimized path.
SPARSE_MODEL_TYPES = ("openai_privacy_filter",)
HALF_DTYPES = ("float16", "bfloat16")


def select_device() -> str:
    """Return the first available device of "cuda", "mps" and "cpu"."""
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def select_dtype(
    settings: Settings, config: Mapping[str, Any], pinned_dtype: str | None = None
) -> str:
    """Return `settings.dtype`, or the default for `settings.device`.

    The default on a GPU is half precision: bfloat16 if the model was saved in it, since float16
    could overflow, and otherwise float16, which is more precise. The default on a CPU is
    `pinned_dtype` if that is faster than FP32 on this CPU, and otherwise float32.

    Raises:
        LoadError: The dtype is int8, but the model isn't a sparse model on a CPU.
    """
    is_cpu = settings.device.startswith("cpu")
    if pinned_dtype == "int8" and not has_avx512_vnni():
        pinned_dtype = None
    if is_cpu:
        default_dtype = pinned_dtype or "float32"
    else:
        saved_dtype = config.get("dtype") or config.get("torch_dtype")
        default_dtype = "bfloat16" if saved_dtype == "bfloat16" else "float16"
    dtype = settings.dtype or default_dtype
    if dtype == "int8" and not (is_cpu and config.get("model_type") in SPARSE_MODEL_TYPES):
        raise LoadError(
            "`--dtype int8` is for the experts of a sparse model on a CPU. For any other model, "
            "python -m ner_demo.onnx_check makes an INT8 package."
        )
    return dtype


def require_device(device: str) -> None:
    """Raise `LoadError` unless PyTorch can allocate a tensor on `device`."""
    try:
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise LoadError(f"`--device {device}` can't be used here ({cause}). Try cpu.") from None


def has_native_bfloat16(device: str) -> bool:
    """Return whether `device` has bfloat16 instructions. Emulated bfloat16 is slower than FP32."""
    if device.startswith("cuda"):
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def prepare_for_inference(model: Any, device: str) -> None:
    """Move `model` to `device`, set evaluation mode and disable gradients."""
    require_device(device)
    model.to(device).eval().requires_grad_(False)


def convert_to_half(model: Any, dtype: str) -> None:
    """Convert `model` to `dtype` in place, if that is a half-precision type.

    Unlike `model.to(dtype)`, it leaves in FP32 what transformers does when it loads a model in
    `dtype`: rotary frequencies, and the parameters that the architecture lists.
    """
    if dtype not in HALF_DTYPES:
        return
    fp32_names = {"inv_freq"}
    for module in model.modules():
        fp32_names.update(getattr(module, "_keep_in_fp32_modules_strict", None) or ())
        if dtype == "float16":
            fp32_names.update(getattr(module, "_keep_in_fp32_modules", None) or ())
    fp32_pattern = re.compile(rf"(?:^|[._])(?:{'|'.join(fp32_names)})(?:\.|$)")
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if tensor.is_floating_point() and not fp32_pattern.search(name):
            tensor.data = tensor.data.to(getattr(torch, dtype))
    for module in model.modules():
        if isinstance(module, torch.nn.RNNBase):  # cuDNN needs its weights in one block.
            module.flatten_parameters()


@contextlib.contextmanager
def quiet_transformers(transformers: Any) -> Iterator[None]:
    """Suppress load reports and progress bars. The caller checks for missing weights itself."""
    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    had_progress_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()
