"""Stopped, killed and distributed runs, in processes of their own."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from filelock import FileLock
from support import DNA, names_in, random_sequences, write_fasta
from torch.testing import assert_close

import bioseqlm
from bioseqlm import BioseqlmError
from bioseqlm.training.monitor import Monitor
from bioseqlm.training.objectives import PretrainingObjective

CONFIG = """
model: {{layers: 1, width: 16, heads: 2, feedforward_width: 32, context: 32, dropout: {dropout}}}
training: {{batch_tokens: 100, learning_rate: 0.003, max_steps: {steps}, {more}}}
"""
ENVIRONMENT = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Writes the inputs into the working folder, and gives the arguments that train on them."""
    monkeypatch.chdir(tmp_path)
    write_fasta(Path("in.fasta"), random_sequences(DNA, [3, 500, 20, 41, 9] * 4))

    def job(steps, dropout=0.1, more=""):
        Path("config.yaml").write_text(CONFIG.format(steps=steps, dropout=dropout, more=more))
        return ["-m", "bioseqlm", "pretrain", "in.fasta", "--config", "config.yaml", "-o"]

    return job


def launch(*arguments, **variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *arguments], env=ENVIRONMENT | variables, **pipes)


def finish(process, status=0):
    out, err = process.communicate(timeout=200)
    assert process.returncode == status, err
    return out, err


def wait_for_checkpoint(process, after_step):
    while not any(int(path.name[5:]) > after_step for path in Path("out/unfinished").glob("step-*")):
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.005)


def pretrain(output, **options):
    return bioseqlm.pretrain("in.fasta", output, config="config.yaml", **options)


def stop_at(monkeypatch, step):
    record = Monitor.record

    def stopping(self, state, snapshot):
        record(self, state, snapshot)
        if state.steps == step - 1:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Monitor, "record", stopping)


def weights(folder):
    return bioseqlm.load(folder).state_dict()


def test_a_run_stopped_in_every_way_ends_with_identical_weights(job):
    command = job(steps=600)
    whole = launch(*command, "whole")
    for step, number, status in (
        (0, signal.SIGKILL, -9),
        (150, signal.SIGINT, 130),
        (300, signal.SIGTERM, 143),
    ):
        process = launch(*command, "out")
        wait_for_checkpoint(process, step)
        process.send_signal(number)
        assert "Traceback" not in finish(process, status)[1]
        assert names_in(Path("out")) == ["unfinished"]
    assert "Carrying on from step" in finish(launch(*command, "out"))[1]
    finish(whole)
    assert_close(weights("out"), weights("whole"), atol=0, rtol=0)
    ours, theirs = (pd.read_csv(f"{name}/metrics.csv", index_col="step") for name in ("out", "whole"))
    assert ours.index.is_unique
    assert ours["training_loss"][theirs.index].tolist() == theirs["training_loss"].tolist()
    assert "unfinished" not in names_in(Path("out"))


def test_changes_are_refused_by_name_unless_forced(job, monkeypatch):
    job(steps=10)
    with monkeypatch.context() as patch:
        stop_at(patch, 4)
        with pytest.raises(KeyboardInterrupt):
            pretrain("out")
    with pytest.raises(BioseqlmError, match=r"seed \(0, now 1\), training.max_steps \(10, now 12\)"):
        pretrain("out", seed=1, max_steps=12)
    with FileLock("out/unfinished/lock"), pytest.raises(BioseqlmError, match="Another run"):
        pretrain("out")
    write_fasta(Path("in.fasta"), random_sequences(DNA, [500] * 4, seed=1))
    with pytest.raises(BioseqlmError, match="differs in: training data"):
        pretrain("out")
    assert Path("out/unfinished/step-4").is_dir()
    pretrain("out", force=True)
    pretrain("fresh")
    assert_close(weights("out"), weights("fresh"), atol=0, rtol=0)


def test_a_loss_that_is_not_finite_keeps_the_last_good_model(job, monkeypatch):
    job(steps=20)
    loss, factors = PretrainingObjective.loss, iter([1] * 8 + [float("nan")])
    monkeypatch.setattr(PretrainingObjective, "loss", lambda *a: (loss(*a)[0] * next(factors), 1))
    with pytest.raises(BioseqlmError, match=r"nan at step 9.*last good model is out/unfinished/step-8"):
        pretrain("out")
    assert all(tensor.isfinite().all() for tensor in weights("out/unfinished/step-8").values())


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


@pytest.mark.parametrize("launcher", ["own", "torchrun", "srun", "own, sharded"])
def test_two_ranks_match_one(job, launcher):
    # With 20 residues in a batch, one rank often has no share.
    more = "optimizer: adamw, sharded: true" if "sharded" in launcher else ""
    command = [*job(steps=12, dropout=0, more=more), "out"]
    if launcher == "torchrun":
        Path("config.yaml").write_text(Path("config.yaml").read_text().replace("tokens: 100", "tokens: 20"))
        address = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
        processes = [launch("-m", "torch.distributed.run", "--nproc-per-node", "2", *address, *command)]
    elif launcher == "srun":  # as two nodes of one task
        slurm = dict.fromkeys(["SLURM_NTASKS", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_NODES"], "2")
        slurm |= {
            "SLURM_LOCALID": "0",
            "SLURM_NTASKS_PER_NODE": "1",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": free_port(),
        }
        processes = [launch(*command, **slurm, SLURM_PROCID=rank, SLURM_NODEID=rank) for rank in "01"]
    else:
        processes = [launch(*command, "--devices", "2")]
    out = "".join(finish(process)[0] for process in processes)
    alone = pretrain("alone")
    assert out.count("Trained for 12 steps") == 1
    assert f"Predicted {alone['validation']['predicted_residues']} residues" in out
    # A key's bias has no gradient but rounding, which Adam blows up; so the logits are compared.
    together, alone = bioseqlm.load("out"), bioseqlm.load("alone")
    batch = alone.pack([alone.tokenizer.encode("ACGTTGCAAC")])
    assert_close(together(batch), alone(batch), atol=2e-4, rtol=0)


def test_a_signal_to_one_sharded_rank_stops_both_and_the_run_resumes(job):
    command = [*job(steps=60, dropout=0, more="optimizer: adamw, sharded: true"), "out", "--devices", "2"]
    process = launch(*command)
    wait_for_checkpoint(process, 0)
    process.send_signal(signal.SIGTERM)
    finish(process, 143)
    assert "Carrying on" in finish(launch(*command))[1]
    loss = pretrain("alone")["validation"]["loss"]
    assert pd.read_json("out/summary.json", typ="series")["validation"]["loss"] == pytest.approx(
        loss, abs=1e-4
    )
