import gzip
import json
import logging
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pandas as pd
import pytest
import torch
from support import PROTEIN, names_in, random_sequences, run_python, write_fasta

import bioseqlm
from bioseqlm.cli.main import main

COMMANDS = ["demo", "pretrain", "evaluate", "embed", "finetune", "predict", "split", "generate"]
COMMANDS += ["score", "contacts", "attention", "project", "export", "esm-extract", "inspect"]


@pytest.fixture
def run(monkeypatch, capsys):
    """Run the command line in this process. Gives the status, stdout and stderr."""
    logger = logging.getLogger("bioseqlm")
    monkeypatch.setattr(logger, "handlers", [])
    on_termination = signal.getsignal(signal.SIGTERM)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["bioseqlm", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    yield run
    signal.signal(signal.SIGTERM, on_termination)
    logger.setLevel(logging.NOTSET)


def test_the_whole_job(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sequences = random_sequences(PROTEIN, [40] * 30)
    write_fasta(tmp_path / "in.fasta", sequences)
    pd.DataFrame({"aa": sequences, "y": [text.count("K") / 7 for text in sequences]}).to_csv("table.csv")

    status, out, _ = run("pretrain", "in.fasta", "-o", "model", "--max-steps", 2, "--objective", "causal")
    assert (status, "unigram" in out) == (0, True)

    status, out, _ = run("evaluate", "model", "in.fasta", "--json")
    assert json.loads(out) == bioseqlm.evaluate("model", "in.fasta")

    status, out, err = run("embed", "model", "--layers", 0, -1, "in.fasta", "-o", "out.h5", "--pool", "mean")
    assert (status, out, "fp32 on cpu" in err) == (0, "", True)
    with bioseqlm.open_embeddings("out.h5") as embeddings:
        assert (len(embeddings), len(embeddings[0])) == (30, 2)

    assert run("generate", "model", "-o", "new.fasta", "-n", 3, "--prompt", "MK", "--max-length", 9)[0] == 0
    assert (tmp_path / "new.fasta").read_text().count("\nMK") == 3

    columns = ["--sequence-column", "aa", "--label-column", "y"]
    status, out, _ = run("finetune", "model", "table.csv", "-o", "predictor", "--max-epochs", 1, *columns)
    assert (status, "k-mers" in out) == (0, True)

    assert run("split", "in.fasta", "-o", "split.csv", "--identity", 0.4)[0] == 0
    assert pd.read_csv("split.csv")["split"].value_counts().to_dict() == {"train": 24, "valid": 3, "test": 3}

    assert run("predict", "predictor", "in.fasta", "-o", "out.csv")[0] == 0
    assert pd.read_csv("out.csv")["id"].tolist() == [f"s{index}" for index in range(30)]

    (tmp_path / "wild.fasta").write_text(">wild\nMKTAYIAKQRQI\n")
    assert run("score", "model", "wild.fasta", "-o", "scores.csv", "--variants", "M1A,K2del")[0] == 0
    assert pd.read_csv("scores.csv")["mutant"].tolist() == ["M1A", "K2del"]
    assert run("attention", "model", "wild.fasta", "-o", "heads.png", "--layers", 1, -1, "--heads", 1)[0] == 0
    assert run("project", "out.h5", "-o", "map.png")[0] == run("export", "out.h5", "-o", "out.npz")[0] == 0
    flags = ["--include", "mean", "bos", "--repr_layers", 0, -1, "--toks_per_batch", 9, "--nogpu"]
    assert run("esm-extract", "model", "wild.fasta", "extracted", *flags)[0] == 0
    assert len(torch.load("extracted/wild.pt")["bos_representations"]) == 2
    for source, fact in {
        "in.fasta": "longest",
        "out.h5": "mean",
        "model": "parameters",
        "predictor": "members",
    }.items():
        assert fact in run("inspect", source)[1]
    assert {"heads.png", "map.png", "map.csv", "out.npz"} <= set(names_in(tmp_path))


@pytest.mark.parametrize(("rate", "harmed"), [(0.01, False), (10, True)])
def test_continued_training_that_did_not_help_says_so(run, model_folder, tmp_path, rate, harmed):
    fasta = write_fasta(tmp_path / "in.fasta", random_sequences("KW", [30] * 40))
    config = tmp_path / "rate.yaml"
    config.write_text(f"training: {{optimizer: adamw, learning_rate: {rate}}}")
    options = ["--from", model_folder, "--config", config, "--valid", fasta, "--max-steps", 5]
    status, out, _ = run("pretrain", fasta, "-o", tmp_path / "model", *options)
    assert (status, "no better than before" in out) == (0, harmed)


def test_the_demo(run, tmp_path):
    status, out, _ = run("demo", "-o", tmp_path / "demo", "--max-minutes", 0.1)
    assert status == 0
    assert all(baseline in out for baseline in ("unigram", "majority", "k-mers", "untrained"))
    test = pd.read_csv(tmp_path / "demo" / "inputs" / "genes.csv").query("split == 'test'")
    predictions = pd.read_csv(tmp_path / "demo" / "predictions.csv")
    accuracy = (predictions["prediction"] == list("".join(test["label"]))).mean()
    assert f"{accuracy:.3f}" in out


@pytest.mark.parametrize("command", ["pretrain", "embed", "finetune", "split"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (bytes(range(256)), "binary"),
        (gzip.compress(b"sequence,label\n" + b"MKTAYIAKQR,1\n" * 5000)[:-20], "truncated"),
    ],
    ids=["missing", "empty", "binary", "truncated"],
)
def test_a_bad_file_gets_one_message_and_leaves_nothing(run, model_folder, tmp_path, command, content, cause):
    if content is not None:
        (tmp_path / "input").write_bytes(content)
    model = [] if command in ("pretrain", "split") else [model_folder]
    status, out, err = run(command, *model, tmp_path / "input", "-o", tmp_path / "new" / "result")
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert str(tmp_path / "input") in err
    assert cause in err
    assert set(names_in(tmp_path)) <= {"input"}


def test_results_are_replaced_only_with_force_and_inputs_never(run, model_folder, proteins, tmp_path):
    output, fasta = tmp_path / "out.h5", proteins.read_text()
    output.write_text("mine")
    status, _, err = run("embed", model_folder, proteins, "-o", output)
    assert (status, "--force" in err, output.read_text()) == (2, True, "mine")
    assert run("embed", model_folder, proteins, "-o", output, "--force")[0] == 0
    assert output.read_bytes().startswith(b"\x89HDF")
    assert run("embed", model_folder, proteins, "-o", proteins, "--force")[0] == 2
    assert proteins.read_text() == fasta


def test_force_spares_the_users_other_files_in_a_folder(run, proteins, tmp_path):
    assert run("pretrain", proteins, "-o", tmp_path, "--max-steps", 1)[0] == 2
    assert run("pretrain", proteins, "-o", tmp_path, "--max-steps", 1, "--valid", proteins, "--force")[0] == 0
    assert {"proteins.fasta", "model.safetensors"} <= set(names_in(tmp_path))


class EmptyHub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()

    do_GET = do_HEAD


@pytest.mark.parametrize(("reachable", "message"), [(True, "Unknown model"), (False, "Check the connection")])
def test_trouble_with_the_hub_gets_one_message(proteins, tmp_path, reachable, message):
    hub = HTTPServer(("127.0.0.1", 0), EmptyHub)
    if reachable:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
    else:
        hub.server_close()
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "hub")}
    command = [sys.executable, "-m", "bioseqlm", "embed", "lab/model", proteins, "-o", tmp_path / "out.h5"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if reachable:
        hub.shutdown()
        hub.server_close()
    assert result.returncode == 2
    assert message in result.stderr.splitlines()[-1]
    assert len(result.stderr.splitlines()) <= 2  # the notice of the download, and the error
    assert set(names_in(tmp_path)) <= {"hub", "proteins.fasta"}


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(run, command):
    status, out, _ = run(command, "--help")
    assert (status, f"Example: bioseqlm {command}" in out) == (0, True)


def test_the_command_line_starts_without_the_heavy_imports():
    code = "import sys, bioseqlm.cli.main; print(sorted({'torch', 'numpy', 'pandas'} & set(sys.modules)))"
    assert run_python(code) == "[]"


def test_every_public_name_resolves_and_is_documented():
    assert all(getattr(bioseqlm, name).__doc__ for name in bioseqlm.__all__)
