// Attention for one head of one sequence.
//
// Heads are narrow, so a general matrix product wastes most of each vector on them. Here every lane is
// a query instead: keys and values are broadcast one word at a time, and the softmax never has to
// look across lanes. Keys go by in blocks whose scores stay in the first-level cache, with a running
// maximum and a running total of the weights.
#pragma once

#include "rows.h"

namespace bioseqlm {
namespace {

// A tile's sums, kRows by kWidestTile vectors, stay in registers: AVX-512 has 32 and AVX2 has 16.
constexpr int kRows = kLanes == 16 ? 8 : 4;
constexpr int kWidestTile = kLanes == 16 ? 2 : 3;
constexpr Index kBlock = 128;  // keys
constexpr float kHidden = -__builtin_inff();
constexpr float kLog2E = 1.44269504f;  // the softmax is in base 2
static_assert(kMostTileRows % kRows == 0 && kBlock % kRows == 0);

enum Part { kQuery, kKey, kValue };

template <class Number, class Products>
class Head {
  public:
    Head(const AttentionJob& job, Index sequence, Index head, Word* scratch)
        : first_(job.boundaries[sequence]),
          length_(job.boundaries[sequence + 1] - first_),
          size_(job.head_size),
          width_(job.heads * size_),
          causal_(job.causal),
          qkv_(static_cast<const Number*>(job.qkv) + first_ * 3 * width_ + head * size_),
          rotation_(job.rotation + first_ * size_),
          output_(static_cast<Number*>(job.output) + first_ * width_ + head * size_),
          divisors_(job.divisors + first_ * job.heads + head * length_),
          keys_(scratch),
          values_(scratch + padded(length_) * padded(size_)) {}

    void attend() {
        pack_keys();
        pack_values();
        attend_from<kWidestTile>(0);
    }

  private:
    static constexpr int kDepth = Products::kDepth;

    const Number* features(Index token, Part part) const { return qkv_ + (3 * token + part) * width_; }

    ALWAYS_INLINE Floats load_rotated(Index token, Part part, Chunk chunk) const {
        return rotated(chunk.load(features(token, part)), chunk.load(rotation_ + token * size_));
    }

    // As [keys, features / kDepth]: a score sums over features.
    void pack_keys() {
        const Index words = size_ / kDepth;
        for (Index key = 0; key < length_; ++key) {
            // A head's rows lie too far apart for the CPU to foresee them.
            __builtin_prefetch(features(smaller(key + 12, length_ - 1), kKey));
            __builtin_prefetch(features(key, kValue), 0, 2);
            __builtin_prefetch(features(key, kQuery), 0, 2);
            __builtin_prefetch(output_ + key * width_, 1, 2);
            auto* row = reinterpret_cast<typename Products::Factor*>(keys_ + key * words);
            for_each_chunk(size_, [&](Chunk chunk) { chunk.store(row, load_rotated(key, kKey, chunk)); });
        }
        std::memset(keys_ + length_ * words, 0, (padded(length_) - length_) * words * sizeof(Word));
    }

    // As [keys / kDepth, padded features]: an output sums over keys.
    void pack_values() {
        for (Index key = 0; key < length_; key += kDepth) {
            Word* row = values_ + key / kDepth * padded(size_);
            // An odd key out is paired with itself; its partner's weight is 0.
            const Number *first = features(key, kValue),
                         *second = features(smaller(key + 1, length_ - 1), kValue);
            for_each_chunk(size_, [&](Chunk chunk) {
                const Floats pair[2] = {chunk.load(first), chunk.load(second)};
                chunk.store(row, Products::pack(pair));
            });
            for (Index i = size_; i < padded(size_); ++i) row[i] = 0;
        }
    }

    // Whole tiles, and then the narrowest one that holds the rest.
    template <int kVectors>
    void attend_from(Index query) {
        for (; length_ - query > (kVectors - 1) * kLanes; query += kVectors * kLanes)
            attend_tile<kVectors>(query);
        if constexpr (kVectors > 1) attend_from<kVectors - 1>(query);
    }

    template <int kVectors>
    struct Tile {
        Words queries[kLargestHead][kVectors];   // [features / kDepth]
        Floats outputs[kLargestHead][kVectors];  // [padded features], not yet divided by `total`
        Floats scores[kBlock][kVectors];
        Words weights[kBlock / kDepth][kVectors];
        Words last_key[kVectors];  // that each query may see
        Floats highest[kVectors], total[kVectors];
    };

    template <int kVectors>
    void attend_tile(Index first_query) {
        const Index queries = smaller<Index>(kVectors * kLanes, length_ - first_query);
        const Index visible_to_all = causal_ ? first_query + 1 : length_;
        const Index visible_to_any = causal_ ? first_query + queries : length_;
        Tile<kVectors> tile;
        start(tile, first_query);
        for (Index key = 0; key < visible_to_any; key += kBlock) {
            const Index keys = smaller(kBlock, visible_to_any - key);
            Floats earlier[kVectors], fade[kVectors];
            for (int v = 0; v < kVectors; ++v) earlier[v] = tile.highest[v];
            score(tile, key, keys, visible_to_all);
            // What was summed under a lower maximum shrinks to match the new one.
            for (int v = 0; v < kVectors; ++v) fade[v] = exp2<false>(earlier[v] - tile.highest[v]);
            weigh(tile, keys, fade);
            mix(tile, key, keys, fade);
        }
        finish(tile, first_query);
    }

