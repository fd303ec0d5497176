#include "gpu/batch_layout.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <span>

#include "gpu/narrow_layout.h"

namespace sparkinfer::gpu {
namespace {

// Lays out one job of a launch whose kernel takes `kernel_vectors` vectors together. Its costs are
// cycles of an H100, which only have to rank the choices.
class JobPlanner {
public:
    JobPlanner(const BatchArgs& args, BatchJob& job, uint32_t kernel_vectors, const Limits& limits)
        : args_(args),
          job_(job),
          main_(job.sides[0]),
          kernel_vectors_(kernel_vectors),
          limits_(limits) {}

    // Takes the fewest blocks that end within so many cycles, with parts of at most `most` vectors.
    // Returns false if not even one round does. Floats take longer with more vectors, so they may
    // prefer smaller parts.
    bool deal(double cycles, uint32_t most) {
        const uint32_t least =
            has_floats() && job_.experts == 0 ? std::min(most, kTilePairs) : most;
        std::optional<BatchJob> best;
        for (uint32_t vectors = most; vectors >= least; vectors /= 2) {
            job_.vectors = Divisor::of(job_.experts != 0
                                           ? std::min(args_.rows, vectors)
                                           : divide_up(args_.rows, divide_up(args_.rows, vectors)));
            for (job_.strips = job_.gated != 0 ? kGatedStrips : 1;
                 job_.strips * (job_.gated + 1) <= kBatchStrips; ++job_.strips) {
                const double each = std::floor(cycles / round_cycles());
                if (each < 1) break;
                job_.part_rounds = divide_up(main_.matrix.strips, job_.strips);
                job_.blocks =
                    static_cast<uint32_t>(std::ceil(usual_parts() * job_.part_rounds / each));
                if (!best || job_.blocks < best->blocks) best = job_;
            }
        }
        if (best) job_ = *best;
        return best.has_value();
    }

    // Finds the stages, chunks and rings that make the best use of shared memory. Returns what they
    // take, or 0 if nothing fits.
    uint32_t fit_memory() {
        // What a block waits, in cycles: at each stage's barrier, at each chunk that L2 must
        // deliver, and for weights that are requested only one stage ahead.
        constexpr double kStageCycles = 400, kChunkCycles = 300, kMemoryCycles = 600;
        // Larger rings gain nothing, and filling them holds up the kernel before.
        constexpr uint32_t kMostRingBytes = 80 << 10;
        uint32_t unit = 0;  // the columns that make whole tiles on both sides
        for (const BatchSide& side : sides()) unit = std::max(unit, tile_columns(side));
        const uint32_t units = divide_up(main_.matrix.columns, unit);
        double least_cost = INFINITY;
        BatchJob best = job_;
        uint32_t best_bytes = 0;
        for (uint32_t size = 1; size < 2 * units; size *= 2) {
            const uint32_t stages = divide_up(units, size), all_stages = stages * most_rounds();
            const uint32_t most_depth =
                limits_.copy_stages > 1 ? std::min(kMostBatchDepth, all_stages) : 1;
            for (uint32_t chunk = 1; chunk < 2 * stages; chunk *= 2) {
                for (job_.depth = 1; job_.depth <= most_depth; ++job_.depth) {
                    job_.stages = stages;
                    job_.chunk_stages = std::min(chunk, stages);
                    const uint32_t bytes = place(size * unit);
                    const uint32_t ring_bytes = bytes - main_.ring;
                    if (bytes > limits_.block_shared_bytes ||
                        (job_.depth > 2 && ring_bytes > kMostRingBytes))
                        break;
                    // Nothing overlaps the arrival of the first stage, which favours short ones.
                    const double cost =
                        kStageCycles * stages +
                        (chunk < stages ? kChunkCycles * divide_up(stages, chunk) : 0) +
                        (job_.depth < all_stages ? kMemoryCycles * stages / (job_.depth - 0.9)
                                                 : 0) +
                        round_cycles() / all_stages;
                    if (cost >= least_cost) continue;
                    least_cost = cost;
                    best = job_;
                    best_bytes = bytes;
                }
            }
        }
        job_ = best;
        return best_bytes;
    }

private:
    [[nodiscard]] std::span<BatchSide> sides() const { return {job_.sides, job_.gated + 1}; }
    static uint32_t tile_columns(const BatchSide& side) {
        return tile_shape(side.matrix.type).columns;
    }

    [[nodiscard]] uint32_t most_parts() const {
        return job_.experts != 0 ? args_.rows * args_.routes.width
                                 : divide_up(args_.rows, job_.vectors.value);
    }
    [[nodiscard]] double usual_parts() const {
        if (job_.experts == 0) return most_parts();
        const double chosen = distinct_experts(job_.experts, args_.routes.width, args_.rows);
        // An expert's last part is half empty on average.
        return std::max(chosen, std::min(1.0 * most_parts(),
                                         1.0 * most_parts() / job_.vectors.value + chosen / 2));
    }
    [[nodiscard]] uint32_t most_rounds() const {
        return divide_up(most_parts() * job_.part_rounds, job_.blocks);
    }

    [[nodiscard]] bool has_floats() const { return main_.input.kind == SI_VALUE_F32; }

    // What a warp executes for a tile.
    [[nodiscard]] double instructions() const {
        const si_type type = main_.matrix.type;
        if (has_floats())
            return tile_columns(main_) / 16.0 * (8 + 10 * divide_up(job_.vectors.value, 4));
        const uint32_t groups = std::max(std::min(kernel_vectors_ / kGroupVectors, 3U),
                                         divide_up(job_.vectors.value, kGroupVectors));
        return (codebook_bytes(type) != 0 ? 150 : 55) +
               (has_split_scales(type) ? 60.0 : 37.0) * groups;
    }

