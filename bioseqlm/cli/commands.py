"""The commands. One whose parameters are its function's own hands them on as `locals()`."""

import json
import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

import bioseqlm
from bioseqlm import options
from bioseqlm.cli import analysis_commands, display
from bioseqlm.cli import parameters as shared
from bioseqlm.errors import counted

log = logging.getLogger(__name__)

app = Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from bioseqlm.inference.runtime import describe_machine

        print(f"bioseqlm {bioseqlm.__version__}", *describe_machine(), sep="\n")
        raise Exit


@app.callback(epilog="Example: bioseqlm embed esm2-8m proteins.fasta -o proteins.h5")
def _root(
    version: Annotated[
        bool,
        Option(
            "--version",
            callback=_print_version,
            is_eager=True,
            help="Show the version and the kernels in use.",
        ),
    ] = False,
) -> None:
    """Language models for DNA, RNA and protein: pretrain, embed, fine-tune."""


@app.command(epilog="Example: bioseqlm demo -o my-demo")
def demo(
    output: shared.OutputFolder = Path("bioseqlm-demo"),
    max_minutes: Annotated[float, Option(help="The time to aim for.")] = options.DEMO_MINUTES,
    force: shared.Force = False,
) -> None:
    """Pretrain on a bundled genome, embed it, and learn to find its genes. Needs no network."""
    from bioseqlm.demo.steps import run_demo

    display.show_demo(run_demo(output, max_minutes, force), output)


@app.command(
    epilog="Example: bioseqlm pretrain genome.fasta.gz -o my-model --objective causal --max-minutes 5"
)
def pretrain(
    files: Annotated[
        list[Path], Argument(metavar="FILE...", help="Sequence files or tables, plain or compressed.")
    ],
    output: shared.OutputFolder,
    config: Annotated[
        str,
        Option(metavar="PRESET|FILE", help="A preset, a YAML file, or auto for a size that suits the time."),
    ] = options.CONFIG,
    objective: Annotated[
        options.ObjectiveName | None,
        Option(
            help="masked trains an encoder, causal a decoder, and denoise an encoder-decoder.",
            case_sensitive=False,
        ),
    ] = None,
    from_model: Annotated[
        str | None, Option("--from", metavar="MODEL", help="Continue this model, such as esm2-8m.")
    ] = None,
    valid: Annotated[
        Path | None, Option(metavar="FILE", help="Sequences to measure on. By default, some are held out.")
    ] = None,
    max_steps: Annotated[int | None, Option(help="End after so many steps.")] = None,
    max_minutes: Annotated[float | None, Option(help="End after so many minutes of training.")] = None,
    seed: shared.Seed = options.SEED,
    force: shared.Force = False,
    alphabet: shared.Alphabet = None,
    sequence_column: shared.SequenceColumn = None,
    precision: shared.Precision = options.PRECISION,
    device: shared.Device = options.DEVICE,
    devices: shared.Devices = None,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Also log for TensorBoard.")] = False,
) -> None:
    """Train a language model on your sequences. If it is stopped, the same command carries on."""
    if summary := bioseqlm.pretrain(**locals()):
        display.show_pretraining(summary)
        log.info("Saved the model in %s.", output)


@app.command(epilog="Example: bioseqlm evaluate my-model held-out.fasta --json")
def evaluate(
    model: shared.Model,
    file: shared.File,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    alphabet: shared.Alphabet = None,
    sequence_column: shared.SequenceColumn = None,
    precision: shared.Precision = options.PRECISION,
    device: shared.Device = options.DEVICE,
) -> None:
    """Measure how well a model predicts residues, beside baselines."""
    result = bioseqlm.evaluate(
        model, file, alphabet=alphabet, sequence_column=sequence_column, precision=precision, device=device
    )
    if as_json:
        print(json.dumps(result))
    else:
        display.show_evaluation(result)


@app.command(
    cls=shared.CommandWithLists,
    epilog="Example: bioseqlm embed esm2-8m proteins.fasta -o proteins.h5 --pool mean",
)
def embed(
    model: shared.Model,
    file: shared.File,
    output: shared.OutputFile,
    pool: Annotated[
        options.Pool,
        Option(help="none keeps a row per residue; the others, one per sequence.", case_sensitive=False),
    ] = options.POOL,
    layers: Annotated[
        list[int] | None, Option(metavar="N...", help="From 0, the input, up. The default is -1, the last.")
    ] = None,
    shard: Annotated[
        str | None,
        Option(metavar="I/N", help="Embed part I of N. Give every part the same input and output."),
    ] = None,
    force: shared.Force = False,
    alphabet: shared.Alphabet = None,
    sequence_column: shared.SequenceColumn = None,
    id_column: shared.IdColumn = None,
    precision: shared.Precision = options.PRECISION,
    device: shared.Device = options.DEVICE,
) -> None:
    """Embed every residue or sequence into one HDF5 file."""
    log.info("Saved the embeddings in %s.", bioseqlm.embed_file(**locals()))


