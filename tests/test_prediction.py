import base64
import re
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from support import names_in, run_python, tiny_model, write_fasta
from tables import LABELS, SEQUENCES, finetune, make_table

import bioseqlm
from bioseqlm import BioseqlmError
from bioseqlm.downstream import prediction
from bioseqlm.models.folder import save_model


@pytest.fixture(scope="module")
def residue_predictor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predictor") / "out"
    finetune(make_table("residue-classification"), folder, method="lora", max_epochs=2)
    return folder


def test_a_predictor_gives_the_same_in_a_new_process(residue_predictor, tmp_path):
    fasta = write_fasta(tmp_path / "new.fasta", ["AKW", SEQUENCES[29]])
    code = "import sys, bioseqlm; bioseqlm.predict_file(*sys.argv[1:])"
    run_python(code, residue_predictor, fasta, tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv")
    assert list(table) == ["id", "position", "prediction", *(f"probability_{name}" for name in "chr")]
    assert table["position"].tolist() == [1, 2, 3, *range(1, 45)]
    assert table["id"].tolist() == ["s0"] * 3 + ["s1"] * 44
    assert np.allclose(table.filter(like="probability").sum(axis=1), 1)
    pd.testing.assert_frame_equal(table, bioseqlm.predict(residue_predictor, fasta), check_dtype=False)


def test_streaming_in_pieces_changes_nothing(residue_predictor, proteins, tmp_path, monkeypatch):
    bioseqlm.predict_file(residue_predictor, proteins, tmp_path / "whole.csv")
    monkeypatch.setattr(prediction, "_ROWS_PER_TABLE", 10)
    bioseqlm.predict_file(residue_predictor, proteins, tmp_path / "pieces.csv")
    assert (tmp_path / "pieces.csv").read_text() == (tmp_path / "whole.csv").read_text()


def test_identity_to_the_training_set(residue_predictor):
    copy = SEQUENCES[30]
    mutant = f"{copy[:20]}PP{copy[22:]}"
    table = bioseqlm.predict(residue_predictor, [copy, mutant, "PGPGSDNPGT" * 4], with_identity=True)
    identities = table.groupby("id", sort=False)["training_identity"].first()
    assert identities.tolist() == pytest.approx([1, 1 - 2 / len(copy), 0], abs=1e-4)


def test_ids_stay_text_in_a_spreadsheet(residue_predictor, tmp_path):
    (tmp_path / "new.fasta").write_text('>=1+1\nA\n>a,"b\nK\n>-3\nW\n')
    bioseqlm.predict_file(residue_predictor, tmp_path / "new.fasta", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["id"].tolist() == ["'=1+1", 'a,"b', "-3"]


def test_a_model_and_a_predictor_are_told_apart(residue_predictor, model_folder):
    with pytest.raises(BioseqlmError, match="is not a predictor"):
        bioseqlm.predict(model_folder, ["MKT"])
    with pytest.raises(BioseqlmError, match="The model is in"):
        bioseqlm.load(residue_predictor)


def test_the_folder_holds_no_pickle_and_the_adapter_checks_its_base(residue_predictor, tmp_path):
    assert {path.suffix for path in residue_predictor.rglob("*.*")} == {".json", ".safetensors", ".html"}
    assert names_in(residue_predictor / "members/lora") == [
        "adapter.safetensors",
        "head.safetensors",
        "member.json",
    ]
    other = tiny_model()
    other.embedding.data[0, 0] += 0.01
    save_model(other, shutil.copytree(residue_predictor, tmp_path / "copy") / "model")
    with pytest.raises(BioseqlmError, match="trained on another base model"):
        bioseqlm.predict(tmp_path / "copy", ["MKT"])


def test_any_missing_or_cut_file_is_named(residue_predictor, tmp_path):
    folder = shutil.copytree(residue_predictor, tmp_path / "copy")
    for path in set(folder.rglob("*.*")) - {folder / "metrics.json", folder / "report.html"}:
        content = path.read_bytes()
        for harm in (lambda x: x.write_bytes(x.read_bytes()[:-9]), lambda x: x.unlink()):
            harm(path)
            with pytest.raises(BioseqlmError, match=path.name):
                bioseqlm.predict(folder, ["MKT"])
        path.write_bytes(content)


def test_the_outputs_name_decides_its_form(residue_predictor, proteins, tmp_path):
    bioseqlm.predict_file(residue_predictor, proteins, tmp_path / "out.tsv.gz")
    assert pd.read_csv(tmp_path / "out.tsv.gz", sep="\t").shape == (64, 6)
    for name, message in (("out.xlsx", "CSV"), ("out.ods", "CSV"), ("folder/", "file name")):
        with pytest.raises(BioseqlmError, match=message):
            bioseqlm.predict_file(residue_predictor, proteins, f"{tmp_path}/{name}")


def test_the_report_loads_nothing_and_users_text_stays_text(tmp_path):
    names = {"with": "<script>alert(1)", "without": "$\\frac{$ 核 &"}
    table = make_table(lambda text: names[LABELS["classification"](text)])
    metrics = finetune(table, tmp_path / "<b onclick=x>", method="full", max_epochs=2)
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((tmp_path / "<b onclick=x>" / "report.html").read_text())
    assert not {"script", "link", "b"} & {tag for tag, _ in tags}
    assert all(text in " ".join(texts) for text in ("<b onclick=x>.csv", f"{metrics['scores']['mcc']:.3f}"))
    addresses = [attributes["src"] for _, attributes in tags if "src" in attributes]
    pictures = [base64.b64decode(re.fullmatch("data:image/svg.xml;base64,(.*)", x)[1]) for x in addresses]
    shown = {text for picture in pictures for text in ElementTree.fromstring(picture).itertext()}
    assert set(names.values()) <= shown
