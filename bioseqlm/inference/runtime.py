"""Where a model runs, and in which precision."""

import logging
from dataclasses import dataclass
from typing import Literal

import torch

from bioseqlm.errors import BioseqlmError, check_choice, counted
from bioseqlm.nn.kernels import chosen_kernels
from bioseqlm.nn.products import cpu_routine
from bioseqlm.options import Precision

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: Literal["fp32", "bf16"]

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.precision == "bf16" else torch.float32

    def __str__(self) -> str:
        return f"{self.precision} on {self.device}"


def choose_runtime(device: str, precision: Precision) -> Runtime:
    check_choice("precision", precision, Precision)
    chosen = _choose_device(str(device))
    if precision == "auto":
        # GPUs before Ampere only emulate bf16.
        suits_bf16 = chosen.type == "cuda" and torch.cuda.get_device_capability(chosen) >= (8, 0)
        return Runtime(chosen, "bf16" if suits_bf16 else "fp32")
    if precision == "bf16" and chosen.type == "cpu" and not _cpu_has_bf16():
        log.warning("This CPU has no bf16 instructions, so bf16 will be no faster than fp32.")
    return Runtime(chosen, precision)


def describe_machine() -> list[str]:
    kernels = chosen_kernels()
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    return [
        f"torch {torch.__version__}, {counted(torch.get_num_threads(), 'thread')}",
        f"CPU attention and norm: {f'compiled ({kernels.instruction_set})' if kernels else 'torch'}",
        f"CPU matrix products: {cpu_routine(torch.float32)} in fp32, {cpu_routine(torch.bfloat16)} in bf16",
        f"GPU: {', '.join(gpus) or 'none'}",
    ]


def _choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    gpu = "cuda:0" if name == "cuda" else name
    if gpu not in gpus:
        raise BioseqlmError(
            f"There is no device {name!r} here. Choose from: {', '.join(['auto', 'cpu', *gpus])}."
        )
    return torch.device(gpu)


def _cpu_has_bf16() -> bool:
    features = torch.cpu.get_capabilities()
    return any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