@app.command(epilog="Example: bioseqlm finetune esm2-8m stability.csv -o stability-predictor")
def finetune(
    model: shared.Model,
    table: Annotated[
        Path,
        Argument(metavar="TABLE", help="With the columns sequence and label, or source and target."),
    ],
    output: shared.OutputFolder,
    method: Annotated[
        options.Method,
        Option(
            help="probe freezes the model, lora trains an adapter, full trains every weight, and auto keeps "
            "the best blend of these and the baselines.",
            case_sensitive=False,
        ),
    ] = options.METHOD,
    task: Annotated[
        options.TaskName | None,
        Option(
            metavar="TASK",
            help="classification, multi-label or regression, with residue- before it for labels on each "
            "residue. Inferred by default.",
            case_sensitive=False,
        ),
    ] = None,
    baselines: Annotated[
        str,
        Option(
            metavar="NAMES",
            help="Beside the cheap ones: auto for those that time allows, cheap for none, all, or any of "
            "word2vec,cnn,rnn,untrained.",
        ),
    ] = options.BASELINES,
    both_strands: Annotated[
        bool, Option("--both-strands", help="Learn from both strands of DNA, and predict the same for both.")
    ] = False,
    class_weights: Annotated[
        options.ClassWeights,
        Option(help="auto weights up rare classes halfway to balance.", case_sensitive=False),
    ] = options.CLASS_WEIGHTS,
    max_minutes: Annotated[float, Option(help="The time to aim for.")] = options.MINUTES,
    max_epochs: Annotated[int, Option(help="The most passes of lora and full.")] = options.FINETUNE_EPOCHS,
    learning_rate: Annotated[
        float | None, Option(help="For lora and full. The default suits the model's width.")
    ] = None,
    identity: shared.Identity = None,
    seed: shared.Seed = options.SEED,
    force: shared.Force = False,
    alphabet: shared.Alphabet = None,
    sequence_column: shared.SequenceColumn = None,
    id_column: shared.IdColumn = None,
    label_column: shared.LabelColumns = None,
    split_column: shared.SplitColumn = None,
    mask_column: shared.MaskColumn = None,
    target_column: shared.TargetColumn = None,
    target_alphabet: shared.TargetAlphabet = None,
    precision: shared.Precision = options.PRECISION,
    device: shared.Device = options.DEVICE,
) -> None:
    """Train a predictor of classes or numbers, per sequence or per residue; or a translator."""
    metrics = bioseqlm.finetune(**locals())
    if metrics["task"] == "translation":
        display.show_translator(metrics)
        log.info("Saved the translator in %s.", output)
    else:
        display.show_predictor(metrics)
        log.info("Saved the predictor in %s. Its report is %s.", output, output / "report.html")


@app.command(epilog="Example: bioseqlm predict stability-predictor new.fasta -o predictions.csv")
def predict(
    predictor: Annotated[Path, Argument(metavar="DIR", help="A folder that finetune wrote.")],
    file: shared.File,
    output: shared.OutputFile,
    with_identity: Annotated[
        bool, Option("--with-identity", help="Add each sequence's identity to its nearest training sequence.")
    ] = False,
    force: shared.Force = False,
    alphabet: shared.Alphabet = None,
    sequence_column: shared.SequenceColumn = None,
    id_column: shared.IdColumn = None,
    precision: shared.Precision = options.PRECISION,
    device: shared.Device = options.DEVICE,
) -> None:
    """Apply a predictor to new sequences, and write a CSV file."""
    bioseqlm.predict_file(**locals())
    log.info("Saved the predictions in %s.", output)


@app.command(epilog="Example: bioseqlm split proteins.fasta -o split.csv --identity 0.3")
def split(
    sequences: shared.File,
    output: shared.OutputFile,
    identity: shared.Identity = None,
    seed: shared.Seed = options.SEED,
    force: shared.Force = False,
    alphabet: shared.Alphabet = None,
    sequence_column: shared.SequenceColumn = None,
    id_column: shared.IdColumn = None,
) -> None:
    """Deal sequences into train, valid and test, with relatives on the same side."""
    bioseqlm.split(**locals())
    log.info("Saved the split in %s.", output)


@app.command(
    epilog="Example: bioseqlm generate my-model -o new.fasta -n 100 --prompt MKT --compare train.fasta"
)
def generate(
    model: shared.Model,
    output: shared.OutputFile,
    n: Annotated[int, Option("-n", help="How many sequences, or how many for each source.")] = 1,
    prompt: Annotated[
        str, Option(metavar="SEQ", help="A decoder continues it; an encoder fills its blanks, written _.")
    ] = "",
    source: Annotated[
        Path | None, Option(metavar="FILE", help="Sequences to translate, with a model fine-tuned on pairs.")
    ] = None,
    temperature: Annotated[
        float | None,
        Option(help="0 takes the likeliest residue. The default is 1, or 0 for one translation."),
    ] = None,
    top_k: Annotated[int | None, Option(help="Sample among so many of the likeliest.")] = None,
    top_p: Annotated[float, Option(help="Sample among the fewest that have this probability.")] = 1.0,
    min_length: Annotated[int, Option(help="For a decoder, with the prompt.")] = 1,
    max_length: Annotated[int | None, Option(help="For a decoder. By default, the model's context.")] = None,
    compare: Annotated[
        Path | None, Option(metavar="FILE", help="The training sequences, to flag copies of them.")
    ] = None,
    seed: shared.Seed = options.SEED,
    force: shared.Force = False,
    alphabet: shared.Alphabet = None,
    sequence_column: shared.SequenceColumn = None,
    id_column: shared.IdColumn = None,
    precision: shared.Precision = options.PRECISION,
    device: shared.Device = options.DEVICE,
) -> None:
    """Sample new sequences, fill blanks, or translate, and write a FASTA file."""
    log.info("Saved %s in %s.", counted(len(bioseqlm.generate(**locals())), "sequence"), output)


app.add_typer(analysis_commands.app)
