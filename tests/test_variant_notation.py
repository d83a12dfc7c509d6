import gzip

import pandas as pd
import pytest
from Bio.SeqUtils import seq3
from hypothesis import given
from hypothesis import strategies as st
from support import PROTEIN

from bioseqlm import BioseqlmError
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.tokenizer import Tokenizer
from bioseqlm.sequences.variant_files import read_variants
from bioseqlm.sequences.variants import resolve

WILD = "MKTAYIAKQR"


def mutate(variants, wild=(WILD,), alphabet="protein", offset=0):
    """The sequence that each variant stands for."""
    tokenizer = Tokenizer.for_alphabet(alphabet)
    corpus = Corpus.of(map(tokenizer.encode, wild), tokenizer)
    table = read_variants(variants, None, alphabet, [f"chr{n + 1}" for n in range(len(wild))])
    resolved = resolve([one for one in table.written if one], corpus, offset)
    return [tokenizer.decode(x.applied_to(corpus[x.reference], 0, len(wild[x.reference]))) for x in resolved]


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        (["A4G", "a4g", " p.Ala4Gly", "p.(Ala4Gly)", "NP_01.2:p.A4G", "Ala4Gly", "mktgyiakqr"], "MKTGYIAKQR"),
        (["M1L:R10P", "R10P;M1L", "M1L, R10P", "M1L/R10P", "p.[Met1Leu;Arg10Pro]"], "LKTAYIAKQP"),
        (["p.Met1Leu:p.Arg10Pro", "M1L:p.R10P", "NP_1:p.M1L;p.R10P"], "LKTAYIAKQP"),
        (["WT", "_wt", "p.=", "p.Ala4=", "A4A", WILD], WILD),
        (["A4del", "A4-", "p.Ala4del", "MKTYIAKQR", "MKT-YIAKQR"], "MKTYIAKQR"),
        (["A4_I6del", "p.Ala4_Ile6del"], "MKTAKQR"),
        (["A4_Y5insGW", "p.Ala4_Tyr5insGlyTrp", "A4insGW"], "MKTAGWYIAKQR"),
        (["A4_Y5delinsW", "p.Ala4_Tyr5delinsTrp"], "MKTWIAKQR"),
        (["A4_Y5dup"], "MKTAYAYIAKQR"),
        (["A4*", "p.Ala4Ter", "p.Ala4*", "A4X", "p.Ala4X", "A4*:K8E", "MKT*YIAKQR"], "MKT"),
    ],
)
def test_spellings_of_protein_variants(spellings, expected):
    assert mutate(spellings) == [expected] * len(spellings)


def test_spellings_of_nucleotide_variants():
    spellings = {
        "C2T": "ATGTAC",
        "c.2C>T": "ATGTAC",
        "r.4u>a": "ACGAAC",
        "g.2_3del": "ATAC",
        "c.2_3delCG": "ATAC",
    }
    spellings |= {
        "c.1_2insTT": "ATTCGTAC",
        "n.6dup": "ACGTACC",
        "c.2delinsAA": "AAAGTAC",
        "c.[1A>C;6C>G]": "CCGTAG",
    }
    assert mutate(spellings, ["ACGTAC"], "dna") == list(spellings.values())
    assert mutate(["c.-1G>A:c.1T>G", "c.-2del"], ["ACGTAC"], "dna", offset=3) == ["ACAGAC", "AGTAC"]


@given(st.text(PROTEIN, min_size=2, max_size=30), st.data())
def test_any_substitutions_read_the_same_in_each_notation(wild, data):
    changes = data.draw(st.dictionaries(st.integers(0, len(wild) - 1), st.sampled_from(PROTEIN), min_size=1))
    short = ":".join(f"{wild[n]}{n + 8}{new}" for n, new in changes.items())
    long = ";".join(f"{seq3(wild[n])}{n + 8}{seq3(new)}" for n, new in changes.items())
    expected = "".join(changes.get(n, old) for n, old in enumerate(wild))
    assert mutate([short, f"p.[{long}]"], [wild], offset=-7) == [expected] * 2


@given(st.text("ACG", min_size=1, max_size=12), st.text("ACG", min_size=1, max_size=12))
def test_any_whole_sequence_is_itself(wild, mutant):
    assert mutate([mutant], [wild]) == [mutant]


