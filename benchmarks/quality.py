"""What `pretrain` reaches with default settings in a few minutes, beside its baselines."""

from pathlib import Path
from tempfile import TemporaryDirectory

from common import cpu_name, parser_with_data, print_table
from corpora import TASKS, Task

import bioseqlm

MINUTES = {"dna": 5, "protein": 10, "rna": 1}


def measure(task: Task) -> list[str]:
    output, minutes = task.train.with_name(task.name), MINUTES[task.name]
    summary = bioseqlm.pretrain(
        task.train, output, objective=task.objective, valid=task.tune, max_minutes=minutes, device="cpu"
    )
    result = bioseqlm.evaluate(output, task.test, device="cpu")
    ngram, unigram = (result["baselines"][name] for name in ("ngram", "unigram"))
    return [
        f"{task.name}, {task.unit}",
        f"{minutes}",
        f"{summary['parameters']:,}",
        f"{summary['tokens'] / summary['seconds']:,.0f}",
        f"{result[task.unit]:.3f}",
        f"{ngram[task.unit]:.3f} (order {ngram['order']})",
        f"{unigram[task.unit]:.3f}",
    ]


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(MINUTES))
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        rows = [measure(TASKS[name](arguments.data, Path(folder))) for name in arguments.tasks]
    print(cpu_name())
    print_table(["task", "minutes", "parameters", "tokens/s", "bioseqlm", "n-gram", "unigram"], rows)


if __name__ == "__main__":
    main()
