import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import PROTEIN, random_sequences

from bioseqlm import BioseqlmError
from bioseqlm.downstream.dataset import LabelOptions, read_dataset
from bioseqlm.downstream.labels import LabelCell, parse_labels
from bioseqlm.downstream.splits import SplitOptions
from bioseqlm.downstream.targets import parse_targets
from bioseqlm.sequences.reading import ReadingOptions, open_table
from bioseqlm.sequences.tokenizer import Tokenizer

NAN = np.nan


def parse(labels, length=30, task=None, masks=None):
    cells = [
        LabelCell(label, mask, length, f"row {number}")
        for number, (label, mask) in enumerate(zip(labels, masks or [""] * len(labels), strict=True), start=2)
    ]
    return parse_labels(cells, task)


def dataset(tmp_path, header, rows, **labelling):
    (tmp_path / "table.csv").write_text("\n".join([header, *(",".join(row) for row in rows)]))
    tokenizer = Tokenizer.for_alphabet("protein")
    return read_dataset(
        open_table(str(tmp_path / "table.csv"), None),
        tokenizer,
        ReadingOptions(),
        LabelOptions(**labelling),
        SplitOptions(0),
    )


@pytest.mark.parametrize(
    ("labels", "length", "per_residue", "classes", "targets"),
    [
        (["0", "1", "1.0", "NA"], 30, False, ("0", "1"), [0, 1, 1, NAN]),
        (["yes", "no", "yes", "Yes", ""], 30, False, ("no", "yes"), [1, 0, 1, 1, NAN]),
        (["a b", "A\u00a0 b", "\u00e9", "e\u0301"], 30, False, ("a b", "\u00e9"), [0, 0, 1, 1]),
        (["0.5", "-1e2", "n/a"], 30, False, (), [0.5, -100, NAN]),
        (["0,5", "1,250", "3"], 30, False, (), [0.5, 1.25, 3]),
        (["17", "4", "250"], 30, False, (), [17, 4, 250]),
        (["HHEC", "CCHH"], 4, True, ("C", "E", "H"), [2, 2, 1, 0, 0, 0, 2, 2]),
        (["0011", "0100"], 4, True, ("0", "1"), [0, 0, 1, 1, 0, 1, 0, 0]),
        (["0.5 1 2", "[3.5, nan, 4]"], 3, True, (), [0.5, 1, 2, 3.5, NAN, 4]),
        (["positive", "negative"] * 4, 8, False, ("negative", "positive"), [1, 0] * 4),
    ],
)
def test_the_task_is_inferred(labels, length, per_residue, classes, targets):
    parsed = parse(labels, length)
    assert (parsed.per_residue, parsed.classes) == (per_residue, classes)
    assert_array_equal(parsed.targets[:, 0], targets)


def test_a_named_task_overrides_the_inference():
    assert parse(["0", "1"], task="regression").classes == ()
    assert parse(["17", "4", "250"], task="classification").classes == ("4", "17", "250")


def test_masked_residues_have_no_target_and_add_no_class():
    parsed = parse(["HXEC"], 4, masks=["1011"])
    assert parsed.classes == ("C", "E", "H")
    assert_array_equal(parsed.targets[:, 0], [2, NAN, 1, 0])


@pytest.mark.parametrize(
    ("labels", "length", "message"),
    [
        (["0.5", "1.5", "high"], 30, "row 4: the label 'high' is not a plain"),
        (["0.5", "1,250"], 30, "row 3: the comma"),
        (["1100111100", "100111100000"], 20, "row 2: .*10 values for 20 residues.*leading zeros"),
        (["HHEC", "CCHH", "HEC"], 4, "row 4: the label has 3 values for 4 residues"),
    ],
)
def test_a_bad_label_names_its_row(labels, length, message):
    with pytest.raises(BioseqlmError, match=message):
        parse(labels, length)


def test_a_drawn_split_keeps_copies_together_and_labels_on_their_sequences(tmp_path):
    sequences = random_sequences(PROTEIN, range(20, 60)) * 2
    rows = [("", "1.5"), ("MKT", ""), *((text, f"{len(text)}.5") for text in sequences)]
    data = dataset(tmp_path, "sequence,label", rows)
    assert (len(data.train), len(data.valid), len(data.test)) == (64, 8, 8)
    for part in (data.train, data.valid, data.test):
        assert_array_equal(part.targets[:, 0], part.corpus.lengths + 0.5)
    assert data.test.corpus.count_also_in(data.train.corpus) == 0


def test_a_tables_own_split_is_kept_and_only_training_defines_the_classes(tmp_path):
    labels, splits = ["b", "c", "c", "a"], ["Train", "train", "dev", "TEST"]
    data = dataset(tmp_path, "sequence,label,split", zip(["MKT"] * 4, labels, splits, strict=True))
    assert data.task.classes == ("b", "c")
    assert (data.valid.targets.tolist(), data.test.targets.tolist()) == ([[1]], [[2]])


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("sequence,labels", ["a"], "no column 'label'.*Did you mean 'labels'"),
        ("sequence,label", ["a"], "every training label is the same"),
        ("sequence,label", [""], "no label in any row"),
        ("sequence,label,split", ["a", "holdout"], "row 2: the split is 'holdout'"),
        ("sequence,label,split", ["a", "test"], "no labelled row in the train split"),
    ],
)
def test_a_table_that_cannot_be_learned_is_refused(tmp_path, header, cells, message):
    with pytest.raises(BioseqlmError, match=message):
        dataset(tmp_path, header, [(text, *cells) for text in random_sequences(PROTEIN, [30] * 20)])


