"""Small models, sequences and files that tests are built from."""

import os
import subprocess
import sys

import numpy as np
import torch

from bioseqlm.models.config import ModelConfig
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.sequences.tokenizer import Tokenizer

PROTEIN = "ACDEFGHIKLMNPQRSTVWY"
DNA = "ACGT"


def random_sequences(letters, lengths, seed=0):
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice(list(letters), length)) for length in lengths]


def write_fasta(path, sequences):
    path.write_text("".join(f">s{index} about {index}\n{text}\n" for index, text in enumerate(sequences)))
    return path


def tiny_model(alphabet="protein", **changes):
    settings = {"layers": 2, "width": 32, "heads": 2, "feedforward_width": 64, "context": 32}
    config = ModelConfig(**settings | {"convolution_size": 3} | changes)
    return jiggled(LanguageModel.new(config, Tokenizer.for_alphabet(alphabet), seed=0)).eval()


def jiggled(module, size=0.05):
    """New norms are the identity and new biases zero, which would hide a mix-up among them."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(size * torch.randn(parameter.shape, generator=generator))
    return module


def pack(model, sequences):
    return model.pack([model.tokenizer.encode(sequence) for sequence in sequences])


def run_python(code, *arguments):
    """What `code` prints in a new process."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    on_cpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, env=on_cpu, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())
