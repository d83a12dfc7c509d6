// Vectors as wide as the instruction set that is being compiled for, and bf16.
#pragma once

#include <cstring>

#include "kernels.h"

#if defined(__AVX512BF16__)
#include <immintrin.h>
#endif

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

namespace bioseqlm {
namespace {  // so that the linker never swaps one instruction set's copy of a function for another's

constexpr int kLanes = VECTOR_BITS / 32;
using Floats = float __attribute__((vector_size(VECTOR_BITS / 8)));
using Words = Word __attribute__((vector_size(VECTOR_BITS / 8)));

template <class To, class From>
ALWAYS_INLINE To bit_cast(From from) {
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

template <class T>
ALWAYS_INLINE T smaller(T a, T b) { return a < b ? a : b; }

template <class T>
ALWAYS_INLINE T larger(T a, T b) { return a > b ? a : b; }

// The upper half of an fp32 number.
struct Bf16 {
    std::uint16_t bits;
};

ALWAYS_INLINE float load(const float& number) { return number; }
ALWAYS_INLINE float load(const Bf16& number) { return bit_cast<float>(Word{number.bits} << 16); }

ALWAYS_INLINE void store(float& place, float value) { place = value; }
ALWAYS_INLINE void store(Bf16& place, float value) {
    const Word bits = bit_cast<Word>(value);
    place.bits = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // to the nearest, and ties to even
}

// 2^x for x <= 0. What would be too small to matter is exactly 0, and so never a slow subnormal.
template <bool kRough>
ALWAYS_INLINE Floats exp2(Floats x) {
    constexpr float kRounder = 3 << 22;  // adding it leaves the nearest whole number in the low bits
    const Floats rounded = x + kRounder;
    const Floats f = x - (rounded - kRounder);
    // Minimax fits of 2^f on [-0.5, 0.5], with relative errors of 7.5e-5 and 7.5e-8.
    const Floats power = kRough ? 0.999928057f + f * (0.693260968f + f * (0.24261114f + f * 0.0551716723f))
                                : 1.00000012f + f * (0.693146944f + f * (0.240221202f + f * (0.0555071309f + f * (0.00967554189f + f * 0.00132764725f))));
    const Floats result = bit_cast<Floats>(bit_cast<Words>(power) + (bit_cast<Words>(rounded) << 23));
    return x < -64.0f ? Floats{} : result;
}

// A way to multiply. Each word packs `kDepth` factors, and a lane's sum gains all their products.
struct Fp32Products {
    static constexpr int kDepth = 1;

    template <class Packed, class Factor>
    static ALWAYS_INLINE Packed pack(const Factor* factors) { return bit_cast<Packed>(factors[0]); }

    static ALWAYS_INLINE Floats add_products(Floats sum, Words a, Words b) {
        return sum + bit_cast<Floats>(a) * bit_cast<Floats>(b);
    }
};

#if defined(__AVX512BF16__)
struct Bf16Products {
    static constexpr int kDepth = 2;

    template <class Packed, class Factor>
    static ALWAYS_INLINE Packed pack(const Factor* factors) {
        const Packed low = bit_cast<Packed>(factors[0]) + 0x8000, high = bit_cast<Packed>(factors[1]) + 0x8000;
        return low >> 16 | (high & 0xffff0000);
    }

    static ALWAYS_INLINE Floats add_products(Floats sum, Words a, Words b) {
        return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
    }
};
#else
using Bf16Products = Fp32Products;  // bf16 numbers are widened as they are read
#endif

}  // namespace
}  // namespace bioseqlm
