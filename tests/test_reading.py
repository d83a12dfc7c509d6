import bz2
import gzip
import json
import lzma
import subprocess
import sys

import pytest
from support import DNA, PROTEIN, random_sequences, write_fasta

import bioseqlm
from bioseqlm import BioseqlmError
from bioseqlm.sequences.reading import ReadingOptions, read_sequences
from bioseqlm.sequences.tokenizer import Tokenizer

TOKENIZER = Tokenizer.for_alphabet("protein")
FASTA = ">001 first one\nMKTAYIAKQR\nQISF\n>NA\nNA\n"
RECORDS = [("001", "MKTAYIAKQRQISF"), ("NA", "NA")]


def read(path, tokenizer=TOKENIZER, **options):
    sequences = read_sequences(path, tokenizer, ReadingOptions(**options))
    return list(zip(sequences.ids, map(sequences.corpus.tokenizer.decode, sequences.corpus), strict=True))


def saved(tmp_path, content, name="input.txt"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        FASTA,
        FASTA.rstrip(),
        FASTA.replace("\n", "\r\n"),
        FASTA.replace("\n", "\r"),
        FASTA.replace("\n", "\n\n"),
        FASTA.replace("QISF", "; a comment\n# another\n 11 qi sf*"),
        FASTA.replace(">NA", "\ufeff>NA"),
        FASTA.replace(">NA", "  > NA"),
        "\ufeff" + FASTA,
        "My proteins, March\n\n" + FASTA,
        "id,sequence\n001,MKTAYIAKQRQISF\nNA,NA\n",
        "\ufeffID;Sequence;\r\n001;MKTAYIAKQRQISF;\r\n;;\r\nNA;NA;\r\n",
        "My proteins\n\nnote\tsequence\tid\nx\tMKTAYIAKQRQISF\t001\n\tNA\tNA\n",
        'id, sequence\n"001", "MKTAYIAKQR\nQISF"\nid, sequence\nNA, NA',
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, text):
    assert read(saved(tmp_path, text)) == RECORDS


@pytest.mark.parametrize(("module", "suffix"), [(gzip, "gz"), (bz2, "bz2"), (lzma, "xz"), (gzip, "fasta")])
def test_compressed_files(tmp_path, module, suffix):
    assert read(saved(tmp_path, module.compress(FASTA.encode()), f"input.{suffix}")) == RECORDS


def test_columns_can_be_named(tmp_path):
    path = saved(tmp_path, "name,aa\n001,MKTAYIAKQRQISF\nNA,NA\n")
    assert read(path, sequence_column="AA", id_column="name") == RECORDS
    assert [name for name, _ in read(path, sequence_column="aa")] == ["row1", "row2"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b" \n\n", "is empty"),
        (bytes(range(256)), "binary"),
        (FASTA.encode("utf-16"), "another encoding"),
        (gzip.compress((FASTA * 100).encode())[:-12], "truncated"),
        (b">a\n>b\n", "no sequence with a residue"),
        (b"MKTAYIAK\n", "neither a FASTA header"),
        (b">a\nMKT\n>b\nMK>c\nT\n", r"record 2 \('b'\).*own line"),
        (b"@a\nMKT\n+\n>II\n@b\nMKT\n+\nI", "record 2: cannot read it as FASTQ"),
        (b"# STOCKHOLM 1.0\na MKT\n", "truncated"),
        (b"id,sequence\na,MKT\nb\n", "row 3: 1 cell under a header of 2"),
        (b'id,sequence,note\na,MKT,"kinase\nb,GSH,x\nc,W,5"\n', "row 2: a quote opens"),
        (b'sequence\n"MKT\nGSH\n', "row 2: a quote opens"),
        (b"id,sequence,sequence\na,MKT,GSH\n", "several columns"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, message):
    with pytest.raises(BioseqlmError, match=f"input.txt.*{message}"):
        read(saved(tmp_path, content))


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(BioseqlmError, match="absent does not exist"):
        read(tmp_path / "absent")
    with pytest.raises(BioseqlmError, match="Is a directory"):
        read(tmp_path)


