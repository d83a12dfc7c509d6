"""Zero-shot variant effects: from a wild type and its variants to a table of scores."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bioseqlm import options
from bioseqlm.analysis.results import PICTURE_SUFFIXES, results
from bioseqlm.errors import BioseqlmError, check_choice, counted, first_few
from bioseqlm.inference.runner import Runner
from bioseqlm.inference.runtime import choose_runtime
from bioseqlm.inference.variant_scores import choose_method, method_for, score_variants
from bioseqlm.models.loading import ModelSource, as_model
from bioseqlm.options import Alphabet, Precision, ScoringMethod, StrPath
from bioseqlm.reports.maps import substitution_map
from bioseqlm.sequences.alphabets import LETTERS
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.family import log_profile, read_family
from bioseqlm.sequences.reading import ReadingOptions, SequenceSource, read_sequences
from bioseqlm.sequences.variant_files import VariantSource, read_variants
from bioseqlm.sequences.variants import Edit, Variant, resolve

log = logging.getLogger(__name__)

LONGEST_SCANNED = 50_000  # residues; also with homologues
_FEW_HOMOLOGUES = 10  # whose profile gets half of its usual weight
_LARGE_GROWTH = 10  # residues, or a tenth of the length if that is less


def score(
    model: ModelSource,
    wild_type: SequenceSource,
    output: StrPath | None = None,
    *,
    variants: VariantSource | None = None,
    method: ScoringMethod = options.METHOD,
    homologs: StrPath | None = None,
    profile_weight: float | None = None,
    offset: int = 0,
    both_strands: bool = False,
    variant_column: str | None = None,
    precision: Precision = options.PRECISION,
    device: str = options.DEVICE,
    alphabet: Alphabet | None = None,
    force: bool = False,
) -> pd.DataFrame:
    """Score variants by how much likelier the model finds them than the wild type, in nats.

    Args:
        wild_type: A FASTA file or a list with one sequence; for a VCF file, the reference genome.
        output: A CSV or TSV file to save the result in. A scan also draws a heat map beside it.
        variants: A list such as ["A24G", "A24G:L30P", "p.Ala24Gly"], of whole mutated sequences, or a
            table, FASTA or VCF file of them. By default, every substitution is scanned.
        method: By default "masked-marginals", or "likelihood" for a decoder.
        homologs: An alignment or unaligned sequences. Their profile gets `profile_weight` of the score:
            by default a half, or less if they are few.
        offset: Added to the variants' positions to give those in `wild_type`.
        both_strands: Average over both strands, as is always done for a VCF file.

    Returns:
        The variants' own columns, then `score`; with homologues `model_score` and `profile_score`; the
        `method`; and a `note` if any variant needs one.
    """
    check_choice("method", method, ScoringMethod)
    if not 0 <= (profile_weight or 0) <= 1:
        raise BioseqlmError(f"The profile's weight cannot be {profile_weight}. Give a share from 0 to 1.")
    if variants is not None and output is not None and Path(output).suffix.lower() in PICTURE_SUFFIXES:
        raise BioseqlmError("Only a scan draws a picture. Name a CSV file, or leave out --variants.")
    runtime = choose_runtime(device, precision)
    with results(output, force, [wild_type, variants, homologs], picture=variants is None) as (write, draw):
        model, reading = as_model(model), ReadingOptions(alphabet)
        method, tokenizer = choose_method(model, method), model.tokenizer
        if both_strands and tokenizer.alphabet == "protein":
            raise BioseqlmError("A protein has no other strand. Leave out --both-strands.")
        read = read_sequences(wild_type, tokenizer, reading)
        corpus, letters = read.corpus, LETTERS[tokenizer.alphabet].standard
        given = (
            None
            if variants is None
            else read_variants(variants, variant_column, tokenizer.alphabet, read.ids)
        )
        if homologs is not None or not (given and given.is_vcf):
            _check_wild_type(corpus, read.ids, is_read_whole=given is None or homologs is not None)
        if given is None:
            table, chosen = _every_substitution(corpus, offset)
        else:
            table = pd.DataFrame(given.rows, columns=_free_headings(given.headings), dtype=str)
            written = {row: one for row, one in enumerate(given.written) if one is not None}
            if not written:
                raise BioseqlmError("There is no variant to score. Check --variants.")
            chosen = dict(zip(written, resolve(list(written.values()), corpus, offset), strict=True))
            chosen = {row: x for row, x in chosen.items() if len(corpus[x.reference]) + x.growth}
            both_strands = both_strands or (given.is_vcf and tokenizer.alphabet == "dna")
        family = None if homologs is None else read_family(os.fspath(homologs), corpus, reading)

        strands = ", on both strands" if both_strands else ""
        log.info(
            "Scoring %s with %s by %s%s, in %s.",
            counted(len(chosen), "variant"),
            model.name,
            method,
            strands,
            runtime,
        )
        scores = _model_scores(Runner(model, runtime), corpus, list(chosen.values()), method, both_strands)
        table["score"] = pd.Series(scores, list(chosen))
        if family is not None:
            table = _blended(table, chosen, family, corpus, profile_weight)
        table["method"] = pd.Series(
            {row: method_for(x, method) + strands.replace(" on", "") for row, x in chosen.items()}
        )
        _add_notes(table, chosen, corpus)
        write(table)
        if given is None:
            grid = np.zeros((len(corpus[0]), len(letters)))
            grid[table["position"] + offset - 1, table["substitute"].map(letters.index)] = table["score"]
            title = f"{read.ids[0]}: {method} by {model.name}" + " and homologues" * (family is not None)
            draw(lambda: substitution_map(grid, letters, tokenizer.decode(corpus[0]), 1 - offset, title))
    return table


def _check_wild_type(corpus: Corpus, ids: Sequence[str], is_read_whole: bool) -> None:
    if len(corpus) != 1:
        raise BioseqlmError(
            f"The wild type is one sequence, but there are {len(ids):,}: {first_few(ids)}. Keep one."
        )
    if is_read_whole and len(corpus[0]) > LONGEST_SCANNED:
        raise BioseqlmError(
            f"The wild type has {len(corpus[0]):,} residues, and a scan or a profile takes up to "
            f"{LONGEST_SCANNED:,}. Cut out the region, or give --variants alone."
        )


def _every_substitution(corpus: Corpus, offset: int) -> tuple[pd.DataFrame, dict[int, Variant]]:
    names = corpus.tokenizer.vocabulary
    changes = [
        (position, old, new)
        for position, old in enumerate(corpus[0].tolist())
        for new in corpus.tokenizer.standard_ids.tolist()
        if new != old
    ]
    rows = [
        (f"{names[old]}{n + 1 - offset}{names[new]}", n + 1 - offset, names[old], names[new])
        for n, old, new in changes
    ]
    variants = (Variant(0, (Edit(position, position + 1, bytes([new])),)) for position, _, new in changes)
    return pd.DataFrame(rows, columns=["mutant", "position", "wild_type", "substitute"]), dict(
        enumerate(variants)
    )


def _free_headings(headings: Sequence[str]) -> list[str]:
    """The input's columns are all kept, under another name where theirs is taken."""
    taken, free = {"score", "model_score", "profile_score", "method", "note"}, []
    for heading in headings:
        name = heading
        while name in taken:
            name = f"input_{name}"
        if name != heading:
            log.warning("The input's column %r is kept as %r.", heading, name)
        taken.add(name)
        free.append(name)
    return free


