// target = the table's row for each token. An octet takes a block; the grid is (columns, row).
#version 460
#include "common.glsl"
#include "formats.glsl"

layout(constant_id = 2) const uint kFormat = 0;
ARGUMENTS(EmbedArgs);

void main() {
    const uint column = 4 * (gl_WorkGroupID.x * kThreads + thread_index()), block = column / kBlock;
    if (column >= args.target.width) return;
    const uint token = min(Words(args.tokens).at[gl_WorkGroupID.y], args.vocabulary - 1);
    const Tile tile = find_tile(kFormat, args.table, find_slab(args.table, 0, token).tiles, token, block / TILE_BLOCKS(kFormat));
    const Block decoded = decode(kFormat, tile, block % TILE_BLOCKS(kFormat), args.table.codebook);
    store(args.target, vector_at(args.target, gl_WorkGroupID.y, 0), column,
          four_weights(kFormat, tile, decoded, column % kBlock / 4));
}
