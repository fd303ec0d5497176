/* The plan: what the core asks a backend to compute. The scalar CPU ops are its specification.
 *
 * A plan is a list of ops over values. A value has one row per row of the pass and one writer.
 * Ops name values and weights by index, or SI_NONE. common/plan_walk.h declares each op's operands
 * and its features: the optional parts, which only a backend that names them is given. */
#ifndef SPARKINFER_BASE_PLAN_H
#define SPARKINFER_BASE_PLAN_H

#include <stdint.h>

#define SI_NONE (-1)
/* The largest batch: the most rows of any narrow plan. */
#define SI_NARROW_ROWS 64
/* The most rows that one sequence has in a narrow pass: a token and the drafts that follow it. */
#define SI_RUN_ROWS 16
/* The shape of the gate and up matrices that have kernels with a length fixed at compile time. */
#define SI_FIXED_ROWS 17408
#define SI_FIXED_COLUMNS 5120
#define SI_MAX_PROJECTIONS 4
#define SI_CONV_TAPS 4
#define SI_MAX_CANDIDATES 16
#define SI_MAX_PARTS 16
#define SI_MAX_EXCHANGED 32
/* The logit of a token that a drafter's vocabulary lacks. */
#define SI_ABSENT_LOGIT (-1e30F)

/* Numbered as in GGUF, and stored in its block layouts. From 256 on, they are not GGUF's. */
typedef enum si_type {
    SI_TYPE_F32 = 0,
    SI_TYPE_F16 = 1,
    SI_TYPE_Q4_0 = 2,
    SI_TYPE_Q4_1 = 3,
    SI_TYPE_Q5_0 = 6,
    SI_TYPE_Q5_1 = 7,
    SI_TYPE_Q8_0 = 8,
    SI_TYPE_Q2_K = 10,
    SI_TYPE_Q3_K = 11,
    SI_TYPE_Q4_K = 12,
    SI_TYPE_Q5_K = 13,
    SI_TYPE_Q6_K = 14,
    SI_TYPE_IQ2_XXS = 16,
    SI_TYPE_IQ2_XS = 17,
    SI_TYPE_IQ3_XXS = 18,
    SI_TYPE_IQ1_S = 19,
    SI_TYPE_IQ4_NL = 20,
    SI_TYPE_IQ3_S = 21,
    SI_TYPE_IQ2_S = 22,
    SI_TYPE_IQ4_XS = 23,
    SI_TYPE_IQ1_M = 29,
    SI_TYPE_BF16 = 30,
    SI_TYPE_MXFP4 = 39,
    SI_TYPE_NVFP4 = 40,
    /* An F32 scale and 64 E4M3 values. Products treat it as they do 16-bit weights. */
    SI_TYPE_FP8 = 256,
    /* Two F16 pairs of scale and offset, one for each half of 256 4-bit codes, the even ones in the
     * low nibbles. Its input is rotated: see si_quantise. */
    SI_TYPE_MQ4V2 = 257
} si_type;

typedef enum si_weight_role {
    SI_WEIGHT_MATRIX, /* projections and embeddings: any type */
    SI_WEIGHT_VECTOR, /* norms, biases, taps, frequencies: `columns` F32 values, one row */
    /* A matrix that only a wide trunk's products read, and whose data is lasting. A backend may
     * leave it on the host and send it for each op, or else treat it as any other matrix. */
    SI_WEIGHT_STREAMED
} si_weight_role;

/* `slabs` matrices (experts) of `rows` outputs by `columns` inputs. An NVFP4 matrix may have
 * `factors`, one for each slab, which multiply its products before any bias. */
typedef struct si_weight {
    const char* name;
    si_weight_role role;
    si_type type;
    uint32_t columns, rows, slabs;
    const float* factors;
} si_weight;

/* How a backend stores each kind is its own affair. */
typedef enum si_value_kind {
    SI_VALUE_F32,
    /* Per 32 values with A = max |v|: the F32 scale A / 127, and v * (127 / A) rounded to nearest
     * even (zeros if 127 / A is not finite). */
    SI_VALUE_Q8,
    /* Rounded to F16's precision, under a scale for each vector: see common/half_range.h. */
    SI_VALUE_F16,
    SI_VALUE_ROUTES /* `width` pairs of expert and weight, likeliest first */
} si_value_kind;

