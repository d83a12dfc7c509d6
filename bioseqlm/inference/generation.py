"""New sequences, each with its likelihood and with flags for what is wrong with it."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import Annotated

import numpy as np
from Bio import SeqIO
from Bio.Seq import Seq
from Bio.SeqRecord import SeqRecord
from pydantic import Field
from xopen import xopen

from bioseqlm import options
from bioseqlm.errors import BioseqlmError, check_seed, counted, shortened
from bioseqlm.inference.decoding import continue_drafts, fill_blanks, translate
from bioseqlm.inference.runner import Runner
from bioseqlm.inference.runtime import choose_runtime
from bioseqlm.inference.sampling import Draft, Sampling
from bioseqlm.inference.translating import choose_groups
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.models.loading import ModelSource, as_model
from bioseqlm.options import Alphabet, Precision, StrPath
from bioseqlm.outputs import staged_file
from bioseqlm.progress import share_bar
from bioseqlm.sequences.codons import WITHOUT_CODON
from bioseqlm.sequences.corpus_cache import cached_corpus
from bioseqlm.sequences.encoding import Sequences
from bioseqlm.sequences.novelty import are_copied, has_low_complexity
from bioseqlm.sequences.reading import ReadingOptions, SequenceSource, read_sequences
from bioseqlm.settings import STRICT, parse_settings

log = logging.getLogger(__name__)

MOST_RESIDUES = 10**9  # in one call, since all results are held in memory
_BATCH = 32
_BLANK = re.compile("[_?]")


@dataclass(frozen=True)
class Generated:
    id: str
    sequence: str
    log_likelihood: float  # in nats, of the generated tokens alone, at temperature 1 and with none ruled out
    log_likelihood_per_token: float
    flags: tuple[str, ...]  # among "unfinished", "low-complexity" and "copied"


@dataclass(frozen=True)
class _Amounts:
    __pydantic_config__ = STRICT

    n: Annotated[int, Field(gt=0, le=10**7)]
    min_length: Annotated[int, Field(gt=0)]
    max_length: Annotated[int, Field(gt=0)] | None


def generate(
    model: ModelSource,
    output: StrPath | None = None,
    *,
    n: int = 1,
    prompt: str = "",
    source: SequenceSource | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float = 1.0,
    min_length: int = 1,
    max_length: int | None = None,
    compare: StrPath | None = None,
    seed: int = options.SEED,
    precision: Precision = options.PRECISION,
    device: str = options.DEVICE,
    alphabet: Alphabet | None = None,
    sequence_column: str | None = None,
    id_column: str | None = None,
    force: bool = False,
) -> list[Generated]:
    """Write `n` sequences, or `n` for each source, and save them in the FASTA file `output` if given.

    Args:
        prompt: A decoder continues it. An encoder fills its blanks, which are written _ or ?.
        source: What an encoder-decoder that was fine-tuned on pairs should translate.
        temperature: 0 takes the likeliest token. The default is 1, or 0 for a single translation.
        top_k, top_p: Sample among the k likeliest tokens, or the fewest that have this probability.
        min_length, max_length: For a decoder, with the prompt. The most is by default the model's context.
        compare: The training sequences, to flag copies of them.

    Returns:
        Objects with `id`, `sequence`, `log_likelihood`, `log_likelihood_per_token` and `flags`.
    """
    check_seed(seed)
    if temperature is None:
        temperature = 0.0 if source is not None and n == 1 else 1.0
    sampling = parse_settings(
        Sampling, {"temperature": temperature, "top_k": top_k, "top_p": top_p}, "generate"
    )
    amounts = parse_settings(
        _Amounts, {"n": n, "min_length": min_length, "max_length": max_length}, "generate"
    )
    runtime = choose_runtime(device, precision)
    inputs = [path for path in (source, compare) if isinstance(path, str | PathLike)]
    with nullcontext() if output is None else staged_file(output, force, inputs) as staged:
        model = as_model(model)
        _check_suits(model, prompt, source is not None, amounts)
        tokenizer, runner = model.output_tokenizer, Runner(model, runtime)
        known = None if compare is None else cached_corpus(compare, tokenizer, ReadingOptions())
        if source is None:
            ids = [f"generated_{number}" for number in range(1, n + 1)]
            drafts = _from_prompt(runner, prompt, amounts, sampling, seed)
        else:
            sources = read_sequences(
                source, model.tokenizer, ReadingOptions(alphabet, sequence_column, id_column)
            )
            _check_sources(model, sources)
            ids = [
                name if n == 1 else f"{name}_{number}" for name in sources.ids for number in range(1, n + 1)
            ]
            drafts = translations(
                runner, [tokens for tokens in sources.corpus for _ in range(n)], sampling, seed
            )

        copied = [False] * len(drafts) if known is None else are_copied([d.written for d in drafts], known)
        results = [_result(model, *parts) for parts in zip(ids, drafts, copied, strict=True)]
        for flag, count in Counter(flag for result in results for flag in result.flags).items():
            log.warning("Flagged %s of %s as %s.", f"{count:,}", counted(len(results), "sequence"), flag)
        if staged is not None:
            with xopen(staged, "wt", encoding="utf-8", threads=0) as stream:
                SeqIO.write(map(_record, results), stream, "fasta")
    return results


def translations(runner: Runner, sources: Sequence[np.ndarray], sampling: Sampling, seed: int) -> list[Draft]:
    model = runner.model
    ratio = model.config.aligned_ratio or 3 * model.writes_codons
    rooms = [ratio * len(source) or model.config.context for source in sources]
    _check_total(sum(rooms))
    drafts = [
        Draft(np.zeros(room, np.uint8), 0, np.random.default_rng([seed, i])) for i, room in enumerate(rooms)
    ]
    is_direct = sampling.temperature == 0 and model.group_head is not None
    write = choose_groups if is_direct else partial(translate, sampling=sampling)
    # A batch lasts as long as its longest member.
    for batch in _batches(np.argsort([len(source) for source in sources], kind="stable"), rooms):
        write(runner, [drafts[index] for index in batch], [sources[index] for index in batch])
    return drafts


def _from_prompt(
    runner: Runner, prompt: str, amounts: _Amounts, sampling: Sampling, seed: int
) -> list[Draft]:
    model, tokenizer = runner.model, runner.model.tokenizer
    try:
        parts = [tokenizer.encode(part) for part in _BLANK.split(prompt)]
    except BioseqlmError as error:
        raise BioseqlmError(f"The prompt {shortened(prompt)!r}: {error}") from None
    start = np.concatenate([np.append(tokenizer.mask_id, part) for part in parts])[1:].astype(np.uint8)
    if tokenizer.unknown_id in start:
        log.warning("The prompt has letters that the model reads as unknown: %s.", tokenizer.decode(start))
    room = amounts.max_length or max(model.config.context, amounts.min_length)
    if not model.causal:
        room = len(start)
    elif max(len(start) + 1, amounts.min_length) > room:
        raise BioseqlmError(
            f"The prompt or --min-length leaves no room in {room:,} residues. Raise --max-length."
        )
    _check_total(room * amounts.n)

    tokens = np.pad(start, (0, room - len(start)))
    drafts = [Draft(tokens.copy(), len(start), np.random.default_rng([seed, i])) for i in range(amounts.n)]
    for batch in _batches(np.arange(amounts.n), [room] * amounts.n):
        chosen = [drafts[index] for index in batch]
        if model.causal:
            continue_drafts(runner, chosen, sampling, amounts.min_length)
        else:
            fill_blanks(runner, chosen, sampling)
    return drafts


def _batches(order: np.ndarray, sizes: Sequence[int]) -> Iterator[np.ndarray]:
    total = sum(sizes)
    with share_bar("Generating") as bar:
        for start in range(0, len(order), _BATCH):
            yield (batch := order[start : start + _BATCH])
            bar.update(min(sum(sizes[index] for index in batch) / total, 1 - bar.n))


def _check_suits(model: LanguageModel, prompt: str, has_source: bool, amounts: _Amounts) -> None:
    has_blanks, translates = bool(_BLANK.search(prompt)), model.target_tokenizer is not None
    problems = {
        "translates, so give --source and no --prompt": translates and (prompt or not has_source),
        "has not learned to translate. Fine-tune an encoder-decoder on `source, target` pairs": (
            not translates and (has_source or model.decoder is not None)
        ),
        "writes from left to right, so it cannot fill blanks. Use a masked model": model.causal
        and has_blanks,
        "is a masked model, which fills blanks. Give a --prompt such as MKT___AK": (
            not model.predicts_next and not has_blanks
        ),
        "takes the length from its prompt or source. Leave out --min-length and --max-length": (
            not model.causal and (amounts.max_length or amounts.min_length > 1)
        ),
    }
    for problem, is_present in problems.items():
        if is_present:
            raise BioseqlmError(f"{model.name} {problem}.")


def _check_sources(model: LanguageModel, sources: Sequences) -> None:
    longest = model.config.context // (3 if model.writes_codons else 1)
    without_codon = np.setdiff1d(model.tokenizer.encode(WITHOUT_CODON), model.tokenizer.unknown_id)
    for name, tokens in zip(sources.ids, sources.corpus, strict=True):
        if not model.config.aligned_ratio and len(tokens) > longest:
            raise BioseqlmError(
                f"The source {shortened(name)!r} has {len(tokens):,} residues, and {model.name} translates "
                f"up to {longest:,}. Cut it, or fine-tune on longer pairs."
            )
        if model.writes_codons and np.isin(tokens, without_codon).any():
            raise BioseqlmError(
                f"The source {shortened(name)!r} has U or O, which have no standard codon. Write X."
            )


def _check_total(residues: int) -> None:
    if residues > MOST_RESIDUES:
        raise BioseqlmError(
            f"That is up to {residues:,} residues, and one run writes {MOST_RESIDUES:,}. Ask for fewer."
        )


def _result(model: LanguageModel, name: str, draft: Draft, is_copied: bool) -> Generated:
    tokenizer = model.output_tokenizer
    flags = {
        "unfinished": not draft.finished,
        "low-complexity": has_low_complexity(draft.written, tokenizer),
        "copied": is_copied,
    }
    likelihoods = draft.log_likelihood, draft.log_likelihood / draft.choices
    return Generated(name, tokenizer.decode(draft.written), *likelihoods, tuple(filter(flags.get, flags)))


def _record(result: Generated) -> SeqRecord:
    notes = f"log_likelihood={result.log_likelihood:.3f} per_token={result.log_likelihood_per_token:.4f}"
    flags = f" flags={','.join(result.flags)}" if result.flags else ""
    # An id from a table may hold spaces, where a FASTA id ends.
    return SeqRecord(Seq(result.sequence), "_".join(result.id.split()), description=notes + flags)
