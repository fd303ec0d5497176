// Recipes for the ops that keep state.
#pragma once

#include "conformance/network.h"

namespace sparkinfer::conformance {

// How an op's result is exposed: itself, or through a matrix after either kind of quantisation.
enum class Ending { kFloats, kFolded, kSeparate };

enum class Gate { kNone, kPerHead, kPerElement };  // by softplus

struct Attention {
    uint32_t heads = 2, kv_heads = 1, head_size = 64, rope_size = head_size;
    si_rope_pairing pairing = SI_ROPE_NEOX;
    bool norms = false, gated = false;
    float rope_scale = 1;
    Gate gate = Gate::kNone;
    uint32_t window = 0;
    bool sees_block = false, only_appends = false, has_sinks = false;
};

struct LatentAttention {
    uint32_t heads = 1;
    si_type key_up = SI_TYPE_Q8_0, value_up = key_up;
    bool gated = true;
    uint32_t key_size = 128, value_size = 128;
};

struct DeltaRule {
    uint32_t key_heads = 1, value_heads = 1;
    bool alike_rows = false;  // nearly parallel keys, written at nearly full strength
};

struct ChannelDelta {
    uint32_t heads = 1;
    float decay_floor = -5;
    bool alike_rows = false;
    bool forgets = false;  // half of the channels decay as fast as they can, in every row
};

struct Convolution {
    uint32_t channels = 96;
    bool is_gated = false;  // on both sides, in place of a bias and silu
};

struct StateSpace {
    uint32_t heads = 2, groups = 1, head_size = 8, state_size = 32;
};

// `index` counts the plan's ops of that kind.
void add_attention(Sketch& plan, const Attention& shape, Ending ending = Ending::kFloats,
                   uint32_t index = 0);
void add_delta_rule(Sketch& plan, const DeltaRule& shape, Ending ending = Ending::kFloats,
                    uint32_t index = 0);
void add_latent_attention(Sketch& plan, const LatentAttention& shape,
                          Ending ending = Ending::kFloats, uint32_t index = 0);
void add_channel_delta(Sketch& plan, const ChannelDelta& shape, Ending ending = Ending::kFloats,
                       uint32_t index = 0);
void add_convolution(Sketch& plan, const Convolution& shape, Ending ending = Ending::kFloats,
                     uint32_t index = 0);
// Its result is always floats.
void add_state_space(Sketch& plan, const StateSpace& shape, Ending ending = Ending::kFloats,
                     uint32_t index = 0);

}  // namespace sparkinfer::conformance
