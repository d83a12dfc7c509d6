"""Do we reach, in a third of the time, the held-out loss of a transformers model trained with AdamW?

Short trials choose the peer's learning rate for each size, and a longer one each chooses between the sizes.
Those are judged on the tuning sequences. We run with default settings. The sides take turns, seed by seed.
"""

import json
from dataclasses import asdict
from pathlib import Path
from statistics import mean, stdev
from tempfile import TemporaryDirectory

from common import cpu_name, parser_with_data, print_table
from corpora import TASKS, Task
from peer import BATCH_TOKENS, USES_BF16, Shape, train_peer

import bioseqlm
from bioseqlm.sequences.corpus_cache import cached_corpus
from bioseqlm.sequences.reading import ReadingOptions

SHAPES = (Shape(3, 64), Shape(4, 128))
LEARNING_RATES = (0.0003, 0.001, 0.003, 0.009)
TRIAL_SHARE = 0.04  # of the peer's time
SIZE_TRIAL_SHARE = 0.15


def run_peer(
    task: Task, shape: Shape, rate: float, minutes: float, seed: int, on: Path
) -> tuple[float, float]:
    """Its score, and its tokens per second."""
    corpus = cached_corpus(task.train, None, ReadingOptions())
    model, speed = train_peer(shape.config(task.objective), corpus, rate, minutes, seed)
    score = bioseqlm.evaluate(model, on, device="cpu")[task.unit]
    print(f"transformers {shape}, rate {rate}, {minutes:.2g} min, {on.stem}: {score:.4f}", flush=True)
    return score, speed


def run_ours(task: Task, minutes: float, seed: int, **settings: object) -> tuple[float, float]:
    output = task.train.with_name("model")
    summary = bioseqlm.pretrain(
        task.train,
        output,
        objective=task.objective,
        valid=task.tune,
        max_minutes=minutes,
        seed=seed,
        device="cpu",
        force=True,
        **settings,
    )
    score = bioseqlm.evaluate(output, task.test, device="cpu")[task.unit]
    print(f"bioseqlm, {summary['parameters']:,} parameters, {minutes:.2g} min: {score:.4f}", flush=True)
    return score, summary["tokens"] / summary["seconds"]


def tune_peer(task: Task, minutes: float) -> tuple[Shape, float]:
    def best_rate(shape: Shape) -> float:
        trial = TRIAL_SHARE * minutes
        return min(LEARNING_RATES, key=lambda rate: run_peer(task, shape, rate, trial, 0, task.tune)[0])

    candidates = [(shape, best_rate(shape)) for shape in SHAPES]
    return min(
        candidates, key=lambda pair: run_peer(task, *pair, SIZE_TRIAL_SHARE * minutes, 0, task.tune)[0]
    )


def speeds_at_equal_architecture(task: Task, shape: Shape, rate: float) -> list[float]:
    """Theirs and ours: the same layers, optimiser and batch size, and our default precision."""
    config = task.train.with_name("equal.yaml")
    training = {
        "batch_tokens": BATCH_TOKENS,
        "optimizer": "adamw",
        "learning_rate": rate,
        "masked_share": 0.15,
    }
    config.write_text(json.dumps({"model": asdict(shape.config(task.objective)), "training": training}))
    return [run_peer(task, shape, rate, 0.25, 0, task.tune)[1], run_ours(task, 0.25, 0, config=config)[1]]


def compare(task: Task, minutes: float, seeds: int) -> list[str]:
    shape, rate = tune_peer(task, minutes)
    scores = [
        (run_peer(task, shape, rate, minutes, seed, task.test)[0], run_ours(task, minutes / 3, seed)[0])
        for seed in range(seeds)
    ]
    sides = [f"{mean(side):.4f} ± {stdev(side):.4f}" for side in zip(*scores, strict=True)]
    speeds = [f"{speed:,.0f}" for speed in speeds_at_equal_architecture(task, shape, rate)]
    return [f"{task.name}, {task.unit}", f"{shape}, rate {rate}", *sides, *speeds]


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=["protein", "dna"])
    parser.add_argument("--minutes", type=float, default=10, help="for the peer")
    parser.add_argument("--seeds", type=int, choices=range(2, 11), default=3)
    arguments = parser.parse_args()
    print(f"{cpu_name()}; the peer trains in {'bf16' if USES_BF16 else 'fp32'}")
    with TemporaryDirectory() as folder:
        tasks = [TASKS[name](arguments.data, Path(folder)) for name in arguments.tasks]
        rows = [compare(task, arguments.minutes, arguments.seeds) for task in tasks]
    times = f"transformers, {arguments.minutes:g} min", f"bioseqlm, {arguments.minutes / 3:.2g} min"
    print_table(["task", "the peer", *times, "their tokens/s", "ours, at equal architecture"], rows)


if __name__ == "__main__":
    main()
