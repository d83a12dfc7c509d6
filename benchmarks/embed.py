"""ESM-2 embedding on the CPU: bioseqlm beside transformers, ONNX Runtime and OpenVINO.

The last two run if the extra `peers` is installed. Each contender lives in a process of its own, and
they take turns on small groups of proteins, so that a machine whose speed drifts slows all alike.
"""

import multiprocessing
import resource
import sys
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import contenders
import numpy as np
from common import cpu_name, natural_proteins, parser_with_data, print_table

GROUP = 24  # proteins in a turn
REFERENCE = "transformers, eager, batch 1"
_embed: contenders.Embedder  # in a contender's process


@dataclass
class Entry:
    name: str
    precision: str
    process: ProcessPoolExecutor
    seconds: float = 0.0
    error: float = 0.0
    cosine: float = 1.0


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def start(build: Callable[[], contenders.Embedder], warm_up: list[str]) -> None:
    global _embed
    _embed = build()
    _embed(warm_up)


def take_turn(proteins: list[str]) -> tuple[float, np.ndarray]:
    started = time.perf_counter()
    results = _embed(proteins)
    return time.perf_counter() - started, np.concatenate(results)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def facts(model: str) -> dict[str, Any]:
    import torch

    import bioseqlm
    from bioseqlm.inference.runtime import describe_machine

    loaded = bioseqlm.load(model)
    return {
        "repository": loaded.name,
        "layers": loaded.config.layers,
        "width": loaded.config.width,
        "threads": torch.get_num_threads(),
        "machine": describe_machine(),
    }


def product_rate(precision: str) -> float:
    """Operations per second in a large matrix product, by the fastest routine at hand."""
    import torch

    from bioseqlm.nn.linear import Linear
    from bioseqlm.nn.products import FrozenLinear

    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    layer, x = Linear(640, 1920, bias=False), torch.randn(1152, 640)
    routines = [partial(layer, x), partial(FrozenLinear(layer, torch.device("cpu"), dtype), x.to(dtype))]
    with torch.inference_mode():
        seconds = min(np.median(timeit.repeat(routine, number=1, repeat=9)) for routine in routines)
    return 2 * x.numel() * layer.out_features / seconds


def builders(about: dict[str, Any], precision: str, exported: Path | None) -> dict[str, Callable[[], Any]]:
    repository, threads = about["repository"], about["threads"]
    transformers = partial(contenders.transformers, repository, precision)
    found = {
        REFERENCE: partial(transformers, "eager", 1),
        "transformers, SDPA, batch 1": partial(transformers, "sdpa", 1),
        "transformers, SDPA, sorted batches of 4": partial(transformers, "sdpa", 4),
    }
    if exported:
        found["OpenVINO"] = partial(contenders.openvino, exported, threads, precision)
        if precision == "fp32":
            found["ONNX Runtime"] = partial(contenders.onnx_runtime, exported, threads)
    return found | {"bioseqlm": partial(contenders.ours, repository, precision)}


def race(entries: list[Entry], proteins: list[str], probe: ProcessPoolExecutor) -> dict[str, float]:
    """Fill in the entries; the first is the reference. Returns the matrix-product rate by precision."""
    rates: dict[str, list[float]] = {entry.precision: [] for entry in entries}
    for first in range(0, len(proteins), GROUP):
        reference = None
        for entry in entries:
            time.sleep(0.2)  # the last contender's threads spin for a moment
            seconds, rows = entry.process.submit(take_turn, proteins[first : first + GROUP]).result()
            reference = rows if reference is None else reference
            cosines = np.vecdot(rows, reference) / np.sqrt(
                np.vecdot(rows, rows) * np.vecdot(reference, reference)
            )
            entry.seconds += seconds
            entry.error = max(entry.error, np.abs(rows - reference).max())
            entry.cosine = min(entry.cosine, cosines.min())
        for precision, measured in rates.items():
            measured.append(probe.submit(product_rate, precision).result())
    return {precision: float(np.median(measured)) for precision, measured in rates.items()}


def report(entries: list[Entry], lengths: np.ndarray, about: dict[str, Any], rates: dict[str, float]) -> None:
    tokens, width = lengths + 2, about["width"]
    operations = about["layers"] * (24 * width**2 * tokens.sum() + 4 * width * (tokens**2).sum())
    for precision, rate in rates.items():
        *peers, ours = group = [entry for entry in entries if entry.precision == precision]
        print(
            f"\n{about['repository']} in {precision}: {len(lengths)} proteins, {lengths.sum():,} residues\n"
        )
        print_table(
            ["", "residues/s", "bioseqlm's lead", "largest error", "worst cosine", "peak MB"],
            (
                [
                    entry.name,
                    f"{lengths.sum() / entry.seconds:,.0f}",
                    f"{entry.seconds / ours.seconds:.2f}x",
                    f"{entry.error:.1e}",
                    f"{entry.cosine:.5f}",
                    f"{entry.process.submit(peak_megabytes).result():,.0f}",
                ]
                for entry in group
            ),
        )
        best = min(entry.seconds for entry in peers if entry.name.startswith("transformers"))
        print(f"\nAgainst transformers' best: {best / ours.seconds:.2f}x.")
        print(f"Against the fastest peer: {min(entry.seconds for entry in peers) / ours.seconds:.2f}x.")
        share = operations / ours.seconds / rate
        print(f"Share of the matrix-product rate, {rate / 1e9:.0f} G-op/s: {share:.0%}.")


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("--model", default="esm2-8m")
    parser.add_argument("--proteins", type=int, default=120)
    parser.add_argument("--bf16", action="store_true", help="also in bf16; slow without bf16 instructions")
    arguments = parser.parse_args()
    proteins = sorted(natural_proteins(arguments.data, arguments.proteins), key=len)

    with ExitStack() as stack:
        probe = stack.enter_context(new_process())
        about = probe.submit(facts, arguments.model).result()
        print(cpu_name(), *about["machine"], sep="\n")
        exported = None
        if all(map(find_spec, ("onnxscript", "onnxruntime", "openvino"))):
            exported = Path(stack.enter_context(TemporaryDirectory()), "esm2.onnx")
            probe.submit(contenders.export_onnx, about["repository"], exported).result()
        else:
            print("Without ONNX Runtime and OpenVINO; `pip install '.[peers]'` adds them.")

        entries = []
        for precision in ("fp32", "bf16") if arguments.bf16 else ("fp32",):
            for name, build in builders(about, precision, exported).items():
                process = stack.enter_context(new_process())
                try:
                    process.submit(start, build, proteins[:: len(proteins) // 3 + 1]).result()
                except NotImplementedError as reason:
                    print(f"Without {name} in {precision}: {reason}.")
                else:
                    entries.append(Entry(name, precision, process))
        report(entries, np.array(list(map(len, proteins))), about, race(entries, proteins, probe))


if __name__ == "__main__":
    main()
