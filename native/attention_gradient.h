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
        const float* qkv = static_cast<const float*>(pass_.qkv);
        for (Index key = 0; key < length_; ++key) {
            rotate(qkv + place(key, kKey), key, kForward, 1, keys_ + key * stride_);
            std::memcpy(values_ + key * stride_, qkv + place(key, kValue), size_ * sizeof(float));
        }
        compute_from<kWidestTile>(0);
        for (Index key = 0; key < length_; ++key) {
            // They were summed over queries that are scaled for base 2.
            rotate(key_gradients_ + key * stride_, key, kBack, 1 / kLog2E, job_.qkv + place(key, kKey));
            std::memcpy(job_.qkv + place(key, kValue), value_gradients_ + key * stride_,
                        size_ * sizeof(float));
        }
    }

  private:
    static constexpr Index kKeysAtOnce = 64;
    static constexpr float kForward = 1, kBack = -1;

    Index place(Index token, Part part) const {
        return ((3 * (first_ + token) + part) * pass_.heads + head_) * size_;
    }

    ALWAYS_INLINE void rotate(const float* x, Index token, float direction, float scale,
                              float* __restrict result) const {
        const float* turn = pass_.rotation + (first_ + token) * size_;
        for (Index i = 0; i < size_; i += 2) {
            const float cosine = scale * turn[i], sine = scale * direction * turn[i + 1];
            result[i] = x[i] * cosine - x[i + 1] * sine;
            result[i + 1] = x[i] * sine + x[i + 1] * cosine;
        }
    }

    // A vector for each query of a tile, laid out for both kinds of product.
    template <int kVectors>
    struct Factors {
        Floats by_feature[kLargestHead][kVectors];
        float panels[kLargestHead / kPanelWidth][kVectors * kLanes][kPanelWidth];

        ALWAYS_INLINE void set(int lane, const float* features, Index count) {
            for (Index i = 0; i < count; ++i) by_feature[i][lane / kLanes][lane % kLanes] = features[i];
            for (Index i = 0; i < count; i += kPanelWidth)
                std::memcpy(panels[i / kPanelWidth][lane], features + i, kPanelWidth * sizeof(float));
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
        start(tile, first_query);
        for (Index key = 0; key < visible; key += kKeysAtOnce) {
            const Index keys = smaller(kKeysAtOnce, visible - key);
            weigh(tile, key, keys);
            sum_over_keys(tile, key, keys);
            sum_over_queries(tile.score_gradients, tile.queries, keys, key_gradients_ + key * stride_);
            sum_over_queries(tile.weights, tile.output_gradients, keys, value_gradients_ + key * stride_);
        }
        for (Index lane = 0; lane < queries; ++lane) {
            float row[kLargestHead];
            for (Index i = 0; i < size_; ++i) row[i] = tile.query_gradients[i][lane / kLanes][lane % kLanes];
            rotate(row, first_query + lane, kBack, scale_, job_.qkv + place(first_query + lane, kQuery));
        }
    }

    template <int kVectors>
    void start(Tile<kVectors>& tile, Index first_query) const {
        float row[kLargestHead] = {};
        for (int lane = 0; lane < kVectors * kLanes; ++lane) {
            // Spare lanes repeat the last query, with no gradient.
            const Index query = smaller(first_query + lane, length_ - 1);
            const float share = query == first_query + lane;
            const Index index = (first_ + query) * pass_.heads + head_;
            const float* output = static_cast<const float*>(pass_.output) + index * size_;
            rotate(static_cast<const float*>(pass_.qkv) + place(query, kQuery), query, kForward,
                   scale_ * kLog2E, row);
            tile.queries.set(lane, row, size_);

            float mean = 0;
#pragma omp simd reduction(+ : mean)
            for (Index i = 0; i < size_; ++i) {
                row[i] = share * job_.output[index * size_ + i];
                mean += row[i] * output[i];
            }
            tile.output_gradients.set(lane, row, size_);
            tile.mean_gradient[lane / kLanes][lane % kLanes] = mean;
            tile.log_total[lane / kLanes][lane % kLanes] = pass_.log_totals[index];
            tile.last_key[lane / kLanes][lane % kLanes] = pass_.causal ? query : length_ - 1;
        }
        std::memset(tile.query_gradients, 0, padded(size_) * sizeof tile.query_gradients[0]);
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
                        float* result = results + (key + r) * stride + i + v * kLanes;
                        const Floats sum = sums[r][v] + read<Floats>(result);
                        std::memcpy(result, &sum, sizeof sum);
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
