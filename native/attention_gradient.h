// The gradient of fp32 attention, for one head of one sequence.
//
// As in attention.h, every lane is a query, and the weights are computed anew block by block. The
// gradients of keys and values sum over queries, so for those two products the lanes are features.
#pragma once

#include "attention.h"

namespace bioseqlm {
namespace {

class HeadGradient {
  public:
    HeadGradient(const GradientJob& job, Index sequence, Index head, float* scratch)
        : job_(job),
          pass_(job.forward),
          head_(head),
          first_(pass_.boundaries[sequence]),
          length_(pass_.boundaries[sequence + 1] - first_),
          size_(pass_.head_size),
          stride_(padded(size_, kPanelWidth)),
          scale_(1 / __builtin_sqrtf(size_)),
          keys_(scratch),
          values_(keys_ + padded(length_) * stride_),
          key_gradients_(values_ + padded(length_) * stride_),
          value_gradients_(key_gradients_ + padded(length_) * stride_) {}

    void compute() {
        std::memset(keys_, 0, 4 * padded(length_) * stride_ * sizeof(float));
        for (Index key = 0; key < length_; ++key) {
            for_each_chunk(size_, [&](Chunk chunk) {
                chunk.store(keys_ + key * stride_, rotated(chunk.load(input(key, kKey)), turns(key, chunk)));
                chunk.store(values_ + key * stride_, chunk.load(input(key, kValue)));
            });
        }
        compute_from<kWidestTile>(0);
        for (Index key = 0; key < length_; ++key) {
            for_each_chunk(size_, [&](Chunk chunk) {
                // They were summed over queries that are scaled for base 2.
                const Floats gradient = chunk.load(key_gradients_ + key * stride_) * (1 / kLog2E);
                chunk.store(result(key, kKey), rotated<kBack>(gradient, turns(key, chunk)));
                chunk.store(result(key, kValue), chunk.load(value_gradients_ + key * stride_));
            });
        }
    }

  private:
    static constexpr Index kKeysAtOnce = 64;

    Index place(Index token, Part part) const {
        return ((3 * (first_ + token) + part) * pass_.heads + head_) * size_;
    }
    const float* input(Index token, Part part) const {
        return static_cast<const float*>(pass_.qkv) + place(token, part);
    }
    float* result(Index token, Part part) const { return job_.qkv + place(token, part); }
    ALWAYS_INLINE Floats turns(Index token, Chunk chunk) const {
        return chunk.load(pass_.rotation + (first_ + token) * size_);
    }

    // A vector for each query of a tile, laid out for both kinds of product.
    template <int kVectors>
    struct Factors {
        Floats by_feature[kLargestHead][kVectors];
        float panels[kLargestHead / kPanelWidth][kVectors * kLanes][kPanelWidth];

        // `rows` are those of the v-th vector of queries, padded with zeros.
        void set(int v, const float (&rows)[kLanes][kLargestHead], Index stride) {
            for (Index i = 0; i < stride; i += kLanes) {
                Floats block[kLanes];
                for (int lane = 0; lane < kLanes; ++lane) {
                    block[lane] = read<Floats>(rows[lane] + i);
                    std::memcpy(panels[i / kPanelWidth][v * kLanes + lane] + i % kPanelWidth, block + lane,
                                sizeof(Floats));
                }
                transpose(block);
                for (int j = 0; j < kLanes; ++j) by_feature[i + j][v] = block[j];
            }
        }
    };

    template <int kVectors>
    struct Tile {
        Factors<kVectors> queries, output_gradients;
        Floats query_gradients[kLargestHead][kVectors];
        Floats weights[kKeysAtOnce][kVectors], score_gradients[kKeysAtOnce][kVectors];
        Words last_key[kVectors];
        Floats log_total[kVectors];
        Floats mean_gradient[kVectors];  // of a query's weights, weighted by themselves
    };

    template <int kVectors>
    void compute_from(Index query) {
        for (; length_ - query > (kVectors - 1) * kLanes; query += kVectors * kLanes)
            compute_tile<kVectors>(query);
        if constexpr (kVectors > 1) compute_from<kVectors - 1>(query);
    }

    template <int kVectors>
    void compute_tile(Index first_query) {
        const Index queries = smaller<Index>(kVectors * kLanes, length_ - first_query);
        const Index visible = pass_.causal ? first_query + queries : length_;
        Tile<kVectors> tile;
        for (int v = 0; v < kVectors; ++v) start(tile, v, first_query + v * kLanes);
        for (Index key = 0; key < visible; key += kKeysAtOnce) {
            const Index keys = smaller(kKeysAtOnce, visible - key);
            weigh(tile, key, keys);
            sum_over_keys(tile, key, keys);
            sum_over_queries(tile.score_gradients, tile.queries, keys, key_gradients_ + key * stride_);
            sum_over_queries(tile.weights, tile.output_gradients, keys, value_gradients_ + key * stride_);
        }
        for (int v = 0; v < kVectors; ++v) finish(tile, v, first_query + v * kLanes);
    }

