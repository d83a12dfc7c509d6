"""What a translator does in one pass: it scores a given target, and picks each residue's likeliest group."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from bioseqlm.inference.runner import Piece, Runner
from bioseqlm.inference.sampling import Draft
from bioseqlm.sequences.codons import Codons
from bioseqlm.sequences.groups import all_groups, group_numbers
from bioseqlm.sequences.windows import windows


def choose_groups(runner: Runner, drafts: Sequence[Draft], sources: Sequence[np.ndarray]) -> None:
    """Each group is the likeliest given the source alone, which gets the most of them right.

    A decoder that takes its likeliest token gets fewer. It misses a codon whose first base is the rarer
    one, and it takes its own choices for those of an unusually biased gene.
    """
    model, ratio = runner.model, runner.model.config.aligned_ratio
    tokenizer = model.output_tokenizer
    codons = Codons(model.tokenizer, tokenizer) if model.writes_codons else None
    groups = all_groups(tokenizer, ratio) if codons is None else codons.bases
    # An ambiguous codon has no number, but then it is its amino acid's only choice.
    numbers = group_numbers(tokenizer, groups)
    pieces = (
        Piece(index, window, source[window.start : window.stop], window.kept())
        for index, source in enumerate(sources)
        for window in windows(len(source), model.source_context, causal=False)
    )
    for piece, logits in runner.group_logits(pieces):
        allowed = codons is None or piece.tokens[piece.wanted, None] == codons.amino_acids
        chosen = np.where(allowed, logits[:, numbers], -np.inf).argmax(1)
        drafts[piece.sequence].tokens.reshape(-1, ratio)[piece.window.start + piece.wanted] = groups[chosen]

    for index, chosen in target_log_probabilities(runner, sources, [draft.tokens for draft in drafts]):
        drafts[index].log_likelihood += float(chosen.sum(dtype=np.float64))
    for draft in drafts:
        draft.length = draft.choices = len(draft.tokens)
        draft.finished = True


def target_log_probabilities(
    runner: Runner, sources: Iterable[np.ndarray], targets: Iterable[np.ndarray]
) -> Iterator[tuple[int, np.ndarray]]:
    """Of every target residue in turn, given those before it: a window's at a time, with the pair's index."""
    model, ratio = runner.model, runner.model.config.aligned_ratio

    def pieces() -> Iterator[Piece]:
        for index, (source, target) in enumerate(zip(sources, targets, strict=True)):
            for window in windows(len(source), model.source_context if ratio else len(source), causal=False):
                start, stop, keep_start, keep_stop = (ratio * edge for edge in window)
                wanted = np.arange(keep_start - start, (keep_stop - start) or len(target))
                yield Piece(
                    index, window, target[start : stop or None], wanted, source[window.start : window.stop]
                )

    for piece, rows in runner.log_probabilities(pieces()):
        yield piece.sequence, rows[np.arange(len(rows)), piece.tokens[piece.wanted]]