    template <int kVectors>
    void start(Tile<kVectors>& tile, Index first_query) const {
        const float scale = kLog2E / __builtin_sqrtf(size_);
        for (int v = 0; v < kVectors; ++v) {
            // Spare lanes repeat the last query.
            const auto query = [&](int lane) {
                return smaller(first_query + v * kLanes + lane, length_ - 1);
            };
            for_each_chunk(size_, [&](Chunk chunk) {
                Floats block[kLanes];
                for (int lane = 0; lane < kLanes; ++lane)
                    block[lane] = scale * load_rotated(query(lane), kQuery, chunk);
                transpose(block);
                for (int i = 0; i < kLanes; i += kDepth)
                    tile.queries[(chunk.first + i) / kDepth][v] = Products::pack(block + i);
            });
            for (int lane = 0; lane < kLanes; ++lane)
                tile.last_key[v][lane] = causal_ ? query(lane) : length_ - 1;
            tile.highest[v] = Floats{} + kHidden;
            tile.total[v] = Floats{};
        }
        std::memset(tile.outputs, 0, padded(size_) * sizeof tile.outputs[0]);
    }

    template <int kVectors>
    void score(Tile<kVectors>& tile, Index first_key, Index keys, Index visible_to_all) const {
        const Index words = size_ / kDepth;
        for (Index offset = 0; offset < keys; offset += kRows) {
            const Index key = first_key + offset;
            Floats sums[kRows][kVectors] = {};
            multiply<Products>(sums, keys_ + key * words, words, 1, tile.queries, words);
            if (key + kRows > visible_to_all) {
                UNROLLED for (int r = 0; r < kRows; ++r) {
                    UNROLLED for (int v = 0; v < kVectors; ++v) {
                        sums[r][v] = tile.last_key[v] < Word(key + r) ? Floats{} + kHidden : sums[r][v];
                    }
                }
            }
            UNROLLED for (int v = 0; v < kVectors; ++v) {
                Floats highest = tile.highest[v];
                UNROLLED for (int r = 0; r < kRows; ++r) {
                    tile.scores[offset + r][v] = sums[r][v];
                    highest = larger(highest, sums[r][v]);
                }
                tile.highest[v] = highest;
            }
        }
    }

    template <int kVectors>
    static void weigh(Tile<kVectors>& tile, Index keys, const Floats* fade) {
        Floats highest[kVectors], total[kVectors] = {};
        for (int v = 0; v < kVectors; ++v) highest[v] = tile.highest[v];
        for (Index key = 0; key < keys; key += kDepth) {
            UNROLLED for (int v = 0; v < kVectors; ++v) {
                Floats weights[kDepth];
                UNROLLED for (int j = 0; j < kDepth; ++j) {
                    weights[j] = exp2<sizeof(Number) == 2>(tile.scores[key + j][v] - highest[v]);
                    total[v] += weights[j];
                }
                tile.weights[key / kDepth][v] = Products::pack(weights);
            }
        }
        for (int v = 0; v < kVectors; ++v) tile.total[v] = tile.total[v] * fade[v] + total[v];
    }

    template <int kVectors>
    void mix(Tile<kVectors>& tile, Index first_key, Index keys, const Floats* fade) const {
        const Index stride = padded(size_), steps = padded(keys, kDepth) / kDepth;
        for (Index i = 0; i < size_; i += kRows) {
            Floats sums[kRows][kVectors] = {};
            multiply<Products>(sums, values_ + first_key / kDepth * stride + i, 1, stride, tile.weights,
                               steps);
            UNROLLED for (int r = 0; r < kRows; ++r) {
                UNROLLED for (int v = 0; v < kVectors; ++v) {
                    tile.outputs[i + r][v] = tile.outputs[i + r][v] * fade[v] + sums[r][v];
                }
            }
        }
    }

    template <int kVectors>
    void finish(const Tile<kVectors>& tile, Index first_query) const {
        for (int v = 0; v < kVectors; ++v) {
            const Index first = first_query + v * kLanes, rows = smaller<Index>(kLanes, length_ - first);
            const Floats share = 1.0f / tile.total[v];
            for_each_chunk(size_, [&](Chunk chunk) {
                Floats block[kLanes] = {};
                for (Index i = 0; i < chunk.count; ++i) block[i] = share * tile.outputs[chunk.first + i][v];
                transpose(block);
                for (Index lane = 0; lane < rows; ++lane)
                    chunk.store(output_ + (first + lane) * width_, block[lane]);
            });
            for (Index lane = 0; lane < rows; ++lane) {
                divisors_[first + lane] = {tile.highest[v][lane], tile.total[v][lane]};
            }
        }
    }

    const Index first_, length_, size_, width_;
    const bool causal_;
    const Number* const qkv_;
    const float* const rotation_;
    Number* const output_;
    Divisor* const divisors_;
    Word *const keys_, *const values_;
};

void attend(const AttentionJob& job, Index sequence, Index head, Word* scratch) {
    if (job.bf16) {
        Head<Bf16, Bf16Products>(job, sequence, head, scratch).attend();
    } else {
        Head<float, Fp32Products>(job, sequence, head, scratch).attend();
    }
}

}  // namespace
}  // namespace bioseqlm
