// An fp32 linear layer, with its bias and GELU applied while the sums are still in registers.
#pragma once

#include "vectors.h"

namespace bioseqlm {
namespace {

// x * P(X <= x) for a standard normal X, to fp32's precision.
ALWAYS_INLINE Floats gelu(Floats x) {
    const Floats a = smaller(larger(x, -x), Floats{} + 6.0f);
    // A minimax fit of log2 P(X <= -a), weighted by its effect on the result.
    const Floats log_tail = polynomial(a, -0.999999106f, -1.15114498f, -0.458934695f, -0.0532053337f,
                                       0.00795398094f, -0.000732398999f, 2.90532116e-05f);
    return larger(Floats{}, x) - a * exp2<false>(log_tail);
}

constexpr int kTallestTile = 6;       // 12 sums, 2 weights and 1 input leave one of AVX2's registers spare
constexpr Index kInputsAtOnce = 640;  // so that a task's rows stay in the second-level cache

// One panel of columns, for the inputs `first_input:end_input`: whole tiles, then shorter ones.
template <int kHeight>
void linear_panel(const LinearJob& job, Index row, Index end_row, Index column, Index first_input,
                  Index end_input) {
    const float* weights = job.panels + column * job.inputs + first_input * kPanelWidth;
    for (; end_row - row >= kHeight; row += kHeight) {
        float* output = job.output + row * job.outputs + column;
        Floats sums[kHeight][kPanelVectors] = {};
        multiply<Fp32Products>(sums, job.x + row * job.inputs + first_input, job.inputs, 1, weights,
                               end_input - first_input);
        UNROLLED for (int r = 0; r < kHeight; ++r) {
            const float* so_far = first_input == 0 ? job.bias + column : output + r * job.outputs;
            UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
                Floats sum = sums[r][v] + read<Floats>(so_far + v * kLanes);
                if (job.gelu && end_input == job.inputs) sum = gelu(sum);
                std::memcpy(output + r * job.outputs + v * kLanes, &sum, sizeof sum);
            }
        }
    }
    if constexpr (kHeight > 1) linear_panel<kHeight - 1>(job, row, end_row, column, first_input, end_input);
}

void linear(const LinearJob& shared, Index first_row, Index end_row, Index first_column, Index end_column) {
    const LinearJob job = shared;  // a copy, which the compiler knows that no store changes
    for (Index input = 0; input < job.inputs; input += kInputsAtOnce) {
        const Index end_input = smaller(input + kInputsAtOnce, job.inputs);
        for (Index column = first_column; column < end_column; column += kPanelWidth) {
            linear_panel<kTallestTile>(job, first_row, end_row, column, input, end_input);
        }
    }
}

}  // namespace
}  // namespace bioseqlm