    // A round reads its bytes while it works. With few strips, a warp's latency sets its pace.
    [[nodiscard]] double round_cycles() const {
        constexpr double kBytesPerCycle = 14, kEndCycles = 2000, kCyclesPerStrip = 1.9,
                         kLeastCycles = 4.8;
        const uint32_t bytes = main_.matrix.strip_bytes() + job_.sides[1].matrix.strip_bytes();
        const double reading = job_.strips * bytes / kBytesPerCycle,
                     working =
                         kEndCycles + main_.matrix.strip_tiles * instructions() *
                                          std::max(kCyclesPerStrip * job_.strips * (job_.gated + 1),
                                                   kLeastCycles);
        return std::max(reading, working) + std::min(reading, working) / 4;
    }

    // Places everything in shared memory, for stages of so many columns, and returns the end.
    uint32_t place(uint32_t stage_columns) {
        BatchSide& up = job_.sides[1];
        const uint32_t parts =
            std::min(most_parts(), divide_up(most_rounds() - 1, job_.part_rounds) + 1);
        job_.totals = round_up(sizeof(BatchShared) + parts * sizeof(BatchPart), 16);
        uint32_t end = job_.totals + std::max(job_.vectors.value * kTotalsStride * 4,
                                              round_up(job_.experts * 8, 16));
        const uint32_t inputs = end;
        for (BatchSide& side : sides()) {
            side.stage_tiles = stage_columns / tile_columns(side);
            side.stage_bytes = vector_bytes(side.input.kind, stage_columns);
            side.staged_stride = job_.chunk_stages * side.stage_bytes + 16;
            // The kernel reads all of its groups of quantised vectors, unless it has only one.
            const bool reads_all =
                           side.input.kind == SI_VALUE_Q8 && kernel_vectors_ > kGroupVectors,
                       is_shared = &side == &up && up.input.data == main_.input.data;
            side.staged = is_shared ? main_.staged : end;
            if (!is_shared)
                end += (reads_all ? kernel_vectors_ : job_.vectors.value) * side.staged_stride;
        }
        const bool changes = job_.chunk_stages < job_.stages || parts > 1;
        job_.second_buffer = changes && limits_.copy_stages > 1 ? end - inputs : 0;
        end = place_codebooks(main_, up, end + job_.second_buffer);
        for (BatchSide& side : sides()) {
            side.ring = end = round_up(end, 128);
            end += job_.strips * job_.depth * side.stage_tiles * side.matrix.tile_bytes;
        }
        return end;
    }

    const BatchArgs& args_;
    BatchJob& job_;
    BatchSide& main_;
    const uint32_t kernel_vectors_;
    const Limits& limits_;
};

// Lays out the jobs with parts of at most `most` vectors, for the shortest time in which their
// blocks, one on each processor, can do their work. Returns that time, or infinity if they do not
// fit.
double lay_out_with(BatchArgs& args, uint32_t count, uint32_t most, const Limits& limits,
                    BatchLayout& layout) {
    const std::span jobs(args.jobs, count);
    layout = {{{0}, batch_threads(limits.copy_stages)}, std::max(most, kGroupVectors)};
    std::vector<JobPlanner> planners;
    for (BatchJob& job : jobs) planners.emplace_back(args, job, layout.vectors, limits);
    const uint32_t most_blocks = std::max(limits.processors, count);
    uint32_t blocks = 0;
    const auto is_enough = [&](double cycles) {
        blocks = 0;
        for (uint32_t i = 0; i < count; ++i) {
            if (!planners[i].deal(cycles, most)) return false;
            blocks += jobs[i].blocks;
        }
        return blocks <= most_blocks;
    };
    double low = 1, high = 1e12;
    while (high > 1.001 * low) {
        const double middle = std::sqrt(low * high);
        (is_enough(middle) ? high : low) = middle;
    }
    is_enough(high);
    // The rows may choose more experts than usual.
    if (jobs[0].experts != 0) jobs[0].blocks += most_blocks - blocks;
    for (uint32_t i = 0; i < count; ++i) {
        const uint32_t bytes = planners[i].fit_memory();
        if (bytes == 0) return INFINITY;
        args.first_blocks[i] = layout.geometry.grid.x;
        layout.geometry.grid.x += jobs[i].blocks;
        layout.geometry.shared_bytes = std::max(layout.geometry.shared_bytes, bytes);
    }
    std::fill(args.first_blocks + count, std::end(args.first_blocks), layout.geometry.grid.x);
    return high;
}

}  // namespace

double distinct_experts(uint32_t experts, uint32_t slots, uint32_t rows) {
    return experts * (1 - std::pow(1 - 1.0 * slots / experts, rows));
}

// Parts of less than a group are only for a device on which no others fit.
BatchLayout lay_out_batch(BatchArgs& args, uint32_t count, const Limits& limits) {
    const BatchArgs given = args;
    BatchLayout best{};
    double least = INFINITY;
    const uint32_t largest =
        limits.has(Family::large_batch_products) ? kMostPartVectors : kGroupVectors;
    for (uint32_t most = std::min(std::bit_ceil(args.rows), largest);
         most >= (least == INFINITY ? 1 : kGroupVectors); most /= 2) {
        BatchArgs tried = given;
        BatchLayout layout;
        const double cycles = lay_out_with(tried, count, most, limits, layout);
        if (cycles >= least) continue;
        least = cycles;
        args = tried;
        best = layout;
    }
    return best;
}

}  // namespace sparkinfer::gpu
