// Chooses the kernels of a plan's ops, and binds their arguments.
#pragma once

#include <functional>
#include <span>

#include "common/plan_facts.h"
#include "common/state_spec.h"
#include "vulkan/arithmetic.h"
#include "vulkan/dispatch.h"
#include "vulkan/logical_device.h"
#include "vulkan/tuning.h"

namespace sparkinfer::vulkan {

class Queue;
class Weights;

struct Step {
    const si_op* op;
    const char* reason;
    Dispatch dispatch;
    std::function<void(Queue&)> on_host;  // instead of the dispatch
    uint64_t bytes = 0;                   // of weights and state that it reads
    const PlacedPart* cache = nullptr;    // that it reads too
};

// Regions that serve one op at a time, so that nothing in them outlasts a pause.
using Scratch = std::array<uint64_t, SI_MAX_PROJECTIONS>;

// Where a plan's operands lie. A model that is only measured has zeros.
struct Places {
    std::span<const Matrix> weights;
    std::span<const Address> values;
    const si_frame* frame;
    Weights* weight_store = nullptr;
    Scratch scratch{};
    Address pass = 0, tokens = 0;
};

uint32_t vector_bytes(si_value_kind kind, uint32_t width);
uint64_t value_bytes(const si_value& value, uint64_t rows);

// An op that no kernel takes is an error that names it.
class Schedule {
public:
    Schedule(const si_model_desc& desc, const StateSpec& state, const Tuning& tuning,
             const si_plan& plan, const Places& places)
        : desc_(desc), state_(state), tuning_(tuning), plan_(plan), places_(places) {}

    // Adds ops of the trunk or of the head. No row lies beyond `length` tokens.
    void add_ops(uint32_t begin, uint32_t end, uint32_t rows, uint32_t length);
    void add_logprobs(uint32_t outputs, uint32_t top_count, Address results);
    // Steps every recurrent state through the logged rows of the pass's first run.
    void add_replay();

    std::vector<Step> steps;
    Scratch scratch_needed{};

private:
    // A product's operands. Without routes, slab i serves slot i.
    struct Factor {
        int32_t weight = SI_NONE, bias = SI_NONE;
        Vectors source{};
        int32_t input = SI_NONE;  // the source, if it is one of the plan's values
    };
    struct Multiplication {
        uint32_t form = kSingle;
        Factor first, second;
        Vectors target{};
        uint32_t slots = 1;
        Address routes = 0, residual = 0, shared_gate = 0;
        bool is_routed = false;
        // With several `experts`, the product chooses among them, and `routes` has the logits.
        uint32_t experts = 1;
        int32_t route_bias = SI_NONE;
        si_activation activation{};
        const si_norm* norm = nullptr;  // of the sources, if the product does it itself
    };
    // How a narrow product is dealt to workgroups.
    struct Cut {
        uint32_t threads, slices, groups;
    };
    struct TileMap {
        Address tiles, pairs;
        uint32_t tile_rows, tile_count;
    };

    void require(bool condition, const char* reason) const;
    void require_blocks(uint32_t width) const;
    // A value's vectors, from the frame's first row on.
    [[nodiscard]] Vectors value(int32_t index) const;
    [[nodiscard]] Address vector(int32_t weight) const;
    Address scratch(uint32_t region, uint64_t bytes);
    // Scratch memory with F32 vectors for each row.
    Vectors scratch_floats(uint32_t region, uint32_t width, uint32_t slots = 1);
    // The grid of a kernel whose threads take four columns each.
    [[nodiscard]] Grid by_columns(uint32_t width, uint32_t slots = 1) const;
    // The grid of a kernel whose kManyThreads take whole heads: see shaders/heads.glsl.
    [[nodiscard]] Grid by_heads(uint32_t heads, uint32_t size) const;
    Step& add(Dispatch dispatch, const char* reason = "it is the op's one kernel");
    void add_streaming();
    void add_op();