    template <int kVectors>
    void start(Tile<kVectors>& tile, int v, Index first_query) const {
        float queries[kLanes][kLargestHead], gradients[kLanes][kLargestHead];
        for (int lane = 0; lane < kLanes; ++lane) {
            // Spare lanes repeat the last query, with no gradient.
            const Index query = smaller(first_query + lane, length_ - 1);
            const float share = query == first_query + lane;
            const Index row = ((first_ + query) * pass_.heads + head_) * size_;
            for_each_chunk(size_, [&](Chunk chunk) {
                const Floats turned = rotated(chunk.load(input(query, kQuery)), turns(query, chunk));
                chunk.store(queries[lane], scale_ * kLog2E * turned);
                chunk.store(gradients[lane], share * chunk.load(job_.output + row));
            });
            for (Index i = size_; i < stride_; ++i) queries[lane][i] = gradients[lane][i] = 0;

            const float* output = static_cast<const float*>(pass_.output) + row;
            float mean = 0;
#pragma omp simd reduction(+ : mean)
            for (Index i = 0; i < size_; ++i) mean += gradients[lane][i] * output[i];
            const Divisor divisor = pass_.divisors[first_ * pass_.heads + head_ * length_ + query];
            tile.mean_gradient[v][lane] = mean;
            tile.log_total[v][lane] = divisor.highest + __builtin_log2f(divisor.total);
            tile.last_key[v][lane] = pass_.causal ? query : length_ - 1;
        }
        tile.queries.set(v, queries, stride_);
        tile.output_gradients.set(v, gradients, stride_);
        for (Index i = 0; i < padded(size_); ++i) tile.query_gradients[i][v] = Floats{};
    }

    template <int kVectors>
    void finish(const Tile<kVectors>& tile, int v, Index first_query) const {
        for_each_chunk(size_, [&](Chunk chunk) {
            Floats block[kLanes] = {};
            for (Index i = 0; i < chunk.count; ++i)
                block[i] = scale_ * tile.query_gradients[chunk.first + i][v];
            transpose(block);
            for (Index query = first_query; query < smaller(first_query + kLanes, length_); ++query) {
                chunk.store(result(query, kQuery),
                            rotated<kBack>(block[query - first_query], turns(query, chunk)));
            }
        });
    }

    template <int kVectors>
    void weigh(Tile<kVectors>& tile, Index first_key, Index keys) const {
        for (Index offset = 0; offset < keys; offset += kRows) {
            const Index key = first_key + offset;
            Floats scores[kRows][kVectors] = {};
            multiply<Fp32Products>(scores, keys_ + key * stride_, stride_, 1, tile.queries.by_feature, size_);
            UNROLLED for (int r = 0; r < kRows; ++r) {
                UNROLLED for (int v = 0; v < kVectors; ++v) {
                    const Floats weight = exp2<false>(scores[r][v] - tile.log_total[v]);
                    tile.weights[offset + r][v] = tile.last_key[v] < Word(key + r) ? Floats{} : weight;
                }
            }
            Floats gradients[kRows][kVectors] = {};
            multiply<Fp32Products>(gradients, values_ + key * stride_, stride_, 1,
                                   tile.output_gradients.by_feature, size_);
            UNROLLED for (int r = 0; r < kRows; ++r) {
                UNROLLED for (int v = 0; v < kVectors; ++v) {
                    tile.score_gradients[offset + r][v] =
                        tile.weights[offset + r][v] * (gradients[r][v] - tile.mean_gradient[v]);
                }
            }
        }
    }

    template <int kVectors>
    void sum_over_keys(Tile<kVectors>& tile, Index first_key, Index keys) const {
        for (Index i = 0; i < size_; i += kRows) {
            Floats sums[kRows][kVectors] = {};
            multiply<Fp32Products>(sums, keys_ + first_key * stride_ + i, 1, stride_, tile.score_gradients,
                                   keys);
            UNROLLED for (int r = 0; r < kRows; ++r) {
                UNROLLED for (int v = 0; v < kVectors; ++v) tile.query_gradients[i + r][v] += sums[r][v];
            }
        }
    }

    // results[key] += the sum over the tile's queries of shares[key][query] * factors[query].
    template <int kVectors>
    void sum_over_queries(const Floats (&shares)[kKeysAtOnce][kVectors], const Factors<kVectors>& factors,
                          Index keys, float* results) const {
        constexpr int kQueries = kVectors * kLanes;
        const Index stride = stride_;
        for (Index i = 0; i < stride; i += kPanelWidth) {
            for (Index key = 0; key < keys; key += kRows) {
                Floats sums[kRows][kPanelVectors] = {};
                multiply<Fp32Products>(sums, reinterpret_cast<const float*>(shares[key]), kQueries, 1,
                                       factors.panels[i / kPanelWidth], kQueries);
                UNROLLED for (int r = 0; r < kRows; ++r) {
                    UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
                        float* so_far = results + (key + r) * stride + i + v * kLanes;
                        const Floats sum = sums[r][v] + read<Floats>(so_far);
                        std::memcpy(so_far, &sum, sizeof sum);
                    }
                }
            }
        }
    }

    const GradientJob job_;
    const AttentionJob pass_;
    const Index head_, first_, length_, size_, stride_;
    const float scale_;
    float *const keys_, *const values_, *const key_gradients_, *const value_gradients_;  // [keys, stride_]
};

void attention_gradient(const GradientJob& job, Index sequence, Index head, float* scratch) {
    HeadGradient(job, sequence, head, scratch).compute();
}

}  // namespace
}  // namespace bioseqlm
