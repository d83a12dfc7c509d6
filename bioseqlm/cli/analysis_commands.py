"""The commands that question a trained model, or hand its work to other tools."""

import json
import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import bioseqlm
from bioseqlm import options
from bioseqlm.cli import display
from bioseqlm.cli import parameters as shared

log = logging.getLogger(__name__)

app = Typer()


@app.command(epilog="Example: bioseqlm score esm2-8m wildtype.fasta -o scores.csv --variants variants.csv")
def score(
    model: shared.Model,
    wild_type: Annotated[
        Path, Argument(metavar="WILDTYPE", help="A FASTA file with one sequence; for a VCF file, the genome.")
    ],
    output: shared.OutputFile,
    variants: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="A table, list, FASTA or VCF file; or A24G,L30P. By default every substitution, with a "
            "heat map.",
        ),
    ] = None,
    method: Annotated[
        options.ScoringMethod,
        Option(
            metavar="NAME",
            help="masked-marginals (the default), wildtype-marginals or pseudo-likelihood; for a "
            "decoder, likelihood.",
            case_sensitive=False,
            show_default=False,
        ),
    ] = options.METHOD,
    homologs: Annotated[
        Path | None,
        Option(metavar="FILE", help="An alignment or unaligned sequences, whose profile is blended in."),
    ] = None,
    profile_weight: Annotated[
        float | None,
        Option(help="The profile's share of the score. By default a half, or less with few homologues."),
    ] = None,
    offset: Annotated[int, Option(help="Added to the variants' positions to give those in WILDTYPE.")] = 0,
    both_strands: Annotated[
        bool, Option("--both-strands", help="Average over both strands, as for a VCF file.")
    ] = False,
    force: shared.Force = False,
    variant_column: shared.VariantColumn = None,
    alphabet: shared.Alphabet = None,
    precision: shared.Precision = options.PRECISION,
    device: shared.Device = options.DEVICE,
) -> None:
    """Score variants with no training: how much likelier is each than the wild type?"""
    bioseqlm.score(**locals())
    _say_saved(output, has_picture=variants is None)


@app.command(epilog="Example: bioseqlm contacts esm2-35m proteins.fasta -o contacts.csv")
def contacts(
    model: shared.Model,
    file: shared.File,
    output: shared.OutputFile,
    min_probability: Annotated[float, Option(help="Leave less likely pairs out of the table.")] = 0.0,
    force: shared.Force = False,
    alphabet: shared.Alphabet = None,
    sequence_column: shared.SequenceColumn = None,
    id_column: shared.IdColumn = None,
    precision: shared.Precision = options.PRECISION,
    device: shared.Device = options.DEVICE,
) -> None:
    """Predict which residues touch, from ESM-2's attention: a table and a picture."""
    bioseqlm.contacts_file(**locals())
    _say_saved(output)


@app.command(
    cls=shared.CommandWithLists,
    epilog="Example: bioseqlm attention esm2-8m wildtype.fasta -o attention.png --layers 1 6 --heads 1 2",
)
def attention(
    model: shared.Model,
    sequence: shared.File,
    output: shared.OutputFile,
    layers: Annotated[
        list[int] | None, Option(metavar="N...", help="From 1. The default is -1, the last.")
    ] = None,
    heads: Annotated[list[int] | None, Option(metavar="N...", help="From 1. The default is all.")] = None,
    kind: Annotated[
        options.AttentionKind,
        Option(help="An encoder-decoder also attends in its decoder, and across.", case_sensitive=False),
    ] = options.ATTENTION_KIND,
    target: Annotated[
        Path | None, Option(metavar="FILE", help="What the decoder reads, if not the sequence itself.")
    ] = None,
    id: Annotated[str | None, Option(help="Which of the file's sequences to draw.")] = None,
    force: shared.Force = False,
    alphabet: shared.Alphabet = None,
    precision: shared.Precision = options.PRECISION,
    device: shared.Device = options.DEVICE,
) -> None:
    """Draw chosen attention heads for one sequence."""
    bioseqlm.attention(**locals())
    log.info("Saved %s.", output)


