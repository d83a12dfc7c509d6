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
constexpr int kPanelVectors = kPanelWidth / kLanes;
using Floats = float __attribute__((vector_size(VECTOR_BITS / 8)));
using Words = Word __attribute__((vector_size(VECTOR_BITS / 8)));

template <class T>
ALWAYS_INLINE T read(const void* bytes) {
    T value;
    std::memcpy(&value, bytes, sizeof value);
    return value;
}

template <class To, class From>
ALWAYS_INLINE To bit_cast(From from) {
    return read<To>(&from);
}

template <class T>
ALWAYS_INLINE T smaller(T a, T b) {
    return a < b ? a : b;
}

template <class T>
ALWAYS_INLINE T larger(T a, T b) {
    return a > b ? a : b;
}

// The upper half of an fp32 number.
struct Bf16 {
    std::uint16_t bits;
};

ALWAYS_INLINE float load(const float& number) { return number; }
ALWAYS_INLINE float load(const Bf16& number) { return bit_cast<float>(Word{number.bits} << 16); }

// To the nearest, and ties to even.
template <class Bits>
ALWAYS_INLINE Bits rounded_to_bf16(Bits bits) {
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

ALWAYS_INLINE void store(float& place, float value) { place = value; }
ALWAYS_INLINE void store(Bf16& place, float value) { place.bits = rounded_to_bf16(bit_cast<Word>(value)); }

// The coefficients run from the constant up.
template <class... Higher>
ALWAYS_INLINE Floats polynomial(Floats x, float constant, Higher... higher) {
    if constexpr (sizeof...(higher) == 0) {
        return Floats{} + constant;
    } else {
        return constant + x * polynomial(x, higher...);
    }
}

// 2^x for x <= 0. What would be too small to matter is exactly 0, and so never a slow subnormal.
template <bool kRough>
ALWAYS_INLINE Floats exp2(Floats x) {
    constexpr float kRounder = 3 << 22;  // adding it leaves the nearest whole number in the low bits
    const Floats rounded = x + kRounder;
    const Floats f = x - (rounded - kRounder);
    // Minimax fits of 2^f on [-0.5, 0.5], with relative errors of 7.5e-5 and 1.6e-7.
    const Floats power = kRough ? polynomial(f, 0.999928057f, 0.693260968f, 0.24261114f, 0.0551716723f)
                                : polynomial(f, 1.00000012f, 0.693146944f, 0.240221202f, 0.0555071309f,
                                             0.00967554189f, 0.00132764725f);
    const Floats result = bit_cast<Floats>(bit_cast<Words>(power) + (bit_cast<Words>(rounded) << 23));
    return x < -64.0f ? Floats{} : result;
}

// A way to multiply. Each word packs `kDepth` factors, and a lane's sum gains all their products.
struct Fp32Products {
    using Factor = float;
    static constexpr int kDepth = 1;

    static ALWAYS_INLINE Words pack(const Floats* factors) { return bit_cast<Words>(factors[0]); }

    static ALWAYS_INLINE Floats add_products(Floats sum, Words a, Words b) {
        return sum + bit_cast<Floats>(a) * bit_cast<Floats>(b);
    }
};

#if defined(__AVX512BF16__)
struct Bf16Products {
    using Factor = Bf16;
    static constexpr int kDepth = 2;

    static ALWAYS_INLINE Words pack(const Floats* factors) {
        const Words low = bit_cast<Words>(factors[0]) + 0x8000, high = bit_cast<Words>(factors[1]) + 0x8000;
        return low >> 16 | (high & 0xffff0000);
    }

    static ALWAYS_INLINE Floats add_products(Floats sum, Words a, Words b) {
        return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
    }
};
#else
using Bf16Products = Fp32Products;  // bf16 numbers are widened as they are read
#endif

// The inner loop of every matrix product here. For each step, a word of each row is broadcast:
// sums[r][v] += words[r * row_stride + step * step_stride] * vectors[step][v].
template <class Products, int kRows, int kVectors, class Scalar>
ALWAYS_INLINE void multiply(Floats (&sums)[kRows][kVectors], const Scalar* words, Index row_stride,
                            Index step_stride, const void* vectors, Index steps) {
#pragma GCC unroll 4
    for (Index step = 0; step < steps; ++step) {
        Words factors[kVectors];
        UNROLLED for (int v = 0; v < kVectors; ++v) {
            factors[v] = read<Words>(static_cast<const Word*>(vectors) + (step * kVectors + v) * kLanes);
        }
        UNROLLED for (int r = 0; r < kRows; ++r) {
            const Words word = Words{} + read<Word>(words + r * row_stride + step * step_stride);
            UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] =
                Products::add_products(sums[r][v], word, factors[v]);
        }
    }
}

}  // namespace
}  // namespace bioseqlm