def test_marks_for_missing_are_skipped_among_numbers_and_named_among_words(caplog):
    assert parse(["0", "1", "1.0", "NA"], task="classification").classes == ("0", "1")
    assert "labels 'NA' as missing" in caplog.text
    assert parse(["HA", "NA"]).classes == ("HA", "NA")
    assert "labels 'NA' as classes" in caplog.text


def parse_columns(columns, length=30, task=None):
    cells = {
        name: [LabelCell(label, "", length, f"row {number}") for number, label in enumerate(labels, start=2)]
        for name, labels in columns.items()
    }
    return parse_targets(cells, task)


@pytest.mark.parametrize("both", ["b;a", "a; B", "a|b", "a, b", "['a', 'b']", "a;b;"])
def test_lists_of_labels_are_a_multi_label_task(both):
    parsed = parse_columns({"label": ["a", "b", both, "none", "", "b", "NA"]})
    assert (parsed.multi_label, parsed.names) == (True, ("a", "b"))
    assert_array_equal(parsed.targets, [[1, 0], [0, 1], [1, 1], [0, 0], [NAN, NAN], [0, 1], [NAN, NAN]])


@pytest.mark.parametrize(
    "labels",
    [
        ["1,5", "1", "5", "5,1"],
        ["kinase, putative", "kinase", "lyase, putative", "lyase"],
        ["Bacteria;Bacillota", "Bacteria;Chlamydiota", "Bacteria", "Archaea;Thermoproteota"],
    ],
)
def test_decimal_commas_remarks_and_lineages_are_no_lists(labels):
    assert not parse_columns({"label": labels}).multi_label


def test_several_columns_are_flags_or_numbers():
    flags = parse_columns({"x": ["1", "FALSE", "-"], "y": ["+", "", "-"]})
    assert (flags.multi_label, flags.names) == (True, ("x", "y"))
    assert_array_equal(flags.targets, [[1, 1], [0, NAN], [NAN, 0]])
    numbers = parse_columns({"x": ["1", "0", "NA"], "y": ["2,5", "", "-3"]})
    assert numbers.classes == ()
    assert_array_equal(numbers.targets, [[1, 2.5], [0, NAN], [NAN, -3]])
    residues = parse_columns({"x": ["0011", "1000"], "y": ["0101", ""]}, length=4)
    assert (residues.per_residue, residues.multi_label) == (True, True)
    assert_array_equal(residues.targets[:, 1], [0, 1, 0, 1, NAN, NAN, NAN, NAN])
    with pytest.raises(BioseqlmError, match=r"row 2: the label is 'nucleus'.*a predictor for each column"):
        parse_columns({"x": ["yes", "no"], "y": ["nucleus", "cytosol"]})


@pytest.mark.parametrize("names", [["GO_a", "go_b"], ["go_a,GO_B"], ["go_*"]])
def test_label_columns_are_named_listed_or_matched(tmp_path, names):
    rows = [
        (text, f"{n}.5", f"{n % 7}.1", "x") for n, text in enumerate(random_sequences(PROTEIN, [30] * 20))
    ]
    task = dataset(tmp_path, "sequence,GO_a,GO_b,other", rows, label_columns=names).task
    assert (task.name, task.targets) == ("regression", ("GO_a", "GO_b"))
    rows[3] = (*rows[3][:2], "high", "x")
    with pytest.raises(BioseqlmError, match="row 5, column 'GO_b': the label 'high'"):
        dataset(tmp_path, "sequence,GO_a,GO_b,other", rows, label_columns=names)


def test_a_label_that_only_test_rows_have_is_left_out(tmp_path, caplog):
    labels, splits = ["a", "b", "a;b", "a", "b;c"], ["train", "train", "train", "valid", "test"]
    data = dataset(tmp_path, "sequence,label,split", zip(["MKT"] * 5, labels, splits, strict=True))
    assert (data.task.targets, data.test.targets.tolist()) == (("a", "b"), [[0, 1]])
    assert "left out 'c'" in caplog.text


@pytest.mark.parametrize(("choice", "ratio"), [("none", 1), ("auto", 3), ("balanced", 9)])
def test_class_weights(tmp_path, choice, ratio):
    rows = [("MKT", "a", "train")] * 18 + [("MKT", "b", "train")] * 2 + [("MKT", "a", "valid")]
    ((common, rare),) = dataset(
        tmp_path, "sequence,label,split", rows, class_weights=choice
    ).task.class_weights
    assert (rare / common, 0.9 * common + 0.1 * rare) == pytest.approx((ratio, 1))