@app.command(epilog="Example: bioseqlm project proteins.h5 -o map.png --table families.csv --color-by family")
def project(
    embeddings: Annotated[Path, Argument(metavar="FILE", help="An embedding file that embed wrote.")],
    output: shared.OutputFile,
    method: Annotated[
        options.Projection,
        Option(help="pca keeps large distances, and tsne neighbourhoods.", case_sensitive=False),
    ] = options.PROJECTION,
    table: Annotated[
        Path | None, Option(metavar="FILE", help="With the ids and a column to colour by.")
    ] = None,
    color_by: Annotated[str | None, Option(metavar="NAME", help="That column, if not 'label'.")] = None,
    seed: shared.Seed = options.SEED,
    force: shared.Force = False,
    id_column: shared.IdColumn = None,
) -> None:
    """Draw embedded sequences in two dimensions, and write their coordinates."""
    bioseqlm.project(**locals())
    _say_saved(output)


@app.command(epilog="Example: bioseqlm export proteins.h5 -o by-id.h5")
def export(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="An embedding file; or a model or predictor shaped like ESM-2.")
    ],
    output: Annotated[
        str,
        Option(
            "--output",
            "-o",
            metavar="PATH",
            help="For embeddings .h5, .npz, .csv, .tsv or .parquet. For a model, a folder for transformers.",
        ),
    ],
    force: shared.Force = False,
) -> None:
    """Write embeddings or a model in a form that other tools read."""
    bioseqlm.export(**locals())
    log.info("Saved %s.", output)


@app.command(
    cls=shared.CommandWithLists,
    epilog="Example: bioseqlm esm-extract esm2_t6_8M_UR50D proteins.fasta out --repr_layers 6 --include mean",
)
def esm_extract(
    model: Annotated[str, Argument(metavar="MODEL", help="Such as esm2_t6_8M_UR50D, or a model's folder.")],
    fasta: Annotated[Path, Argument(metavar="FASTA")],
    output: Annotated[Path, Argument(metavar="OUTDIR")],
    include: Annotated[list[str], Option(metavar="PART...", help="Any of mean, per_tok, bos and contacts.")],
    repr_layers: Annotated[
        list[int] | None, Option("--repr_layers", metavar="N...", help="The default is -1, the last.")
    ] = None,
    toks_per_batch: Annotated[
        int | None, Option("--toks_per_batch", help="Accepted and ignored: batches size themselves.")
    ] = None,
    truncation_seq_length: Annotated[
        int, Option("--truncation_seq_length", help="Longer sequences are cut, with a warning.")
    ] = options.ESM_TRUNCATION,
    nogpu: Annotated[bool, Option("--nogpu", help="Use the CPU even if there is a GPU.")] = False,
    force: shared.Force = False,
) -> None:
    """Stand in for fair-esm's esm-extract: the same arguments, and the same .pt files."""
    bioseqlm.esm_extract(**{name: value for name, value in locals().items() if name != "toks_per_batch"})
    log.info("Saved the files in %s.", output)


@app.command(epilog="Example: bioseqlm inspect proteins.fasta")
def inspect(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A sequence file, an embedding file, a model or a predictor.")
    ],
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    alphabet: shared.Alphabet = None,
    sequence_column: shared.SequenceColumn = None,
    id_column: shared.IdColumn = None,
) -> None:
    """Describe a file or a model: for sequences, their alphabet, lengths, repeats and what is cleaned."""
    facts = bioseqlm.inspect(source, alphabet=alphabet, sequence_column=sequence_column, id_column=id_column)
    if as_json:
        print(json.dumps(facts))
    else:
        display.show_facts(facts)


def _say_saved(output: str, has_picture: bool = True) -> None:
    from bioseqlm.analysis.results import table_and_picture

    log.info("Saved %s.", " and ".join(map(str, table_and_picture(output)[: 1 + has_picture])))
