// Reads a placement's weights for its backends, and holds those that they go on reading.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "platform/parallel.h"
#include "runtime/fingerprint.h"
#include "runtime/placement.h"
#include "runtime/placement/weight_staging.h"

namespace sparkinfer {

// It must outlive the backends' models. It allocates nothing until the first weight is asked for.
class WeightFeed {
public:
    // Lasting bytes live as long as the feed, and the others until the call returns.
    using Take = std::function<void(const uint8_t* bytes, bool lasting)>;

    // `rank` is this process's, if the ranks are processes.
    WeightFeed(const Placement& placement, const Settings& settings, std::optional<size_t> rank);

    [[nodiscard]] uint64_t total_bytes() const;
    // Null once all have been given.
    [[nodiscard]] const WeightStep* next() const;
    // Gives the next weight to `take`, and meanwhile reads the one after it.
    void give(const Take& take);
    // A hash of the weight last given, for ranks to compare. It is sampled if files are mapped.
    [[nodiscard]] uint64_t digest() const { return digest_; }
    // Closes the files, and fails if one has changed since it was opened.
    void finish();

    // It covers the target alone: a drafter changes no state, so a chat file does not depend on it.
    [[nodiscard]] const Fingerprint& fingerprint() const { return fingerprint_; }

private:
    [[nodiscard]] uint8_t* memory_of(const WeightStep& step) const;
    const uint8_t* map(const WeightStep& step);
    void start_reading(size_t number, bool ahead);

    const Placement& placement_;
    FileAccess access_;
    uint32_t threads_;
    LoadOrder order_;
    size_t given_ = 0;
    Fingerprint fingerprint_;
    uint64_t digest_ = 0;
    std::atomic<uint64_t> hash_ = 0;  // of what has been read of the next weight
    std::shared_ptr<std::byte[]> owned_, staging_;
    std::map<const ModelFile*, std::shared_ptr<const uint8_t>> mappings_;
    std::optional<LoopCrew> crew_;  // last, since its threads use the rest
};

}  // namespace sparkinfer
