#include "exec/state_image.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "blocks/layouts.h"

namespace sparkinfer::exec {
namespace {

constexpr uint32_t kTileTokens = 16, kRunValues = 8;

bool is_in_checkpoint(const StatePart& part) {
    return part.is_recurrence() || part.window != 0;
}

uint64_t section_bytes(const StatePart& part, uint32_t length) {
    if (part.is_recurrence()) return part.state_bytes(kImageForm, kConvolutionHistory);
    return part.token_bytes(kImageForm) * HeldTokens(part, length).room;
}

// The bytes from one thing to the next of its kind, in one form of a cache. A block is 32 values,
// and a run 8.
struct Strides {
    uint64_t head, plane, tile;
    uint64_t token, block, run, first_value = 0;
    uint64_t scale_token = 0, scale_block = 0, first_scale = 0;

    Strides(const StatePart& part, si_state_form form, uint32_t room) {
        const uint64_t vector = part.vector_bytes(form);
        run = kRunValues * (part.is_q8 ? 1 : 2);
        block = 4 * run;
        if (form == SI_STATE_TILED) {
            plane = kTileTokens * vector;
            tile = part.planes() * plane;
            head = room / kTileTokens * tile;
            token = run;
            run *= kTileTokens;
            block *= kTileTokens;
            first_scale = uint64_t{kTileTokens} * part.size;
            scale_token = sizeof(uint16_t);
            scale_block = kTileTokens * scale_token;
            return;
        }
        if (form == SI_STATE_BY_HEAD) {
            token = vector;
            plane = room * vector;
            head = part.planes() * plane;
            if (part.is_q8) {
                block = scale_block = sizeof(BlockQ8_0);
                first_value = offsetof(BlockQ8_0, codes);
            }
        } else {
            head = vector;
            plane = part.heads * vector;
            token = part.planes() * plane;
            first_scale = part.size;
            scale_block = sizeof(uint16_t);
        }
        tile = kTileTokens * token;
        scale_token = token;
    }