def _model_scores(
    runner: Runner, corpus: Corpus, variants: Sequence[Variant], method: str, both_strands: bool
) -> np.ndarray:
    scores, owners = np.zeros(len(variants)), np.array([variant.reference for variant in variants])
    for index in np.unique(owners):
        rows = np.flatnonzero(owners == index).tolist()
        reference, own = corpus[index], [variants[row] for row in rows]
        scores[rows] = score_variants(runner, reference, own, method)
        if both_strands:
            mirrored = [variant.on_other_strand(len(reference), corpus.tokenizer) for variant in own]
            other = score_variants(runner, corpus.tokenizer.reverse_complement(reference), mirrored, method)
            scores[rows] = (scores[rows] + other) / 2
    return scores


def _blended(
    table: pd.DataFrame,
    variants: dict[int, Variant],
    family: np.ndarray,
    corpus: Corpus,
    weight: float | None,
) -> pd.DataFrame:
    if weight is None:
        weight = 0.5 * (len(family) - 1) / (len(family) - 1 + _FEW_HOMOLOGUES)
        log.info("The profile gets %.0f%% of the score.", 100 * weight)
    profile, own = log_profile(family, corpus.tokenizer), table["score"]
    theirs = pd.Series({row: _profile_score(profile, corpus[0], one) for row, one in variants.items()})
    return table.assign(
        score=own + (weight * (theirs - own)).fillna(0), model_score=own, profile_score=theirs
    )


def _profile_score(profile: np.ndarray, wild_type: np.ndarray, variant: Variant) -> float:
    if not variant.only_substitutes:
        return np.nan
    return sum(profile[start, new[0]] - profile[start, wild_type[start]] for start, _, new in variant.edits)


def _add_notes(table: pd.DataFrame, variants: dict[int, Variant], corpus: Corpus) -> None:
    lengths, standard = corpus.lengths, set(corpus.tokenizer.standard_ids.tolist())

    def note(variant: Variant | None) -> str | None:
        if variant is None:
            return "not scored: it spells out no sequence"
        length, new = lengths[variant.reference], b"".join(edit.tokens for edit in variant.edits)
        if new and sum(edit.stop - edit.start for edit in variant.edits) > max(length / 2, _LARGE_GROWTH):
            return "shares little with the wild type"
        if abs(variant.growth) >= min(_LARGE_GROWTH, max(2, length / 10)):
            return "large change of length, so the score means little"
        return None if set(new) <= standard else "has an ambiguous or unknown letter"

    notes = pd.Series([note(variants.get(row)) for row in table.index], dtype=object)
    for text, count in notes.value_counts().items():
        log.warning("A note on %s: %s.", counted(count, "row"), text)
    if notes.notna().any():
        table["note"] = notes