/* A row holds `slots` vectors of `width` values; slots is 1 except between the two expert ops. */
typedef struct si_value {
    si_value_kind kind;
    uint32_t width, slots;
    uint32_t exposed; /* F32 with memory of its own, which the host may read and write */
} si_value;

/* output = row `token` of weight. */
typedef struct si_embed {
    int32_t weight, output;
} si_embed;

/* y = (input * (1 / sqrt(mean(input^2) + epsilon))) * weight, written to `output` (F32) and to
 * `packed` (Q8 or F16). One of the two may be SI_NONE. */
typedef struct si_norm {
    int32_t input, weight, output, packed;
    float epsilon;
} si_norm;

/* si_norm's y for each `size` values of the input by themselves, after they are multiplied by
 * silu(gate) if there is that value. `weight` is optional, and has one group's values or all. */
typedef struct si_group_norm {
    int32_t input, gate, weight;
    int32_t output; /* F32, Q8 or F16 */
    uint32_t size;
    float epsilon;
} si_group_norm;

/* Gives each head of the F32 input its row's position p, for what attention does not do itself.
 * With `frequencies`, adjacent pair i of a head's last `rope_size` values is rotated as in
 * si_attention. With a `period`, all are multiplied by 1 + growth * ln(1 + floor(p / period)). */
typedef struct si_position {
    int32_t input, frequencies, output;
    uint32_t head_size, rope_size, period;
    float growth;
} si_position;

/* F32 to Q8 or F16, slot by slot. If it `rotates`, the input is first divided by the vector
 * `divisors`, if any, and each 256 values are then rotated as common/rotation.h says. */
typedef struct si_quantise {
    int32_t input, output;
    int32_t divisors;
    uint32_t rotates;
} si_quantise;

typedef enum si_function {
    SI_FUNCTION_NONE,
    SI_FUNCTION_SOFT_CAP, /* limit * tanh(x * (1 / limit)) */
    SI_FUNCTION_GELU      /* x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) */
} si_function;

/* The general row op, which serves whatever has no fused form. Element by element,
 *     output = scale * function(input) * factor + addend,
 * where the values `factor` and `addend` are optional. All are F32 with one slot, of any width. */
typedef struct si_row_op {
    int32_t input, factor, addend, output;
    si_function function;
    float limit, scale;
} si_row_op;

/* output = the sum of the candidates c, weighted by a softmax over
 * dot(c, scores) / sqrt(mean(c^2) + epsilon). All are F32. */
typedef struct si_mix {
    uint32_t count;
    int32_t candidates[SI_MAX_CANDIDATES];
    int32_t scores, output;
    float epsilon;
} si_mix;

/* The values of the F32 `input` from `first` on, normalised as in si_norm if there is a `norm`. */
typedef struct si_part {
    int32_t input;
    uint32_t first;
    int32_t norm;
} si_part;

/* output = the parts, which have one width, side by side. */
typedef struct si_join {
    uint32_t count;
    si_part parts[SI_MAX_PARTS];
    int32_t output; /* F32, Q8 or F16 */
    float epsilon;
} si_join;

/* The forms of act(g, u). */
typedef enum si_gating {
    /* (limit(g, gate_limit) * sigmoid(g)) * limit(u, up_limit), where limit(x, 0) = x and otherwise
     * limit(x, b) = b * tanh(x * (1 / b)). Two zeros make SwiGLU, and two limits SiTU. */
    SI_GATING_SILU,
    SI_GATING_GELU, /* SI_FUNCTION_GELU of g, times u */
    SI_GATING_RELU, /* max(g, 0) * u */
    /* c * sigmoid(1.702 * c) * (clamp(u, -up_limit, up_limit) + 1), with c = min(g, gate_limit) */
    SI_GATING_CLAMPED
} si_gating;

typedef struct si_activation {
    float gate_limit, up_limit;
    si_gating gating;
} si_activation;

/* weight * input + bias. The input is F32 for F32 weights. In a narrow plan and in every head it is
 * F32 for 16-bit weights and Q8 for quantised ones; in a wide trunk both take F16 instead if the
 * backend's traits say so. A bias has a value for each row of each slab. */
typedef struct si_product {
    int32_t weight, bias, input;
} si_product;

/* output = main, or act(main, up) if up has a weight; plus the residual, if any. Only the gated
 * form may have a Q8 or F16 output. */
