"""Embedding and training on a GPU in bf16, beside transformers with SDPA on length-sorted batches.

Weights and sequences are random, so nothing is downloaded. Both sides start from strings and end with
arrays on the host when they embed, and take the same AdamW steps on the same sequences when they train.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from common import CONTEXT, print_table
from torch import Tensor
from transformers import EsmConfig, EsmForMaskedLM

import bioseqlm
from bioseqlm.models import esm2
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.training.holdout import Spans
from bioseqlm.training.objectives import Example, PretrainingObjective

SHAPES = {"8m": (6, 320), "35m": (12, 480), "150m": (30, 640), "650m": (33, 1280)}  # layers, width
PADDING = esm2.TOKENIZER.vocabulary.index("<pad>")
IGNORED = -100  # transformers' label for "no loss here"


def random_proteins(count: int) -> list[str]:
    """Log-normal lengths around 300, roughly as in a proteome."""
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(5.6, 0.6, count).clip(30, CONTEXT).astype(int)
    return ["".join(rng.choice(list("ACDEFGHIKLMNPQRSTVWY"), length)) for length in lengths]


def twin_models(size: str) -> tuple[LanguageModel, EsmForMaskedLM]:
    layers, width = SHAPES[size]
    config = EsmConfig(
        vocab_size=len(esm2.TOKENIZER),
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=4 * width,
        num_attention_heads=20,
        position_embedding_type="rotary",
        layer_norm_eps=1e-5,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
        token_dropout=True,
        mask_token_id=esm2.TOKENIZER.mask_id,
        pad_token_id=PADDING,
        attn_implementation="sdpa",
    )
    theirs = EsmForMaskedLM(config).eval()
    return esm2.convert(config.to_dict(), theirs.state_dict(), size).eval(), theirs


def sorted_batches(proteins: list[str], tokens: int) -> Iterator[list[int]]:
    order = sorted(range(len(proteins)), key=lambda index: -len(proteins[index]))
    while order:
        count = max(1, tokens // (len(proteins[order[0]]) + 2))
        yield order[:count]
        order = order[count:]


def padded(proteins: list[str]) -> Tensor:
    """By our tokenizer, which is faster than theirs."""
    ids = np.full((len(proteins), max(map(len, proteins)) + 2), PADDING)
    for row, text in zip(ids, proteins, strict=True):
        row[: len(text) + 2] = np.r_[
            esm2.TOKENIZER.bos_id, esm2.TOKENIZER.encode(text), esm2.TOKENIZER.eos_id
        ]
    return torch.from_numpy(ids)


@torch.inference_mode()
def their_embedding(model: EsmForMaskedLM, proteins: list[str], tokens: int) -> list[np.ndarray]:
    results = {}
    for indices in sorted_batches(proteins, tokens):
        ids = padded([proteins[index] for index in indices]).to(model.device)
        states = model.esm(ids, attention_mask=ids != PADDING).last_hidden_state.float().cpu().numpy()
        results |= {
            index: rows[1 : len(proteins[index]) + 1] for index, rows in zip(indices, states, strict=True)
        }
    return [results[index] for index in range(len(proteins))]


def their_losses(model: EsmForMaskedLM, proteins: list[str], tokens: int) -> Iterator[Tensor]:
    for indices in sorted_batches(proteins, tokens):
        ids = padded([proteins[index] for index in indices]).to(model.device)
        masked = (torch.rand_like(ids, dtype=torch.float32) < 0.15) & (ids > 3)
        inputs, labels = ids.masked_fill(masked, esm2.TOKENIZER.mask_id), ids.masked_fill(~masked, IGNORED)
        yield model(inputs, attention_mask=ids != PADDING, labels=labels).loss


def our_losses(model: LanguageModel, proteins: list[str], tokens: int) -> Iterator[Tensor]:
    corpus, rng = Corpus.of(map(model.tokenizer.encode, proteins), model.tokenizer), np.random.default_rng(0)
    objective = PretrainingObjective(model, Spans.whole(corpus))
    for indices in sorted_batches(proteins, tokens):
        examples = [Example(index, 0, len(proteins[index]), rng) for index in indices]
        batch = objective.batch(examples).to(model.embedding.device)
        loss_sum, count = objective.loss(model, batch)
        yield loss_sum / count


def train(losses: Callable[[], Iterator[Tensor]], optimizer: torch.optim.Optimizer, device: str) -> None:
    steps = losses()
    while True:
        with torch.autocast(torch.device(device).type, torch.bfloat16):
            loss = next(steps, None)
        if loss is None:
            return
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def compare(title: str, jobs: dict[str, Callable[[], object]], residues: int) -> None:
    """The jobs take turns three times, and the first round is a warm-up. Ours is the last job."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for name, job in [*jobs.items()] * 3:
        started = time.perf_counter()
        job()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times[name].append(time.perf_counter() - started)
    best = {name: min(seconds[1:]) for name, seconds in times.items()}
    print(f"\n{title}, {residues:,} residues\n")
    print_table(
        ["", "residues/s", "bioseqlm's lead"],
        ([name, f"{residues / s:,.0f}", f"{s / best['bioseqlm']:.2f}x"] for name, s in best.items()),
    )


def compare_embedding(size: str, proteins: list[str], device: str) -> None:
    ours, theirs = twin_models(size)
    ours, theirs = ours.to(device), theirs.to(device)
    sample = proteins[:16]
    exact = np.concatenate(their_embedding(theirs, sample, 4096))
    embed = partial(bioseqlm.embed, ours, precision="bf16", device=device)
    cosine = torch.cosine_similarity(torch.from_numpy(np.concatenate(embed(sample))), torch.from_numpy(exact))
    jobs = {
        f"transformers, batches of {tokens:,} tokens": partial(
            their_embedding, theirs.bfloat16(), proteins, tokens
        )
        for tokens in (8192, 32_768, 65_536)
    }
    compare(
        f"Embedding at ESM-2 {size}'s size",
        jobs | {"bioseqlm": partial(embed, proteins)},
        sum(map(len, proteins)),
    )
    print(f"\nOur worst cosine against transformers in fp32: {cosine.min():.5f}.")


def compare_training(size: str, proteins: list[str], device: str, tokens: int) -> None:
    ours, theirs = twin_models(size)
    jobs = {}
    for name, model, losses in (("transformers", theirs, their_losses), ("bioseqlm", ours, our_losses)):
        optimizer = torch.optim.AdamW(model.to(device).train().parameters(), 1e-4, fused=True)
        jobs[name] = partial(train, partial(losses, model, proteins, tokens), optimizer, device)
    compare(f"Training at ESM-2 {size}'s size", jobs, sum(map(len, proteins)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embedding-size", choices=SHAPES, default="650m")
    parser.add_argument("--training-size", choices=SHAPES, default="150m")
    parser.add_argument("--proteins", type=int, default=3000)
    parser.add_argument("--batch-tokens", type=int, default=16_384, help="in training")
    parser.add_argument("--device", default="cuda", help="cpu only tries the script out")
    arguments = parser.parse_args()
    if arguments.device != "cpu" and not torch.cuda.is_available():
        parser.error("there is no CUDA device")
    name = "CPU" if arguments.device == "cpu" else torch.cuda.get_device_name(arguments.device)
    print(f"{name}, torch {torch.__version__}")
    proteins = random_proteins(arguments.proteins)
    compare_embedding(arguments.embedding_size, proteins, arguments.device)
    compare_training(arguments.training_size, proteins[::2], arguments.device, arguments.batch_tokens)


if __name__ == "__main__":
    main()
