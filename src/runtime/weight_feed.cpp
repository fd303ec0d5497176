#include "runtime/weight_feed.h"

#include <algorithm>

#include "blocks/blocks.h"
#include "platform/cpu_features.h"
#include "platform/pages.h"

namespace sparkinfer {
namespace {

// So much is still in the core's cache when it is hashed.
constexpr uint64_t kPiecesPerRead = 8;
// Two threads that fault in the same huge page each clear one, so a task is best longer than that.
constexpr uint64_t kMostReadsPerTask = 16;

}  // namespace

WeightFeed::WeightFeed(const Placement& placement, const Settings& settings,
                       std::optional<size_t> rank)
    : placement_(placement),
      access_(settings.file_access),
      threads_(threads_or_cores(settings.threads)),
      order_(order_weights(placement.arrangement(), placement.model(), placement.draft_model(),
                           access_, rank)),
      fingerprint_(placement.model(), threads_) {}

uint64_t WeightFeed::total_bytes() const {
    uint64_t total = 0;
    for (const WeightStep& step : order_.steps) total += step.bytes;
    return total;
}

const WeightStep* WeightFeed::next() const {
    return given_ < order_.steps.size() ? &order_.steps[given_] : nullptr;
}

uint8_t* WeightFeed::memory_of(const WeightStep& step) const {
    std::byte* start = (step.home == WeightHome::kOwned ? owned_ : staging_).get();
    return reinterpret_cast<uint8_t*>(start) + step.offset;
}

const uint8_t* WeightFeed::map(const WeightStep& step) {
    const FilePlace place = step.table->stored_whole(step.index).value();
    std::shared_ptr<const uint8_t>& mapping = mappings_[place.file];
    if (!mapping) mapping = place.file->map();
    return mapping.get() + place.offset;
}

// What is read `ahead` keeps clear of the weight before. A second call then reads the rest.
void WeightFeed::start_reading(size_t number, bool ahead) {
    const WeightStep& step = order_.steps[number];
    if (step.home == WeightHome::kMapped) return;
    const WeightStep* before = number > 0 ? &order_.steps[number - 1] : nullptr;
    const auto must_wait = [&step, before](uint64_t begin, uint64_t end) {
        return before != nullptr && before->home == WeightHome::kStaged &&
               step.home == WeightHome::kStaged &&
               step.offset + begin < before->offset + before->bytes &&
               step.offset + end > before->offset;
    };
    if (!ahead && !must_wait(0, step.bytes)) return;

    const WeightHasher hasher(*step.table, step.index);
    const uint64_t read_rows =
        hasher.piece_rows() * (step.table->is_converted(step.index) ? 1 : kPiecesPerRead);
    const uint64_t task_rows =
        read_rows *
        std::clamp<uint64_t>(hasher.rows() / read_rows / threads_ / 4, 1, kMostReadsPerTask);
    crew_->start((hasher.rows() + task_rows - 1) / task_rows, [=, this, &step](size_t task) {
        const uint64_t last = std::min(hasher.rows(), (task + 1) * task_rows);
        for (uint64_t begin = task * task_rows; begin < last; begin += read_rows) {
            const uint64_t end = std::min(last, begin + read_rows);
            if (must_wait(begin * hasher.row_bytes(), end * hasher.row_bytes()) == ahead) continue;
            uint8_t* rows = memory_of(step) + begin * hasher.row_bytes();
            step.table->read_rows(step.index, begin, end, rows);
            hash_ += hasher.hash_rows(begin, end, rows);
        }
    });
}

void WeightFeed::give(const Take& take) {
    const WeightStep& step = order_.steps.at(given_);
    if (given_ == 0) {
        owned_ = reserve_huge_pages(order_.owned_bytes);
        staging_ = reserve_huge_pages(step.staging_bytes);
        crew_.emplace(threads_);
        start_reading(0, true);
    } else {
        discard_pages(staging_.get(), step.staging_bytes, order_.steps[given_ - 1].staging_bytes);
    }
    crew_->finish();
    start_reading(given_, false);
    crew_->finish();
    const uint64_t whole = hash_.exchange(0);
    if (++given_ < order_.steps.size()) start_reading(given_, true);

    const bool is_mapped = step.home == WeightHome::kMapped;
    const uint8_t* bytes = is_mapped ? map(step) : memory_of(step);
    const uint64_t sampled = sample_weight((*step.table)[step.index], bytes);
    digest_ = access_ == FileAccess::kMap ? sampled : whole;
    if (step.model == split::kTarget) {
        fingerprint_.add(sampled, whole);
        if (is_mapped) fingerprint_.add_later(WeightHasher(*step.table, step.index), bytes);
    }
    take(bytes, step.home != WeightHome::kStaged);
}

void WeightFeed::finish() {
    crew_.reset();
    staging_.reset();
    for (const ModelDescription* model : {&placement_.model(), placement_.draft_model()}) {
        if (model == nullptr) continue;
        for (const std::shared_ptr<ModelFile>& file : model->weights.files()) file->close();
    }
}

}  // namespace sparkinfer
