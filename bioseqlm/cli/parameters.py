"""Arguments and options that several commands share."""

import re
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Option
from typer.core import TyperCommand

from bioseqlm import options

_INPUT = "Reading the input"
_HARDWARE = "Hardware"
_LISTS = {
    **dict.fromkeys(("--layers", "--heads", "--repr_layers"), r"-?\d+"),
    "--include": "|".join(get_args(options.EsmPart)),
}


def _column(role: str) -> Any:
    return Option(metavar="NAME", help=f"A table's {role} column, if not '{role}'.", rich_help_panel=_INPUT)


Model = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A model's folder, an ESM-2 hub name, or esm2-8m, esm2-35m, esm2-150m, esm2-650m, esm2-3b.",
    ),
]
File = Annotated[
    Path, Argument(metavar="FILE", help="A sequence file or a table, plain or compressed; - for stdin.")
]
OutputFile = Annotated[str, Option("--output", "-o", metavar="FILE", help="The file to write.")]
OutputFolder = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write.")]
Force = Annotated[bool, Option("--force", help="Replace existing results.")]
Seed = Annotated[int, Option(help="Decides every random choice.")]
Identity = Annotated[
    float | None,
    Option(help="From which sequences are relatives. By default 0.3 for proteins, 0.8 for DNA and RNA."),
]
Device = Annotated[
    str, Option(help="cpu, cuda, cuda:N, or auto for a GPU if there is one.", rich_help_panel=_HARDWARE)
]
Devices = Annotated[
    int | None, Option(help="How many GPUs, or CPU processes, train together.", rich_help_panel=_HARDWARE)
]
Precision = Annotated[
    options.Precision,
    Option(help="auto is fp32 on a CPU and bf16 on a GPU.", case_sensitive=False, rich_help_panel=_HARDWARE),
]
Alphabet = Annotated[
    options.Alphabet | None,
    Option(
        help="What the sequences are, whatever their letters suggest.",
        case_sensitive=False,
        rich_help_panel=_INPUT,
    ),
]
TargetAlphabet = Annotated[
    options.Alphabet | None,
    Option(help="The same, for targets.", case_sensitive=False, rich_help_panel=_INPUT),
]
SequenceColumn = Annotated[str | None, _column("sequence")]
IdColumn = Annotated[str | None, _column("id")]
LabelColumns = Annotated[
    list[str] | None,
    Option(
        metavar="NAME",
        help="A table's label column, if not 'label'. For several: a,b,c or a pattern such as 'go_*'.",
        rich_help_panel=_INPUT,
    ),
]
SplitColumn = Annotated[str | None, _column("split")]
TargetColumn = Annotated[str | None, _column("target")]
VariantColumn = Annotated[str | None, _column("variant")]
MaskColumn = Annotated[str | None, _column("mask")]


class CommandWithLists(TyperCommand):
    """Reads `--layers 0 3 -1` and `--layers 0,3,-1`; Typer alone wants the flag before each value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        expanded: list[str] = []
        flag = ""
        for argument in args:
            value = _LISTS.get(flag)
            if value and re.fullmatch(f"({value})(,({value}))*,?", argument):
                if expanded[-1] == flag:
                    expanded.pop()
                expanded += [f"{flag}={part}" for part in argument.split(",") if part]
            else:
                expanded.append(argument)
                flag = argument.partition("=")[0]
        return super().parse_args(ctx, expanded)