    // schedule_by_row.cpp
    void add_embed(int32_t table, Address tokens, const Vectors& target);
    [[nodiscard]] Dispatch norm(const NormArgs& args) const;
    void add_norm(const si_norm& op);
    void add_group_norm(const si_group_norm& op);
    void add_position(const si_position& op);
    void add_quantise(const si_quantise& op);
    void add_scaling(int32_t output);
    void add_row_op(const si_row_op& op);
    void add_copies();
    void add_mix(const si_mix& op);
    void add_join(const si_join& op);

    // schedule_products.cpp
    [[nodiscard]] Factor factor(const si_product& product) const;
    [[nodiscard]] float half_factor(const Factor& factor) const;
    [[nodiscard]] Product bind(const Factor& factor) const;
    [[nodiscard]] uint32_t format(const Factor& factor) const;
    // The height of a wide product's tile, if the product has about this many rows.
    [[nodiscard]] uint32_t tile_rows(uint32_t rows) const;
    void add_product(const Multiplication& job);
    [[nodiscard]] Cut narrow_cut(const Multiplication& job) const;
    void add_narrow_product(const Multiplication& job);
    [[nodiscard]] bool is_on_matrices(const Factor& factor) const;
    void add_wide_product(const Multiplication& job, const Vectors& gates = {});
    // Adds a wide gated product if one kernel takes it. Otherwise it adds the gate's product, into
    // the scratch region, and returns the call that adds the rest.
    std::function<void()> begin_wide_gated(Multiplication job, uint32_t region);
    [[nodiscard]] bool can_do_norm(std::span<const Multiplication> jobs, const si_norm& norm) const;
    void add_matmul(const si_matmul& op);

    // schedule_experts.cpp
    [[nodiscard]] TileMap tile_map(Address routes, uint32_t slots, uint32_t experts) const;
    void add_route(const si_route& op, Address routes, uint32_t slots);
    [[nodiscard]] bool can_do_route(const Multiplication& job, const si_route& route) const;
    void add_tile_map(const si_route& op);
    void add_expert_up(const si_expert_up& op);
    void add_expert_down(const si_expert_down& op);
    void add_prepared_experts(const si_prepared_experts& op);

    // schedule_attention.cpp
    struct Heads;
    Cache bind_cache(const Heads& heads);
    AttentionMergeArgs add_attend(const Cache& cache, const Heads& heads);
    void add_wide_attend(const AttendArgs& args, const Heads& heads);
    void add_merge(const AttentionMergeArgs& args, const char* reason);
    void add_attention(const si_attention& op);
    void add_latent_attention(const si_latent_attention& op);

    // schedule_delta.cpp
    [[nodiscard]] Recurrence bind_recurrence(const PlacedPart& part) const;
    void add_scan(const PlacedPart& part, const DeltaScanArgs& args);
    void add_recurrence(const auto& op, DeltaPrepareArgs inputs);
    void add_delta_rule(const si_delta_rule& op);
    void add_channel_delta(const si_channel_delta& op);

    // schedule_state_space.cpp. `pass` is kNarrowPass, kWidePass or kReplay.
    [[nodiscard]] PlainState bind_plain_state() const;
    void add_convolution(const si_convolution& op, uint32_t pass);
    void add_state_space(const si_state_space& op, uint32_t pass);

    // schedule_head.cpp
    void add_chain(const si_chain& op);
    void add_sample(const si_sample& op);

    const si_model_desc& desc_;
    const StateSpec& state_;
    Tuning tuning_;
    const si_plan& plan_;
    Places places_;
    // These describe the op that is being added.
    const si_op* op_ = nullptr;
    uint32_t rows_ = 0, length_ = 0;
    bool is_wide_ = false;
};

constexpr uint32_t kFewThreads = 64, kManyThreads = 256;

// The same vectors, cut into slots of `width` F32 values.
inline Vectors in_slots(Vectors vectors, uint32_t width) {
    vectors.slot_stride = 4 * width;
    return vectors;
}

// The same F32 vectors, from a column on.
inline Vectors from_column(Vectors vectors, uint32_t column) {
    vectors.at += sizeof(float) * column;
    return vectors;
}

// The room of a wide plan's tile map, which follows its routes.
uint64_t tile_map_bytes(uint64_t pairs);

}  // namespace sparkinfer::vulkan
