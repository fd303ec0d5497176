// What a sequence keeps between passes, worked out from a plan, and where each part of it lies.
//
// KV caches are kept in pages of SI_PAGE_TOKENS tokens. One page holds those tokens for every cache
// of a group, and caches share a group if they have the same window, or none. The recurrent state
// of all layers is one block, and so is its log, in which a narrow pass notes its rows so that any
// number of them can be kept.
//
// Inside a page or a block, a backend has the form that suits its kernels. With T tokens, a cache
// is
//   SI_STATE_BY_HEAD    [head][key, value][T][vector], a Q8 vector being Q8_0 blocks;
//   SI_STATE_TILED      [head][T / 16][key, value][vector / 8][16][8], each Q8 run of 16 vectors
//                       being followed by its scales, as [vector / 32][16];
//   SI_STATE_BY_TOKEN   [T][key, value][head][vector], a Q8 vector being followed by its scales.
// A delta rule has a matrix for each value head, and the last inputs of its convolution:
//   SI_STATE_BY_HEAD    the inputs, as [row][channel], and then the matrices;
//   SI_STATE_TILED      for each value head, its matrix and then the inputs of its q, k and v;
//   SI_STATE_BY_TOKEN   the matrices, and then the inputs, with room for a narrow pass's as well.
//                       Those that count start at the run's `logged_rows`.
// The other recurrences are *plain*: they have one form everywhere. A convolution has
// [channel][row] of its last inputs, and logs its input. A state space has [head][value][state],
// and for each head logs b, u, the step and the decay, padded to four values.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "device.h"

namespace sparkinfer {

constexpr uint32_t kConvolutionHistory = SI_CONV_TAPS - 1;

// The state of one op, whichever backend holds it.
struct StatePart {
    si_op_kind kind;
    uint32_t heads;  // of the cache, or the recurrence's key heads
    uint32_t size;   // of a head's vectors
    // Only a cache has these.
    bool is_q8 = false;
    uint32_t window = 0;
    // Only a recurrence has this.
    uint32_t value_heads = 0;
    // Only a plain one has this: the values that it logs for a head and a row. Its `size` is a
    // head's whole state, and a convolution's heads are its channels.
    uint32_t logged = 0;

    [[nodiscard]] bool is_plain() const { return logged != 0; }
    [[nodiscard]] bool is_recurrence() const { return value_heads != 0; }
    // A latent cache has one vector that serves as both key and value.
    [[nodiscard]] uint32_t planes() const { return kind == SI_OP_LATENT_ATTENTION ? 1 : 2; }
    // How many of so many tokens the last one sees.
    [[nodiscard]] uint32_t seen_tokens(uint32_t length) const {
        return window != 0 && window < length ? window : length;
    }
    [[nodiscard]] uint32_t vector_bytes(si_state_form form) const;
    [[nodiscard]] uint64_t token_bytes(si_state_form form) const {
        return uint64_t{heads} * planes() * vector_bytes(form);
    }

    [[nodiscard]] uint32_t channels() const { return (2 * heads + value_heads) * size; }
    [[nodiscard]] uint64_t matrix_bytes() const {
        return sizeof(float) * value_heads * size * size;
    }
    // With room for that many rows of the convolution's inputs.
    [[nodiscard]] uint64_t state_bytes(si_state_form form, uint32_t input_rows) const;
    [[nodiscard]] uint32_t log_row_bytes(si_state_form form) const;
};

// In the order of the ops.
using StateShape = std::vector<StatePart>;

StateShape state_shape(const si_plan& plan, si_kv_type kv_type);

struct PlacedPart : StatePart {
    uint32_t group = 0;       // of a cache
    uint64_t offset = 0;      // in a page of that group, or in the recurrent state
    uint64_t bytes = 0;       // there
    uint64_t log_offset = 0;  // of a recurrence
};

struct PageGroup {
    uint32_t window;
    uint64_t page_bytes;
};

struct StateSpec {
    StateSpec(const si_model_desc& desc, si_state_form state_form);

    [[nodiscard]] const PlacedPart& part_of(const si_op& op) const;

    si_state_form form;
    std::vector<PlacedPart> parts;
    std::vector<PageGroup> groups;
    uint64_t state_bytes = 0, log_bytes = 0;
};

}  // namespace sparkinfer
