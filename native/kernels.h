// What the Python module and the kernels agree on. Nothing here knows Python or torch.
#pragma once

#include <cstdint>

namespace bioseqlm {

using Index = std::int64_t;
using Word = std::uint32_t;  // one fp32 number, or two bf16 ones

constexpr Index kLargestHead = 256;
constexpr Index kMostTileRows = 8;  // keys and features are padded to whole tiles
constexpr Index kPanelWidth = 16;

// What a softmax divided by: total * 2^highest.
struct Divisor {
    float highest, total;
};

// Self-attention with rotary positions, over sequences laid end to end.
struct AttentionJob {
    const void* qkv;                 // [tokens, 3, heads, head_size]
    const float* rotation;           // [tokens, head_size]: a cosine and a sine for each pair of features
    const std::int32_t* boundaries;  // [sequences + 1]: the first row of each, and the end
    void* output;                    // [tokens, heads, head_size]
    Divisor* divisors;               // for the gradient: [heads, length] of each sequence in turn
    Index heads, head_size;
    bool bf16;  // of qkv and output; fp32 otherwise
    bool causal;
};

// From the loss's gradient at the output of a finished fp32 job to that at its input.
struct GradientJob {
    AttentionJob forward;
    const float* output;
    float* qkv;
};

// total = stream + update, and normalised = LayerNorm(total).
struct NormJob {
    const float* stream;  // [tokens, width], as are update, total and normalised
    const void* update;
    const float* weight;  // [width]
    const float* bias;    // [width]
    float* total;
    void* normalised;
    Index width;
    float eps;
    bool bf16_update, bf16_normalised;
};

// output = x * weight^T + bias, and then GELU if asked.
struct LinearJob {
    const float* x;       // [tokens, inputs]
    const float* panels;  // the weight, as [outputs / kPanelWidth, inputs, kPanelWidth]
    const float* bias;    // [outputs]
    float* output;        // [tokens, outputs]
    Index inputs, outputs;
    bool gelu;
};

// Each call is one thread's piece of a job.
struct Kernels {
    // `scratch` holds the head's keys and values: 2 * padded(length) * padded(head_size) words.
    void (*attend)(const AttentionJob&, Index sequence, Index head, Word* scratch);
    // `scratch` holds them and their gradients: 4 * padded(length) * padded(head_size, kPanelWidth).
    void (*attention_gradient)(const GradientJob&, Index sequence, Index head, float* scratch);
    void (*add_norm)(const NormJob&, Index first_row, Index end_row);
    // Null except for AVX2, the one instruction set on which it was measured to beat torch.
    void (*linear)(const LinearJob&, Index first_row, Index end_row, Index first_column, Index end_column);
};

static constexpr Index padded(Index count, Index multiple = kMostTileRows) {
    return (count + multiple - 1) / multiple * multiple;
}

// kernels.cpp is compiled once for each of these. Off x86-64 there is only the first.
extern const Kernels portable, avx2, avx512, avx512_bf16;

}  // namespace bioseqlm