    [[nodiscard]] uint64_t tile_of(uint32_t of_head, uint32_t of_plane, uint32_t index) const {
        return of_head * head + of_plane * plane + index / kTileTokens * tile;
    }
    [[nodiscard]] uint64_t run_in_tile(uint32_t index, uint32_t of_run) const {
        return first_value + index % kTileTokens * token + of_run / 4 * block + of_run % 4 * run;
    }
    [[nodiscard]] uint64_t scale_in_tile(uint32_t index, uint32_t of_block) const {
        return first_scale + index % kTileTokens * scale_token + of_block * scale_block;
    }
};

// Calls visit(offset in the backend's form, offset in the section, bytes). A delta rule's section
// has for each key head the inputs of its q and k, and then for each of its value heads the inputs
// and the matrix.
template <class Visit>
void for_each_piece(const StatePart& part, si_state_form form, uint32_t first_input,
                    const Visit& visit) {
    if (part.is_plain()) return visit(0, 0, part.state_bytes(form, 0));
    const uint64_t vector = sizeof(float) * part.size, matrix = vector * part.size,
                   row = sizeof(float) * part.channels(), inputs = kConvolutionHistory * vector;
    const auto matrix_of = [&](uint32_t head) {
        if (form == SI_STATE_TILED) return head * (matrix + 3 * inputs);
        return head * matrix + (form == SI_STATE_BY_HEAD ? kConvolutionHistory * row : 0);
    };
    // `which` counts q, k and v.
    const auto input_of = [&](uint32_t head, uint32_t which, uint32_t age) {
        if (form == SI_STATE_TILED) return matrix_of(head) + matrix + (3 * age + which) * vector;
        const uint64_t start =
            form == SI_STATE_BY_TOKEN ? part.matrix_bytes() + first_input * row : 0;
        return start + age * row +
               (which * part.heads + (which < 2 ? head % part.heads : head)) * vector;
    };
    uint64_t next = 0;
    for (uint32_t key_head = 0; key_head < part.heads; ++key_head) {
        const uint64_t keys = std::exchange(next, next + 2 * inputs);
        for (uint32_t head = key_head; head < part.value_heads; head += part.heads) {
            for (uint32_t i = 0; i < 3 * kConvolutionHistory; ++i) {
                const uint32_t which = i / kConvolutionHistory, age = i % kConvolutionHistory;
                visit(input_of(head, which, age),
                      which < 2 ? keys + i * vector : next + age * vector, vector);
            }
            visit(matrix_of(head), next + inputs, matrix);
            next += inputs + matrix;
        }
    }
}

}  // namespace

HeldTokens::HeldTokens(const StatePart& part, uint32_t length)
    : count(part.seen_tokens(length)), room(part.window != 0 ? part.window : length) {
    first = length - count;
}

uint64_t image_bytes(std::span<const StatePart> shape, StateParts parts, uint32_t length) noexcept {
    uint64_t bytes = parts == kWholeState ? sizeof(int32_t) * length : 0;
    for (const StatePart& part : shape) {
        if (parts == kWholeState || is_in_checkpoint(part)) bytes += section_bytes(part, length);
    }
    return bytes;
}

ImageLayout::ImageLayout(std::span<const StatePart> shape, StateParts parts, uint32_t length)
    : sections(shape.size()) {
    uint64_t end = 0;
    const auto take = [&](uint64_t bytes) {
        return Section{std::exchange(end, end + bytes), bytes};
    };
    const auto add_run = [&](bool of_checkpoint) {
        for (size_t i = 0; i < shape.size(); ++i) {
            if (is_in_checkpoint(shape[i]) == of_checkpoint)
                sections[i] = take(section_bytes(shape[i], length));
        }
    };
    add_run(true);
    if (parts != kWholeState) return;
    tokens = take(sizeof(int32_t) * length);
    add_run(false);
}

void copy_cached(const StatePart& part, const CacheView<const std::byte>& from,
                 const CacheView<std::byte>& to, uint32_t count) {
    const Strides source(part, from.form, from.room), target(part, to.form, to.room);
    const bool keeps_vectors = from.form == to.form ? from.form != SI_STATE_TILED
                                                    : !part.is_q8 && source.run == target.run;
    for (uint32_t vector = 0; vector < part.heads * part.planes(); ++vector) {
        const uint32_t head = vector / part.planes(), plane = vector % part.planes();
        for (uint32_t read = from.index, written = to.index; read < from.index + count;
             ++read, ++written) {
            const std::byte* in = from.bytes + source.tile_of(head, plane, read);
            std::byte* out = to.bytes + target.tile_of(head, plane, written);
            if (keeps_vectors) {
                std::memcpy(out + written % kTileTokens * target.token,
                            in + read % kTileTokens * source.token, part.vector_bytes(to.form));
                continue;
            }
            // Only the form by head takes sizes that are not whole runs, and it keeps its vectors.
            for (uint32_t run = 0; run < part.size / kRunValues; ++run) {
                std::byte* values = out + target.run_in_tile(written, run);
                part.is_q8 ? std::memcpy(values, in + source.run_in_tile(read, run), kRunValues)
                           : std::memcpy(values, in + source.run_in_tile(read, run),
                                         size_t{2} * kRunValues);
            }
            for (uint32_t block = 0; part.is_q8 && block < part.size / kSmallBlock; ++block) {
                std::memcpy(out + target.scale_in_tile(written, block),
                            in + source.scale_in_tile(read, block), sizeof(uint16_t));
            }
        }
    }
}

void pack_recurrence(const StatePart& part, si_state_form form, uint32_t first_input,
                     const std::byte* state, std::byte* section) {
    for_each_piece(part, form, first_input, [&](uint64_t own, uint64_t packed, uint64_t bytes) {
        std::memcpy(section + packed, state + own, bytes);
    });
}

void unpack_recurrence(const StatePart& part, si_state_form form, const std::byte* section,
                       std::byte* state) {
    for_each_piece(part, form, 0, [&](uint64_t own, uint64_t packed, uint64_t bytes) {
        std::memcpy(state + own, section + packed, bytes);
    });
}

// Ranks that outnumber a cache's heads repeat them.
StateShape shape_of_share(std::span<const StatePart> whole, const StateShare& share) {
    const auto parts = whole.subspan(share.first_part, share.part_count);
    StateShape shape(parts.begin(), parts.end());
    for (StatePart& part : shape) {
        part.heads = std::max(part.heads / share.ranks, 1U);
        part.value_heads /= share.ranks;
    }
    return shape;
}

void for_each_shared_stretch(std::span<const StatePart> whole, const StateShare& share,
                             StateParts parts, uint32_t length,
                             const std::function<void(uint64_t, uint64_t, uint64_t)>& visit) {
    const ImageLayout all(whole, parts, length), own(shape_of_share(whole, share), parts, length);
    for (size_t i = 0; i < share.part_count; ++i) {
        const uint64_t heads = whole[share.first_part + i].heads;
        const auto [offset, bytes] = all.sections[share.first_part + i];
        visit(offset + share.rank * heads / share.ranks * (bytes / heads), own.sections[i].offset,
              own.sections[i].bytes);
    }
    visit(all.tokens.offset, own.tokens.offset, own.tokens.bytes);
}

}  // namespace sparkinfer::exec
