import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bioseqlm.sequences.windows import windows
from bioseqlm.training.objectives import random_crops

lengths, contexts = st.integers(1, 400), st.integers(4, 64)


@given(lengths, contexts, st.booleans())
def test_windows_fit_the_context_and_keep_each_residue_once(length, context, causal):
    cuts = list(windows(length, context, causal))
    assert all(0 <= cut.start <= cut.keep_start < cut.keep_stop <= cut.stop <= length for cut in cuts)
    assert all(cut.stop - cut.start <= context for cut in cuts)
    assert np.concatenate([cut.start + cut.kept() for cut in cuts]).tolist() == list(range(length))


@given(lengths, contexts)
def test_an_encoder_keeps_no_residue_at_a_cut_edge(length, context):
    for cut in windows(length, context, causal=False):
        assert cut.start == 0 or cut.keep_start - cut.start >= context // 8
        assert cut.stop == length or cut.stop - cut.keep_stop >= context // 8


@given(lengths, lengths, contexts)
def test_a_decoders_windows_do_not_move_when_the_sequence_grows(length, more, context):
    def starts(total):
        return [cut.start for cut in windows(total, context, causal=True) for _ in cut.kept()]

    assert starts(length + more)[:length] == starts(length)


@given(st.lists(lengths, min_size=1, max_size=5), contexts, st.integers(0, 100))
def test_random_crops_cover_each_residue_once(sizes, context, seed):
    crops = random_crops(np.array(sizes), context, np.random.default_rng(seed))
    assert all(0 < stop - start <= context for _, start, stop in crops)
    covered = [(index, place) for index, start, stop in crops for place in range(start, stop)]
    assert covered == [(index, place) for index, size in enumerate(sizes) for place in range(size)]
