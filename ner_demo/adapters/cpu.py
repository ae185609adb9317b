"""The CPU's instruction sets, which determine the speed and the results of INT8 kernels."""

import platform
import re
from collections.abc import Collection
from pathlib import Path
from typing import TypedDict

_RELEVANT_INSTRUCTION_SET = re.compile(
    r"avx2?|avx512f|avx512bw|avx512_?bf16|avx\w*vnni\w*|amx\w+|asimd(dp)?|i8mm|sve2?"
)


class CpuDescription(TypedDict):
    """A CPU's model name, and its instruction sets that affect inference."""

    name: str
    instruction_sets: list[str]


def describe_cpu() -> CpuDescription:
    """Describe this machine's CPU.

    Linux lists every instruction set. On other systems, only those that NumPy detects are known.
    """
    if (path := Path("/proc/cpuinfo")).exists():
        cpu_info = dict(
            re.findall(r"(?m)^(model name|flags|Features)\s*: (.*)$", path.read_text("utf-8"))
        )
        name = cpu_info.get("model name")
        flags = (cpu_info.get("flags") or cpu_info.get("Features", "")).split()
    else:
        from numpy._core._multiarray_umath import __cpu_features__ as features

        name = platform.processor()
        flags = [flag.lower() for flag in features if features[flag]]
    return {
        "name": name or platform.machine(),
        "instruction_sets": sorted(filter(_RELEVANT_INSTRUCTION_SET.fullmatch, flags)),
    }


def has_avx512_vnni() -> bool:
    """Return whether the CPU supports AVX-512 VNNI.

    Without it, PyTorch's INT8 matrix product is an unoptimized loop, ten times slower than FP32.
    """
    return not {"avx512_vnni", "avx512vnni"}.isdisjoint(describe_cpu()["instruction_sets"])


def has_exact_int8_sums(instruction_sets: Collection[str]) -> bool:
    """Return whether a CPU with `instruction_sets` sums INT8 products without saturation.

    x86 without VNNI adds pairs of INT8 products in 16 bits, which can saturate. Arm doesn't.
    """
    return any("vnni" in name or name.startswith("asimd") for name in instruction_sets)
