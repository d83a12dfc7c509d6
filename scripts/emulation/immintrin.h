// The one AVX-512 intrinsic that the kernels use, in plain C++, for scripts/check_kernels.sh.
#pragma once

#include <cstring>

using __m512bh = unsigned short __attribute__((vector_size(64)));
using __m512 = float __attribute__((vector_size(64)));

static inline __m512 _mm512_dpbf16_ps(__m512 sum, __m512bh a, __m512bh b) {
    const auto widened = [](unsigned half) {
        const unsigned bits = half << 16;
        float number;
        std::memcpy(&number, &bits, sizeof number);
        return number;
    };
    for (int i = 0; i < 32; ++i) sum[i / 2] += widened(a[i]) * widened(b[i]);
    return sum;
}
