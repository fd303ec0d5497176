// What the host and the shaders share: the pass in device memory, and each kernel's push constants.
// It is both C++ and GLSL. Nested structs are multiples of 8 bytes, so both lay them out alike.
#ifndef SPARKINFER_VULKAN_ARGS_H
#define SPARKINFER_VULKAN_ARGS_H

#ifdef __cplusplus
#include <cstdint>
namespace sparkinfer::vulkan {
using uint = uint32_t;
using Address = uint64_t;  // on the device; 0 is none
#else
#define Address uint64_t
#endif

const uint kBlock = 32;  // values that share an 8-bit scale
const uint kOctet = 8;   // lanes that take a block, four values each, or a strip, a row each
const uint kNarrowRows = 16;
const uint kNormThreads = 256;  // that share a row's sum of squares
const uint kMostExperts = 1024;
const uint kMostHeadSize = 256;
const uint kMostHeldWords = 56;  // of a row's part of a tile, in a lane's registers
const uint kPageTokens = 32;
const uint kSplitKeys = 32;     // that attention deals to a split at a time
const uint kQueryPadding = 64;  // a cache head's queries are padded to a multiple of this
const uint kConvHistory = 3;    // earlier inputs that the delta rule's convolution reads
const uint kScanRows = 32;      // of a state matrix, in one workgroup
const uint kTokenGroup = 256;   // logits that share a maximum
const uint kMostTokenGroups = 4095;
const uint kPlainTile = 64;  // rows and outputs of a wide product without matrix instructions

// The first three are the values of si_value_kind.
const uint kFloats = 0;
const uint kQ8 = 1;
const uint kHalves = 2;
const uint kPlainHalves = 4;  // without spares or a scale, for attention's queries

// These repeat common/half_range.h.
const int kLeastOrdinary = -8, kEndOfOrdinary = 15, kTarget = 13;
const float kMostCacheScale = 512;

// A Q8 vector has its codes, and then for each block a scale and the 16-bit sums of its two halves.
// An F16 vector has its halves, as many spares (see scaled_halves.glsl), and then its F32 scale.
struct Vectors {
    Address at;
    uint row_stride, slot_stride, width, kind;
};

struct Route {
    uint expert;
    float weight;
};

// This mirrors si_run. `history` is the row at which the convolution's inputs start in `state`.
struct Run {
    Address tokens, pages, state, next_state, log;
    uint first, count, position, history;
};

struct Output {
    Address tokens, bias, mask;
    uint64_t seed;
    uint row, position;
    float temperature, top_p, min_p, repetition_penalty, presence_penalty, frequency_penalty;
    uint top_k, recent_tokens, reply_tokens, padding;
};

// Entry i of `runs` is that of row i. A wide pass repeats its one run.
struct Pass {
    Run runs[kNarrowRows];
    Output outputs[kNarrowRows];
    Address sampled;
};

struct BeginPassArgs {
    Address source, pass;  // the rows' tokens follow the source's Pass
    Address tokens, registers, reported;
    uint rows;
};

struct Slab {
    Address tiles;
    float factor;
    uint padding;
};

// Slabs that have factors or lie apart are listed in a table. A single slab that no buffer holds
// has an entry for each band of 2^`band_bits` rows instead, with the address that row 0 would have.
// Without a table `slabs` is still readable, since lavapipe runs both sides of a uniform branch.
struct Matrix {
    Address tiles, slabs, codebook, bias;
    uint64_t slab_bytes;
    uint strip_tiles, blocks, band_bits, has_table;
};

struct Product {
    Matrix matrix;
    Vectors source;
};

struct Limits {
    float gate, up;
};

// What a narrow product makes of its first and second matrix.
const uint kSingle = 0;
const uint kGated = 1;
const uint kSummed = 2;

// If the product does its own norm, its sources have the address of the norm's input.
struct NarrowProductArgs {
    Product first, second;
    Vectors target;
    Address residual, routes, shared_gate;
    Address route_bias;  // if the product chooses its experts; `routes` then has the logits
    Limits limits;
    uint rows, outputs, slots, slice_bits;
    Address norm_weight;
    float epsilon;
};

// `count` pairs of row and slot from `first` on, which chose one expert.
struct ExpertTile {
    uint expert, first, count, padding;
};

// A gated product has the matrix `up` as well, or else follows the one that stored its `gates`.
struct WideProductArgs {
    Product product;
    Matrix up;
    Vectors target, gates;
    Address residual, tiles, pairs;
    Limits limits;
    uint rows, outputs, slots;
    float half_factor, up_half_factor;  // see common/half_range.h
};

struct ScaleHalvesArgs {
    Vectors vectors;
    uint rows;
};

struct TileMapArgs {
    Address routes, tiles, pairs;
    uint pair_count, experts, tile_rows, tile_count;
};

struct CombineArgs {
    Vectors routed, target;
    Address routes, shared_part, shared_gate, residual;
    uint slots;
};

struct RouteArgs {
    Address logits, bias, factors, routes;
    float scale;
};

struct EmbedArgs {
    Matrix table;
    Vectors target;
    Address tokens;
    uint vocabulary;
};

// With a `pass`, row i of the targets comes from the row of its output i.
struct NormArgs {
    Vectors source, target, packed;
    Address weight, pass;
    uint first_column;
    float epsilon;
};

struct RowOpArgs {
    Address source, factor, addend, target;
    uint width;
    float limit, scale;
};

struct GroupNormArgs {
    Vectors source, gates, target;
    Address weight;
    uint weight_stride;  // from one group to the next
    float epsilon;
};

struct PositionArgs {
    Address pass, source, target, frequencies;
    uint width, head_size, rope_size, period;
    float growth;
};

struct QuantiseArgs {
    Vectors source, target;
    Address gates;
};

struct RotateArgs {
    Vectors source, target;
    Address divisors;
    uint before[8], after[8];
};

struct RoundMxfp8Args {
    Vectors source, target;
    uint is_activation;
};

struct MixArgs {
    Address candidates[16];
    Vectors target;
    Address scores;
    uint count;
    float epsilon;
};

// An entry has each head's key and then each head's value. A Q8 vector there has its codes and then
// F16 scales. Queries are F16, by cache head, row and head: `head_queries` to a cache head.
struct Cache {
    Address pass, queries;
    uint offset, page_group, page_groups, entry_bytes, vector_bytes, values_offset;
    uint window, sees_block, group, head_queries, splits, padding;
};

struct AttentionPrepareArgs {
    Cache cache;
    Vectors query, key, value;
    Address query_norm, key_norm, frequencies;
    uint heads, kv_heads, rope_size, is_neox, is_q8;
    float rope_scale, epsilon;
};

struct LatentAppendArgs {
    Cache cache;
    Vectors latent, direct;
    Address norm;
    uint rank;
    float epsilon;
};

// Each query and split gets its unnormalised sum, and its largest score and total weight.
struct AttendArgs {
    Cache cache;
    Address sums, weights;
    uint rows, is_wide;
    float scale;
};

struct AttentionMergeArgs {
    Cache cache;
    Vectors target, sigmoid_gates, softplus_gates;
    Address sums, weights, sinks;
    uint size;
};

// A state has its matrices and then the convolution's inputs. The log has a narrow pass's prepared
// rows, which a wide pass has in `prepared` instead. Such a row has q, k and v, then the decays,
// then the strengths.
struct Recurrence {
    Address pass, prepared;
    uint offset, log_offset, matrix_bytes, row_bytes;
    uint key_heads, value_heads;
};

struct DeltaPrepareArgs {
    Recurrence state;
    Vectors query, key, value, alpha, beta;
    Address conv, decay_rate, decay_bias;
    float decay_floor, epsilon;
};

struct DeltaScanArgs {
    Recurrence state;
    Address results;
};

struct DeltaOutputs {
    Vectors gates, target;
    Address norm;
};

struct DeltaFinishArgs {
    Vectors results;
    DeltaOutputs outputs;
    float epsilon;
};

struct DeltaStepArgs {
    DeltaPrepareArgs inputs;
    DeltaOutputs outputs;
};

// Where an op's part lies in a sequence's state and in its log. common/state_spec.h has the inside.
struct PlainState {
    Address pass;
    uint offset, log_offset, log_row_bytes, heads;
};

// The passes that the plain recurrences have instances for. A replay reads only its PlainState.
const uint kNarrowPass = 0;
const uint kWidePass = 1;
const uint kReplay = 2;
const uint kMostSpaceSize = 128;  // of a state space's rows
const uint kSpaceRows = 32;       // of a state space, in one workgroup

struct ConvolutionArgs {
    PlainState state;
    Vectors source, before, after, target;
    Address taps, bias;
};

struct StateSpaceArgs {
    PlainState state;
    Vectors mixed, time, target;
    Address decay_rate, time_bias, skip;
    uint groups;
};

// A candidate is a pair of a value and its token.
struct SampleArgs {
    Address pass, logits, adjusted, candidates;
    uint vocabulary;
};

struct LogprobsArgs {
    Address pass, logits, results;
    uint vocabulary, top_count;
};

struct ChainArgs {
    Vectors logits, target;
    Address pass, places, shifts, candidates, previous;
    uint first_output, outputs, lead, shifts_by_place;
};

#ifdef __cplusplus
}  // namespace sparkinfer::vulkan
#endif

#endif
