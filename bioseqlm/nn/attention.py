"""Multi-head attention over packed sequences."""

from itertools import groupby

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from bioseqlm.nn.batch import Layout
from bioseqlm.nn.cache import Cache, once
from bioseqlm.nn.config import StackConfig
from bioseqlm.nn.kernels import LARGEST_HEAD, kernels_for
from bioseqlm.nn.linear import Linear
from bioseqlm.nn.positions import AttentionBias, Relative, rotate


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_layout: Layout,
    key_layout: Layout,
    *,
    causal: bool = False,
    bias: AttentionBias | None = None,
) -> Tensor:
    """Each sequence's queries attend to its own keys. All tensors are [tokens, heads, head_size].

    With fewer queries than keys, the queries are the sequence's last tokens.
    """
    if bias is None and _suits_flash_attention(query):
        return _attend_packed(query, key, value, query_layout, key_layout, causal)
    return _attend_in_runs(query, key, value, query_layout, key_layout, causal, bias)


def _suits_flash_attention(query: Tensor) -> bool:
    if not query.is_cuda or query.dtype != torch.bfloat16:
        return False
    fits = query.shape[-1] % 8 == 0 and query.shape[-1] <= LARGEST_HEAD
    is_built = torch.backends.cuda.is_flash_attention_available()
    return fits and is_built and torch.cuda.get_device_capability(query.device) >= (8, 0)


def _attend_packed(
    query: Tensor, key: Tensor, value: Tensor, query_layout: Layout, key_layout: Layout, causal: bool
) -> Tensor:
    """One call for the whole batch."""
    # Imported here, since it takes about as long as importing torch.
    from torch.nn.attention.varlen import varlen_attn

    boundaries = query_layout.boundaries, key_layout.boundaries
    longest = max(query_layout.lengths), max(key_layout.lengths)
    output = varlen_attn(query, key, value, *boundaries, *longest, window_size=(-1, 0 if causal else -1))
    assert isinstance(output, Tensor)
    return output


def _attend_in_runs(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_layout: Layout,
    key_layout: Layout,
    causal: bool,
    bias: AttentionBias | None,
) -> Tensor:
    # Neighbours of equal length share a call.
    shapes = zip(query_layout.lengths, key_layout.lengths, strict=True)
    runs = [(len(list(run)), queries, keys) for (queries, keys), run in groupby(shapes)]
    query_rows = [count * queries for count, queries, _ in runs]
    key_rows = [count * keys for count, _, keys in runs]
    parts = zip(query.split(query_rows), key.split(key_rows), value.split(key_rows), strict=True)

    outputs = [
        _attend_alike(*(rows.unflatten(0, (count, -1)) for rows in part), causal=causal, bias=bias)
        for (count, _, _), part in zip(runs, parts, strict=True)
    ]
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


def _attend_alike(*parts: Tensor, causal: bool, bias: AttentionBias | None) -> Tensor:
    """From queries, keys and values [sequences, length, heads, head_size] to [tokens, heads, head_size]."""
    query, key, value = (part.transpose(1, 2) for part in parts)
    queries, keys, mask = query.shape[2], key.shape[2], None
    # torch's own causal mask would align fewer queries with the first keys.
    if bias is not None or (causal and 1 < queries < keys):
        mask = _score_mask(queries, keys, causal, bias, query)
    is_causal = causal and mask is None and queries > 1
    output = functional.scaled_dot_product_attention(query, key, value, mask, is_causal=is_causal)
    return output.transpose(1, 2).flatten(0, 1)


def _score_mask(queries: int, keys: int, causal: bool, bias: AttentionBias | None, like: Tensor) -> Tensor:
    key_positions = torch.arange(keys, device=like.device)
    distances = key_positions - key_positions[keys - queries :, None]
    mask = like.new_zeros(distances.shape) if bias is None else bias(distances).to(like.dtype)[None]
    return mask.masked_fill(distances > 0, -torch.inf) if causal else mask


def _weights(query: Tensor, key: Tensor, mask: Tensor | float) -> Tensor:
    scores = torch.einsum("qhd,khd->hqk", query * query.shape[-1] ** -0.5, key)
    return (scores + mask).flatten(0, -3).softmax(-1)


