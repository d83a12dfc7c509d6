// A head's features lie in rows, one for each token. These read, rotate, transpose and write them.
#pragma once

#include <utility>

#include "vectors.h"

namespace bioseqlm {
namespace {

using Halves = std::uint16_t __attribute__((vector_size(VECTOR_BITS / 16)));

// A vector's worth of a row, or all of a row that is shorter.
struct Chunk {
    Index first, count;

    ALWAYS_INLINE Floats load(const float* row) const { return read_lanes<Floats>(row); }
    ALWAYS_INLINE Floats load(const Bf16* row) const {
        return bit_cast<Floats>(__builtin_convertvector(read_lanes<Halves>(row), Words) << 16);
    }

    template <class Number, class Vector>
    ALWAYS_INLINE void store(Number* row, Vector vector) const {
        if (count == kLanes) {
            std::memcpy(row + first, &vector, kLanes * sizeof(Number));
        } else {
            const Vector copy = vector;  // so that the usual case keeps it in a register
            std::memcpy(row + first, &copy, count * sizeof(Number));
        }
    }
    ALWAYS_INLINE void store(Bf16* row, Floats x) const {
        store(row, __builtin_convertvector(rounded_to_bf16(bit_cast<Words>(x)), Halves));
    }

  private:
    template <class Vector, class Number>
    ALWAYS_INLINE Vector read_lanes(const Number* row) const {
        if (count == kLanes) return read<Vector>(row + first);
        Vector vector = {};
        std::memcpy(&vector, row + first, count * sizeof(Number));
        return vector;
    }
};

// The last chunk may overlap the one before it, so that none runs past the row's end.
template <class Work>
ALWAYS_INLINE void for_each_chunk(Index size, const Work& work) {
    if (size < kLanes) return work(Chunk{0, size});
    for (Index i = 0; i < size; i += kLanes) work(Chunk{smaller(i, size - kLanes), kLanes});
}

// Lane i of the result is lane kSource(i) of a and b laid end to end.
template <Word (*kSource)(Word), Word... kLane>
ALWAYS_INLINE Floats shuffled(Floats a, Floats b, std::integer_sequence<Word, kLane...>) {
#if defined(__clang__)
    return __builtin_shufflevector(a, b, kSource(kLane)...);
#else
    return __builtin_shuffle(a, b, Words{kSource(kLane)...});
#endif
}

constexpr std::make_integer_sequence<Word, kLanes> kEveryLane;
constexpr Word even_of_pair(Word lane) { return lane & ~1u; }
constexpr Word odd_of_pair(Word lane) { return lane % 2 ? lane + kLanes : lane + 1; }
constexpr Word other_of_pair(Word lane) { return lane ^ 1; }
constexpr Word low_halves(Word lane) { return lane / 2 + lane % 2 * kLanes; }
constexpr Word high_halves(Word lane) { return low_halves(lane) + kLanes / 2; }

enum Direction { kBack = -1, kForward = 1 };

// Turns each pair of features by the angle whose cosine and sine are in the same lanes of `turns`.
template <Direction kDirection = kForward>
ALWAYS_INLINE Floats rotated(Floats x, Floats turns) {
    const Floats cosines = shuffled<even_of_pair>(turns, turns, kEveryLane);
    const Floats signed_sines = shuffled<odd_of_pair>(-turns, turns, kEveryLane);
    return x * cosines + shuffled<other_of_pair>(x, x, kEveryLane) * (signed_sines * float{kDirection});
}

ALWAYS_INLINE void transpose(Floats (&rows)[kLanes]) {
    UNROLLED for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
        Floats zipped[kLanes];
        UNROLLED for (int r = 0; r < kLanes / 2; ++r) {
            zipped[2 * r] = shuffled<low_halves>(rows[r], rows[r + kLanes / 2], kEveryLane);
            zipped[2 * r + 1] = shuffled<high_halves>(rows[r], rows[r + kLanes / 2], kEveryLane);
        }
        UNROLLED for (int r = 0; r < kLanes; ++r) rows[r] = zipped[r];
    }
}

}  // namespace
}  // namespace bioseqlm