typedef struct si_projection {
    si_product main, up;
    int32_t residual, output;
} si_projection;

/* The fusion "fused_norm": the norm op that writes the inputs of all an op's products, as a part of
 * that op. Its outputs need only be stored if they are kept for later ops. */
typedef struct si_fused_norm {
    uint32_t is_present, keeps_output, keeps_packed;
    si_norm norm;
} si_fused_norm;

/* Independent projections of inputs of one width. `paths` has, for each, the bits of the prefill
 * paths that may round it more. The fusion "fixed_shape" marks an op that has one gated projection,
 * of quantised matrices of SI_FIXED_ROWS by SI_FIXED_COLUMNS. */
typedef struct si_matmul {
    uint32_t count;
    si_projection projections[SI_MAX_PROJECTIONS];
    uint32_t paths[SI_MAX_PROJECTIONS];
    si_activation activation;
    si_fused_norm fused;
    uint32_t has_fixed_shape;
} si_matmul;

typedef enum si_scoring { SI_SCORING_SOFTMAX, SI_SCORING_SIGMOID } si_scoring;

/* An expert's score is the softmax over all logits, or the sigmoid of its own. The output has the
 * `width` experts with the largest logits, or if there is a `bias` the largest score + bias; ties
 * go to the lower index. A weight is scale * score, divided if `normalise` by the chosen scores'
 * sum, which under sigmoid scoring counts as at least 2^-14. Only sigmoid scoring has a bias.
 * Only softmax scoring has `factors`, one for each expert, which multiply its weight at the end. */
typedef struct si_route {
    int32_t logits, output;
    uint32_t normalise;
    si_scoring scoring;
    int32_t bias;
    float scale;
    int32_t factors;
} si_route;

/* The fusion "fused_route": a route op as a part of each expert op that reads it. A backend may
 * store the routes in the first of those ops, or else work them out again in each. */
typedef struct si_fused_route {
    uint32_t is_present, is_first;
    si_route route;
} si_fused_route;

/* output[slot] = act(gate[e] * input, up[e] * input), e being the slot's expert.
 * The fusion "look_ahead" says how many ops later the next matmul op is, whose weights a backend
 * may request early. */
typedef struct si_expert_up {
    int32_t routes;
    si_product gate, up;
    int32_t output; /* F32, Q8 or F16 */
    si_activation activation;
    si_fused_route fused;
    uint32_t ops_to_next_matmul;
} si_expert_up;

/* output = residual + (the sum in slot order of weight[slot] * (routed[e] * input[slot])
 *                      + sigmoid(shared_gate) * shared).
 * The shared expert is optional, and so is its gate, an F32 value of width 1. It has no bias. */
typedef struct si_expert_down {
    int32_t routes;
    si_product routed, shared;
    int32_t shared_gate, residual, output;
    si_fused_route fused;
} si_expert_down;

/* The fusion "prepared_experts", of the path moe_prepared_a8w4: route, expert up and expert down as
 * one op, on MXFP4 experts. `input` and each activation pass through MXFP8, as common/mxfp8.h says.
 * The weighted results are added in slot order. `route.output` is SI_NONE; the values are F32. */
typedef struct si_prepared_experts {
    si_route route;
    uint32_t slots;
    int32_t input, output;
    int32_t gate, up, down;
    si_activation activation;
} si_prepared_experts;

typedef enum si_rope_pairing { SI_ROPE_ADJACENT, SI_ROPE_NEOX } si_rope_pairing;

/* Per head: normalise q and k if they have weights; apply RoPE, rotating pair i of their first
 * `rope_size` values by position * frequencies[i] (taken in double precision) and scale it by
 * `rope_scale`; append k and v to the cache; attend causally at scale 1 / sqrt(head_size). Query
 * head i reads cache head i / (heads / kv_heads). If `gated`, each head of `query` is followed by
 * as many gate values, and the result is multiplied by their sigmoid. It is instead multiplied by
 * the softplus of `gate`, if there is that value, which has one number for each head or for each
 * result.
 *
 * With a `window`, a query sees only that many keys, its own included. A key or value that the
 * cache's type cannot hold is stored as a NaN. With `sinks`, each query head's softmax has one more
 * score, which has no value.
 *
 * An op may have the `cache` of an earlier one. It then has that op's keys and values too, so its
 * append changes nothing.
 *
 * Two forms serve drafters. Without a `query` and an `output`, the op only appends. If it
 * `sees_block`, which needs a narrow plan, a query also sees its sequence's later rows in the pass,
 * whatever the window. */
