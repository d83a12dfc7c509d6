import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bioseqlm import BioseqlmError
from bioseqlm.downstream.dataset import LabelOptions, read_dataset
from bioseqlm.downstream.splits import SplitOptions
from bioseqlm.sequences.reading import ReadingOptions, open_table, read_sequences
from bioseqlm.sequences.tokenizer import Tokenizer

TOKENIZER = Tokenizer.for_alphabet("protein")
TABLE = pd.DataFrame(
    {
        "ID": ["001", "b", "c", "d", "e"],
        "Sequence": ["MKT", "NA", "MKTW", "MEL", "MPQ"],
        "Label": [0.1, -2.0, None, 1e-7, 3.25],
        "Split": ["train", "train", "train", "val", "test"],
    }
)


def save_excel(table, path, **sheets):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"note": ["Measured twice"]}).to_excel(book, sheet_name="About")
        table.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        for name, other in sheets.items():
            other.to_excel(book, sheet_name=name)


def save_fasta(table, path):
    rows = table.astype(object).fillna("").itertuples(index=False)
    path.write_text("".join(f">{name} TARGET={y} SET={part}\n{text}\n" for name, text, y, part in rows))


SAVERS = {"t.xlsx": save_excel, "t.parquet": pd.DataFrame.to_parquet, "t.fasta": save_fasta}


def dataset(path, **labelling):
    table = open_table(str(path), None)
    return read_dataset(table, TOKENIZER, ReadingOptions(), LabelOptions(**labelling), SplitOptions(0))


@pytest.mark.parametrize("name", SAVERS)
def test_each_format_gives_the_same_ids_sequences_and_labels(tmp_path, name):
    SAVERS[name](TABLE, tmp_path / name)
    read = read_sequences(tmp_path / name, TOKENIZER, ReadingOptions())
    assert read.ids == TABLE["ID"].tolist()
    assert list(map(TOKENIZER.decode, read.corpus)) == TABLE["Sequence"].tolist()
    data = dataset(tmp_path / name)
    assert [sorted(part.targets) for part in (data.train, data.valid, data.test)] == [
        [-2, 0.1],
        [1e-7],
        [3.25],
    ]


@pytest.mark.parametrize(
    ("name", "place"), [("t.xlsx", "row 7"), ("t.parquet", "row 4"), ("t.fasta", "record 4")]
)
def test_a_word_among_numbers_is_named_by_its_place(tmp_path, name, place):
    SAVERS[name](TABLE.assign(Label=["0.5", "1.5", "2.5", "high", "3.5"]), tmp_path / name)
    with pytest.raises(BioseqlmError, match=f"{place}: the label 'high'"):
        dataset(tmp_path / name)


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_whole_numbers_keep_their_spelling(tmp_path, name):
    SAVERS[name](TABLE.assign(ID=[7, 8, None, 10, 11]), tmp_path / name)
    assert read_sequences(tmp_path / name, TOKENIZER, ReadingOptions()).ids == ["7", "8", "", "10", "11"]


def test_lists_in_parquet_are_labels_per_residue(tmp_path):
    labels = [[0.5, 1.5, 2.0], [0.25, 4.0], [1.0] * 4, [1.0, None, 3.5], [0.0] * 3]
    TABLE.assign(Label=labels).to_parquet(tmp_path / "t.parquet")
    assert_array_equal(dataset(tmp_path / "t.parquet").valid.targets[:, 0], [1, np.nan, 3.5])


def test_labelled_fasta_has_masks_other_keys_and_the_older_validation_flag(tmp_path):
    (tmp_path / "t.fasta").write_text(
        ">a a kinase TARGET=HHCC SET=train VALIDATION=False site=Cell membrane\nMK\nTW\n"
        ">b TARGET=CCH SET=train site=Nucleus\nMEL\n"
        ">c site=Nucleus TARGET=HCCH MASK=1101 SET=train VALIDATION=True\nMPQF\n"
    )
    assert_array_equal(dataset(tmp_path / "t.fasta").valid.targets[:, 0], [1, 0, np.nan, 1])
    (tmp_path / "t.fasta").write_text((tmp_path / "t.fasta").read_text().replace("MASK=1101", ""))
    assert dataset(tmp_path / "t.fasta", label_columns=["site"]).task.classes == ("Cell membrane", "Nucleus")


@pytest.mark.parametrize(
    ("name", "save", "message"),
    [
        ("t.xlsx", lambda path: save_excel(TABLE, path, More=TABLE), "sheets 'Data', 'More'"),
        ("t.xlsx", lambda path: save_excel(TABLE[["ID"]], path), "No sheet"),
        ("t.xlsx", lambda path: save_excel(TABLE.assign(Label=1.1e19), path), "row 4: .* 15 digits"),
        ("t.xlsx", TABLE.to_csv, "as a spreadsheet"),
        ("t.parquet", TABLE.to_csv, "as a Parquet file"),
        ("t.parquet", TABLE[["ID"]].to_parquet, "no column 'sequence'"),
        ("t.parquet", lambda path: None, "does not exist"),
        ("t.fasta", lambda path: path.write_text(">a\nMKT\n"), "without labels"),
    ],
)
def test_what_cannot_be_read_is_refused_by_its_cause(tmp_path, name, save, message):
    save(tmp_path / name)
    with pytest.raises(BioseqlmError, match=message):
        dataset(tmp_path / name)
