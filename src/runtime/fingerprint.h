// Tells models apart by what they compute with, whatever their path. Chat files store the result,
// so docs/chat-files.md fixes the method.
#pragma once

#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "models/model.h"

namespace sparkinfer {

// Hashes every setting that changes a result and that the weights do not show.
uint64_t hash_settings(const ModelDescription& model);

// A weight's hash is a sum over pieces of its rows, which any thread can take in any order.
class WeightHasher {
public:
    WeightHasher(const WeightTable& table, int32_t index);

    [[nodiscard]] uint64_t rows() const { return rows_; }  // of all its slabs
    [[nodiscard]] uint64_t row_bytes() const { return row_bytes_; }
    [[nodiscard]] uint64_t piece_rows() const { return piece_rows_; }
    // The rows must be whole pieces, the first of which is at `bytes`.
    [[nodiscard]] uint64_t hash_rows(uint64_t begin, uint64_t end, const uint8_t* bytes) const;

private:
    uint64_t rows_, row_bytes_, piece_rows_, seed_;
};

// The hash in states of version 1, which reads a small weight whole and samples a large one.
uint64_t sample_weight(const si_weight& weight, const uint8_t* bytes);

// The sum of the hashes of a model's settings and of its weights.
class Fingerprint {
public:
    Fingerprint(const ModelDescription& model, uint32_t threads);

    void add(uint64_t sampled, uint64_t whole);
    // A mapped weight may be too large for memory, so it is hashed whole only if that is needed.
    void add_later(const WeightHasher& hasher, const uint8_t* bytes);

    // Both are thread-safe.
    [[nodiscard]] uint64_t sampled() const { return sampled_; }
    [[nodiscard]] uint64_t whole() const;

private:
    uint32_t threads_;
    uint64_t sampled_;
    mutable std::mutex mutex_;
    mutable uint64_t whole_;
    mutable std::vector<std::pair<WeightHasher, const uint8_t*>> unhashed_;
};

}  // namespace sparkinfer