class SelfAttention(nn.Module):
    def __init__(self, config: StackConfig, causal: bool) -> None:
        super().__init__()
        self.heads = config.heads
        self.causal = causal
        self.qkv = Linear(config.width, 3 * config.heads * config.head_size, config.bias)
        self.output = Linear(config.heads * config.head_size, config.width, config.bias)

    def forward(
        self, x: Tensor, layout: Layout, relative: Relative, cache: Cache | None, only: Tensor | None = None
    ) -> Tensor:
        """With `only`, which holds one row of each sequence, the result has just those rows."""
        rotation, bias = relative
        if only is not None and (self.causal or bias is not None):
            return self(x, layout, relative, cache)[only]
        qkv = self.qkv(x).unflatten(-1, (3, self.heads, -1))
        if only is not None:
            query = rotate(qkv[only, 0], None if rotation is None else rotation[only])
            ones = Layout.of([1] * len(only)).to(x.device)
            return self.output(attend(query, rotate(qkv[:, 1], rotation), qkv[:, 2], ones, layout).flatten(1))
        is_plain = cache is None and bias is None and qkv.shape[-1] <= LARGEST_HEAD
        if is_plain and (kernels := kernels_for(qkv, self.training)):
            return self.output(kernels.attend(qkv, rotation, layout, self.causal).flatten(1))
        query, key, value = qkv.unbind(1)
        query, key = rotate(query, rotation), rotate(key, rotation)
        if cache is None:
            mixed = attend(query, key, value, layout, layout, causal=self.causal, bias=bias)
        else:
            history = cache.extend(self, torch.stack([key, value], dim=1), layout)
            queries = query.unflatten(0, (len(history), -1))
            mixed = _attend_alike(queries, *history.unbind(2), causal=self.causal, bias=bias)
        return self.output(mixed.flatten(1))

    def weights(self, x: Tensor, _: Layout, relative: Relative, *__: object) -> Tensor:
        """What `forward` mixes the values by, for one sequence: [heads, tokens, tokens]."""
        query, key, _value = self.qkv(x).unflatten(-1, (3, self.heads, -1)).float().unbind(1)
        mask = _score_mask(len(x), len(x), self.causal, relative.bias, query)
        return _weights(rotate(query, relative.rotation), rotate(key, relative.rotation), mask)


class CrossAttention(nn.Module):
    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.query = Linear(config.width, config.heads * config.head_size, config.bias)
        self.key_value = Linear(config.width, 2 * config.heads * config.head_size, config.bias)
        self.output = Linear(config.heads * config.head_size, config.width, config.bias)

    def forward(
        self, x: Tensor, layout: Layout, source: Tensor, source_layout: Layout, cache: Cache | None
    ) -> Tensor:
        query = self.query(x).unflatten(-1, (self.heads, -1))
        if cache is None:
            key, value = self._keys_and_values(source).unbind(1)
            return self.output(attend(query, key, value, layout, source_layout).flatten(1))
        # For one token at a time, a call for each sequence would cost far more than padding does.
        lengths = source_layout.lengths
        padded = once(
            cache, self, lambda: pad_sequence(list(self._keys_and_values(source).split(lengths)), True)
        )
        key, value = padded.transpose(1, 3).unbind(2)
        is_real = torch.arange(max(lengths), device=x.device) < source_layout.boundaries.diff()[:, None]
        queries = query.unflatten(0, (len(lengths), -1)).transpose(1, 2)
        mixed = functional.scaled_dot_product_attention(queries, key, value, is_real[:, None, None])
        return self.output(mixed.transpose(1, 2).flatten(0, 1).flatten(1))

    def weights(self, x: Tensor, _: Layout, source: Tensor, *__: object) -> Tensor:
        """What `forward` mixes the values by, for one sequence: [heads, tokens, source tokens]."""
        query = self.query(x).unflatten(-1, (self.heads, -1))
        return _weights(query.float(), self._keys_and_values(source)[:, 0].float(), 0.0)

    def _keys_and_values(self, source: Tensor) -> Tensor:
        return self.key_value(source).unflatten(-1, (2, self.heads, -1))