def test_every_change_is_reported(tmp_path, caplog):
    records = read(saved(tmp_path, ">a\nMK--T*\n>hollow\n>a\nM*K?\n"))
    assert records == [("a", "MKT"), ("a", "MXKX")]
    for report in ("removed 2 gaps", "1 final stop", "2 letters (* ?) as X", "'hollow'", "repeated ids 'a'"):
        assert report in caplog.text


@pytest.mark.parametrize(("letters", "model_reads"), [(DNA, "protein"), (PROTEIN, "dna")])
def test_the_wrong_molecule_is_refused_unless_overridden(tmp_path, letters, model_reads):
    path = write_fasta(tmp_path / "input.fasta", random_sequences(letters, [60]))
    tokenizer = Tokenizer.for_alphabet(model_reads)
    with pytest.raises(BioseqlmError, match=f"--alphabet {model_reads}"):
        read(path, tokenizer)
    assert len(read(path, tokenizer, alphabet=model_reads)[0][1]) == 60


def test_the_molecule_is_judged_per_file(tmp_path):
    sequences = ["GATTACA" * 6, *random_sequences(PROTEIN, [200])]
    assert [text for _, text in read(write_fasta(tmp_path / "input.fasta", sequences))] == sequences


@pytest.mark.parametrize(
    ("sequences", "message"),
    [(["MKT", ""], r"sequences\[1\] has no residues"), (["MKT", None], "NoneType"), ("MKT", "in a list")],
)
def test_mistakes_in_a_list_of_strings(sequences, message):
    with pytest.raises(BioseqlmError, match=message):
        read(sequences)


def test_public_files(data):
    expected = json.loads((data / "formats" / "expected.json").read_text())
    assert len(expected) >= 16
    for name in expected:
        sequences = read_sequences(data / "formats" / name, None, ReadingOptions())
        corpus = sequences.corpus
        found = {"alphabet": corpus.tokenizer.alphabet, "ids": sequences.ids, "lengths": list(corpus.lengths)}
        assert found == expected[name], name


def test_placeholders_for_sequences_are_named(tmp_path, caplog):
    read(saved(tmp_path, "sequence\nMKTAY\nNone\nP12345\nA123G\n"))
    assert "like none: 'row 3: None', 'row 4: P12345', 'row 5: A123G'." in caplog.text


def test_a_genbank_record_gives_a_protein_model_its_translations(data, tmp_path):
    path = data / "formats" / "NC_005816.gb"
    proteins, published = read(path), read(data / "formats" / "NC_005816.faa")
    assert [text for _, text in proteins] == [text for _, text in published]
    assert proteins[0][0] == "NP_995567.1"
    with pytest.raises(BioseqlmError, match="truncated"):
        read(saved(tmp_path, path.read_bytes()[:-500]), None)


def test_an_a3m_file_keeps_its_insertions_and_loses_its_annotations(tmp_path):
    text = "#8 1\n>ss_pred\nCCHHHCCC\n>ss_conf\n99887766\n>query\nMKTAYIAK\n>hit\n-KTwwAYLA-\n"
    assert read(saved(tmp_path, text, "family.a3m")) == [("query", "MKTAYIAK"), ("hit", "KTWWAYLA")]


def test_inspect_counts_what_would_be_cleaned(tmp_path):
    facts = bioseqlm.inspect(saved(tmp_path, ">a\nMK--TEFILB*\n>hollow\n>a\nM*K?\n>b\nmktefilb\n"))
    assert facts == {
        "kind": "sequences",
        "alphabet": "protein",
        "sequences": 3,
        "residues": 20,
        "lengths": {"shortest": 4, "median": 8, "longest": 8},
        "repeated_ids": 1,
        "repeated_sequences": 1,
        "removed": {"gaps": 2, "final_stops": 1, "empty_records": 1},
        "rare_letters": {"B": 2},
        "unknown_letters": {"*": 1, "?": 1},
    }


def test_compressed_standard_input():
    command = [sys.executable, "-m", "bioseqlm", "inspect", "-", "--json"]
    result = subprocess.run(command, input=gzip.compress(FASTA.encode()), capture_output=True, check=True)
    assert json.loads(result.stdout)["residues"] == 16