@given(st.text("Aap.[]()_:;*=>-124delinsdupGly", max_size=14))
def test_any_text_is_a_variant_or_a_clear_error(text):
    try:
        assert len(mutate([text])) == 1
    except BioseqlmError as error:
        assert "variants[0]" in str(error)  # noqa: PT017


@pytest.mark.parametrize(
    ("variants", "message"),
    [
        (
            ["A27G", "Y28F", "K31E"],
            "A27G expects A at position 27, .*only the positions 1 to 10.*All .* --offset -23",
        ),
        (
            ["A3G", "Y4F"],
            r"variants\[0\]: A3G expects A at position 3, but the wild type has T.*--offset 1\.",
        ),
        (["A43000004G", "Y43000005F"], "--offset -43000000"),
        (["W4G"], "No offset fits"),
        (["A5G"], "nearest of several offsets that fit is --offset -1"),
        ([*(f"{x}{n}W" for n, x in enumerate(WILD, 1)), "P4G"], r"variants\[10\].*Correct this one"),
        (["A4G:A4C"], "one position twice"),
        (["p.Ala4GlyfsTer5"], "cannot read the variant"),
        (["A4"], "cannot read"),
        (["A4GG"], "cannot read"),
        (["A4_A7insG"], "cannot read"),
        (["12del"], "outside the wild type's 10 residues"),
        (["c.4A>G"], "a change of nucleotides"),
    ],
)
def test_a_variant_that_does_not_fit_is_named(variants, message):
    with pytest.raises(BioseqlmError, match=message):
        mutate(variants)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("v.csv", "mutant,mutated_sequence,DMS_score\nA4G,MKTGYIAKQR,1\n,MKTYIAKQR,2\n"),
        ("v.tsv", "My scan\n\nscore\tVariant\n1\tA4G\n\n2\tA4del\n"),
        ("v.csv", "hgvs_nt,hgvs_pro\nc.11C>G,p.Ala4Gly\nNA,p.Ala4del\n"),
        ("v.csv", "id;sequence\na;MKTGYIAKQR\nb;MKTYIAKQR\n"),
        ("v.txt", "\ufeffA4G\r\n\r\nA4del\r\n"),
        ("v.txt", "# my variants\nA4G\nA4del\n"),
        ("v.txt", "MKTGYIAKQR\nMKTYIAKQR\n"),
        ("v.fasta", ">a\nMKTGYIAKQR\n>b\nMKTYIAKQR\n"),
    ],
)
def test_files_of_variants(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert mutate(tmp_path / name) == ["MKTGYIAKQR", "MKTYIAKQR"]


def test_a_spreadsheet_and_variants_on_the_command_line(tmp_path):
    pd.DataFrame({"Mutation": ["A4G", "A4del"]}).to_excel(tmp_path / "v.xlsx")
    assert mutate(tmp_path / "v.xlsx") == mutate("A4G,A4del") == ["MKTGYIAKQR", "MKTYIAKQR"]
    with pytest.raises(BioseqlmError, match="does not exist"):
        mutate("p53_scan.csv")


def test_a_vcf_file(tmp_path):
    def read(*records):
        lines = [
            "##fileformat=VCFv4.2",
            "#CHROM\tPOS\tID\tREF\tALT\tINFO",
            *(x.replace(" ", "\t") for x in records),
        ]
        (tmp_path / "v.vcf.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
        return mutate(tmp_path / "v.vcf.gz", ["ACGTAC", "GGGTTT"], "dna")

    records = "chr1 2 . C T,<DEL>,CAA .", "2 3 rs1 GT G .", "chr2 6 . t a ."
    assert read(*records) == ["ATGTAC", "ACAAGTAC", "GGGTT", "GGGTTA"]
    (tmp_path / "v.csv").write_text('#CHROM,POS,ID,REF,ALT,INFO\nchr1,2,.,C,"T,G",\n,,,,,\n')
    assert mutate(tmp_path / "v.csv", ["ACGTAC"], "dna") == ["ATGTAC", "AGGTAC"]
    for record, message in {
        "chr1 1 . CGT A .": "line 3: chr1:1 CGT>A expects C at position 1, .* has A.*--offset 1",
        "chrX 1 . A C .": "no sequence 'chrX'",
        "chr1 1 . A": "not a whole VCF record",
    }.items():
        with pytest.raises(BioseqlmError, match=message):
            read(record)