typedef struct si_attention {
    int32_t query, key, value;
    int32_t query_norm, key_norm, frequencies;
    int32_t output; /* F32, Q8 or F16 */
    uint32_t cache; /* counts the plan's caches from 0 */
    uint32_t heads, kv_heads, head_size, gated;
    si_rope_pairing rope_pairing;
    uint32_t rope_size;
    float rope_scale, epsilon;
    int32_t gate;
    uint32_t window, sees_block;
    int32_t sinks;
} si_attention;

/* Attention over a compressed cache, without RoPE. `latent` has C + R values, C being the
 * rows of `key_up`: the first C are normalised, and all are cached as F16, whatever the cache type.
 * Each head of `query` has N + R values, N being the columns of `key_up`. With its slabs of the two
 * matrices, a head attends causally at scale 1 / sqrt(N + R) with the query
 * [key_up * its first N, its last R], over values that are each entry's first C. Its output is
 * (value_up * that) * sigmoid(gate), the gate being optional. These two products do not quantise
 * their inputs, but a backend may round their operands to F16. */
typedef struct si_latent_attention {
    int32_t query, latent, gate;
    int32_t latent_norm, key_up, value_up;
    int32_t output; /* F32, Q8 or F16 */
    uint32_t cache; /* counts the plan's latent-attention ops from 0 */
    uint32_t heads;
    float epsilon;
} si_latent_attention;

/* The gated delta rule. `mixed` (q heads, k heads, v heads) passes a causal convolution
 * (`conv`: SI_CONV_TAPS per channel, oldest first) and silu. Then q and k are divided by
 * sqrt(sum of squares + 1e-6), and q by sqrt(head_size) too. Value head i, with q and k of head
 * i % key_heads and state S:
 *     S *= exp(decay_rate * softplus(alpha + decay_bias));   S += sigmoid(beta) * (v - S k) k^T
 *     output = rms(S q, norm) * silu(gate) */
typedef struct si_delta_rule {
    int32_t mixed, gate, alpha, beta;
    int32_t conv, decay_rate, decay_bias, norm;
    int32_t output; /* F32, Q8 or F16 */
    uint32_t state; /* counts the plan's delta-rule ops from 0 */
    uint32_t key_heads, value_heads, head_size;
    float epsilon;
} si_delta_rule;

/* The delta rule with a decay for each key channel, and one key head for each value head. `query`,
 * `key` and `value` pass the convolution (`conv` has the taps of all three, in that order) and
 * silu. Then q and k are divided by max(their length, epsilon), and q by sqrt(head_size) too. With
 * f = alpha + decay_bias for each channel, and the head's decay_rate r, the logarithm of the decay
 * is decay_floor * sigmoid(-r * f), or r * softplus(f) if the floor is 0. Then, in this order:
 *     column i of S *= exp(the logarithm of channel i's decay);
 *     S += sigmoid(beta) * (v - S k) k^T;
 *     output = rms(S q, norm) * sigmoid(gate). */
typedef struct si_channel_delta {
    int32_t query, key, value, gate, alpha, beta;
    int32_t conv, decay_rate, decay_bias, norm;
    int32_t output; /* F32, Q8 or F16 */
    uint32_t state; /* counts the plan's ops of this kind from 0 */
    uint32_t heads, head_size;
    float decay_floor, epsilon;
} si_channel_delta;

/* A causal convolution of each channel by itself, over the rows of x = input * before:
 *     output = f(bias + the sum over t of taps[t] * x[t]) * after,
 * with SI_CONV_TAPS taps for each channel, oldest first. f is silu if it `activates`. The bias and
 * the values `before` and `after` are optional. */
typedef struct si_convolution {
    int32_t input, before, after;
    int32_t taps, bias;
    int32_t output; /* F32, Q8 or F16 */
    uint32_t state; /* counts the plan's ops of this kind from 0 */
    uint32_t activates;
} si_convolution;

/* The recurrence of Mamba-2. `mixed` has u for each head, then b for each group, and then c for
 * each group; b and c have `state_size` values. Head i, with group i / (heads / groups) and state
 * S: step = softplus(time + time_bias);   S = exp(decay_rate * step) * S + (step * u) b^T output =
 * S c + skip * u `time` and the three vectors have one number for each head. All values are F32. */
