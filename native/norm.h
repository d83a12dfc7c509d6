// The residual add and the layer norm after it, while each row is in the first-level cache.
#pragma once

#include "vectors.h"

namespace bioseqlm {
namespace {

template <class Update, class Normalised>
void add_norm_rows(const NormJob job, Index first_row, Index end_row) {
    const Index width = job.width;
    for (Index row = first_row; row < end_row; ++row) {
        const float* stream = job.stream + row * width;
        const Update* update = static_cast<const Update*>(job.update) + row * width;
        float* total = job.total + row * width;
        Normalised* normalised = static_cast<Normalised*>(job.normalised) + row * width;

        float sum = 0;
#pragma omp simd reduction(+ : sum)
        for (Index i = 0; i < width; ++i) {
            total[i] = stream[i] + load(update[i]);
            sum += total[i];
        }
        const float mean = sum / width;

        // A pass of its own: the mean of the squares loses digits when the mean is large.
        float squares = 0;
#pragma omp simd reduction(+ : squares)
        for (Index i = 0; i < width; ++i) squares += (total[i] - mean) * (total[i] - mean);
        const float scale = 1 / __builtin_sqrtf(squares / width + job.eps);

#pragma omp simd
        for (Index i = 0; i < width; ++i) {
            store(normalised[i], (total[i] - mean) * scale * job.weight[i] + job.bias[i]);
        }
    }
}

void add_norm(const NormJob& job, Index first_row, Index end_row) {
    const auto from_fp32 = job.bf16_normalised ? add_norm_rows<float, Bf16> : add_norm_rows<float, float>;
    const auto from_bf16 = job.bf16_normalised ? add_norm_rows<Bf16, Bf16> : add_norm_rows<Bf16, float>;
    (job.bf16_update ? from_bf16 : from_fp32)(job, first_row, end_row);
}

}  // namespace
}  // namespace bioseqlm
