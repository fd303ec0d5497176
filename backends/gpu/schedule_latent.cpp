// Launches for latent attention, at any width.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "gpu/schedule.h"

namespace sparkinfer::gpu {

void schedule_latent_attention(const Site& site) {
    const Operands& operands = site.operands;
    const si_latent_attention& from = site.op.latent_attention;
    const bool wide = site.is_wide();
    const uint32_t opening =
        operands.limits.copy_stages > 1 ? sizeof(LatentShared<2>) : sizeof(LatentShared<1>);
    // A narrow pass has few site.rows, so it fills the device with splits and smaller blocks.
    const uint32_t all_tiles = divide_up(from.heads, 16),
                   fitting_tiles =
                       (operands.limits.block_shared_bytes - opening) / sizeof(HeadTile),
                   tiles =
                       std::min({all_tiles, fitting_tiles,
                                 most_head_tiles(operands.limits.block_threads) / (wide ? 1 : 2)}),
                   head_blocks = divide_up(all_tiles, tiles);
    const uint32_t splits =
        wide ? 1 : std::clamp(operands.limits.processors / head_blocks, 2U, kMaxSplits);
    const LatentArgs args{
        {},
        operands.value(from.query),
        operands.value(from.latent),
        operands.value(from.gate),
        operands.value(from.output),
        operands.vector(from.latent_norm),
        operands.matrix(from.key_up),
        operands.matrix(from.value_up),
        operands.half_factor(from.key_up),
        operands.half_factor(from.value_up),
        operands.cache(site.op),
        {operands.workspace(&Workspace::absorbed), SI_VALUE_F16, kEntrySize, kEntrySize * 2},
        operands.workspace<float>(&Workspace::split_partials),
        operands.workspace<float>(&Workspace::split_statistics),
        site.rows,
        from.heads,
        tiles,
        splits,
        wide ? 1U : 0U,
        from.epsilon,
        std::numbers::log2e_v<float> /
            std::sqrt(static_cast<float>(operands.matrix(from.key_up).columns + kSharedKeySize))};
    const auto by_head = [&](const Matrix& matrix) {
        return Geometry{
            {from.heads, divide_up(site.rows, kHeadProductRows), matrix.rows / kHeadProductOutputs},
            kHeadProductWarps * kLanes,
            sizeof(HeadProductShared)};
    };
    site.add<Kernel::append_latent>("normalises and caches the latent", {{site.rows}, kLanes},
                                    args);
    site.add<Kernel::absorb_queries>("moves the queries into the latent's space",
                                     by_head(args.key_up), args)
        .bytes = from.heads * args.key_up.slab_bytes();
    const auto shared = static_cast<uint32_t>(opening + tiles * sizeof(HeadTile));
    site.add<Kernel::latent_attention>("reads the compressed cache once for many heads",
                                       {{splits * head_blocks, site.rows},
                                        latent_threads(operands.limits.block_threads),
                                        shared},
                                       args)
        .bytes_per_position = kLatentSheetBytes / kSheetKeys;
    if (splits > 1) {
        site.add<Kernel::merge_latents>("merges the splits in order",
                                        {{from.heads, site.rows}, kLatentSize / 4}, args);
    }
    site.add<Kernel::expand_values>("expands and gates each head's result", by_head(args.value_up),
                                    args)
        .bytes = from.heads * args.value_up.slab_bytes();
}

}  // namespace sparkinfer::gpu