typedef struct si_state_space {
    int32_t mixed, time;
    int32_t decay_rate, time_bias, skip;
    int32_t output;
    uint32_t state; /* counts the plan's ops of this kind from 0 */
    uint32_t heads, groups, head_size, state_size;
} si_state_space;

/* In a head: turns a block drafter's `logits` into those of its drafts, over the whole vocabulary.
 * An output takes the logits of the one `lead` later, or of its sequence's last. If there is a
 * `table`, link.weight * table[previous] is added to them: `previous` is the row's own token for a
 * sequence's first output, and for the others the token that the output before draws by its
 * sampler's temperature and noise alone. If there is the vector `places`, a token's logit is the
 * one at its place, or SI_ABSENT_LOGIT where that is negative; the link may then have a row for
 * each token instead of each place.
 *
 * `link.input` and `shifts` (F32, for its product) are the op's own scratch. */
typedef struct si_chain {
    int32_t logits, output;
    uint32_t lead;
    int32_t places, table;
    si_product link;
    int32_t shifts;
} si_chain;

/* Gives the pass its results: the logits if it wants them, and a token by each output's sampler. */
typedef struct si_sample {
    int32_t logits;
} si_sample;

/* Gives the inputs to another device or rank, and takes the outputs from it. All are F32 with one
 * slot, and `link` says who answers. It stands in a plan twice. The send op copies the inputs to
 * the frame's outbox, one after the other with dense rows, and the receive op copies the outputs
 * from its inbox. The executor has the answer computed between the two, beside any ops that lie
 * there. */
typedef struct si_exchange {
    uint32_t input_count, output_count;
    int32_t inputs[SI_MAX_EXCHANGED], outputs[SI_MAX_EXCHANGED];
    uint32_t link;
} si_exchange;

typedef enum si_op_kind {
    SI_OP_EMBED,
    SI_OP_NORM,
    SI_OP_QUANTISE,
    SI_OP_MATMUL,
    SI_OP_ROUTE,
    SI_OP_EXPERT_UP,
    SI_OP_EXPERT_DOWN,
    SI_OP_ATTENTION,
    SI_OP_DELTA_RULE,
    SI_OP_SAMPLE,
    SI_OP_MIX,
    SI_OP_PREPARED_EXPERTS,
    SI_OP_LATENT_ATTENTION,
    SI_OP_CHANNEL_DELTA,
    SI_OP_JOIN,
    SI_OP_CHAIN,
    SI_OP_ROW,
    SI_OP_GROUP_NORM,
    SI_OP_POSITION,
    SI_OP_CONVOLUTION,
    SI_OP_STATE_SPACE,
    SI_OP_SEND,
    SI_OP_RECEIVE
} si_op_kind;

typedef struct si_op {
    si_op_kind kind;
    const char* name; /* the stage, alike in every layer: "attention_in" */
    union {
        si_embed embed;
        si_norm norm;
        si_quantise quantise;
        si_matmul matmul;
        si_route route;
        si_expert_up expert_up;
        si_expert_down expert_down;
        si_attention attention;
        si_delta_rule delta_rule;
        si_sample sample;
        si_mix mix;
        si_prepared_experts prepared_experts;
        si_latent_attention latent_attention;
        si_channel_delta channel_delta;
        si_join join;
        si_chain chain;
        si_row_op row;
        si_group_norm group_norm;
        si_position position;
        si_convolution convolution;
        si_state_space state_space;
        si_exchange exchange;
    };
} si_op;

/* In a narrow plan, a row's results are the same bits whatever other rows the pass has, unless an
 * op is defined over them. Fusions are for narrow arithmetic.
 *
 * Ops before `head_begin` (the trunk) run on every row. The rest (the head) run on the pass's
 * outputs with narrow arithmetic: in a wide plan, SI_RUN_ROWS at a time. A head opens with a norm,
 * fused or not, which is its only reader of a trunk value. head_begin may equal op_count. */
typedef struct si_plan {
    const si_op* ops;
    const si_value* values;
    uint32_t op_count, value_count;
    uint32_t head_begin;
    uint32_t max_rows;
    uint32_t is_wide;
} si_plan;

#endif
