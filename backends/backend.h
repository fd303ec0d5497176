/* The versioned C table between the core and a backend. No exception crosses it.
 * The calls on one model and its sequences come one at a time, from any thread. */
#ifndef SPARKINFER_BACKENDS_BACKEND_H
#define SPARKINFER_BACKENDS_BACKEND_H

#include "plan.h"
#include "status.h"

#ifdef __cplusplus
extern "C" {
#endif

#define SI_BACKEND_VERSION 4 /* raised with every change of this file */
#define SI_BACKEND_ENTRY "sparkinfer_backend"

typedef struct si_error {
    char message[512];
} si_error;

/* `auto` never picks a software device, and prefers a discrete one to an integrated one. */
typedef enum si_device_kind {
    SI_DEVICE_DISCRETE,
    SI_DEVICE_INTEGRATED, /* its memory is the host's */
    SI_DEVICE_SOFTWARE
} si_device_kind;

typedef struct si_device {
    char name[128];
    char unusable[256]; /* the reason, or empty */
    uint64_t total_bytes, free_bytes;
    si_device_kind kind;
    /* An upper estimate of what the driver takes for a process: its context, code and graphs. */
    uint64_t driver_bytes;
    uint64_t taken_bytes; /* the part of those that it had when `free_bytes` was measured */
    /* The same estimate for the host's memory, where the driver has its libraries and compiler. */
    uint64_t driver_host_bytes;
} si_device;

typedef struct si_traits {
    uint32_t max_rows;     /* of a wide plan */
    uint32_t wide_f16;     /* see si_product */
    uint32_t asynchronous; /* run returns before the pass is done, so queueing a second one pays */
    uint32_t host_memory;  /* the device's memory is the host's */
} si_traits;

/* Both numbered as in the public config. */
typedef enum si_kernels {
    SI_KERNELS_BEST,
    SI_KERNELS_PORTABLE,
    SI_KERNELS_AVX2,
    SI_KERNELS_AVX512
} si_kernels;
typedef enum si_kv_type { SI_KV_F16, SI_KV_Q8 /* blocks of 32 with an F16 scale */ } si_kv_type;

/* The kernel paths that a backend decides, numbered as the public bits. */
enum {
    SI_PATH_MOE_DEVICE_TILEMAP = 1 << 2,
    SI_PATH_EXACT_SHAPE_GATEUP = 1 << 3,
    SI_PATH_PREFILL_INT8 = 1 << 4,
    SI_PATH_PREFILL_FP8 = 1 << 5,
    SI_PATH_MOE_PREPARED_A8W4 = 1 << 6,
    SI_PATH_PREFILL_FP4 = 1 << 7
};

typedef struct si_model si_model;
typedef struct si_sequence si_sequence;

/* All zero unless the model drafts for another. It then works on that one's queue, with its device,
 * threads and kernels, and is destroyed first. The calls on the two come one at a time. */
typedef struct si_companion {
    si_model* target; /* measure does not need it */
    /* Null, or for each weight SI_NONE or the target's weight of which it is the first rows. Such a
     * weight takes no memory and is not loaded. */
    const int32_t* lenders;
    /* Each sequence has a ring of that many F32 rows for copy_rows, which is no part of its state.
     */
    uint32_t stash_rows, stash_width;
} si_companion;

/* All plans have the same ops with caches or state. The first has the vocabulary, and the others
 * have the same or no head. What this points to outlives the model. */
typedef struct si_model_desc {
    uint32_t device, threads;
    si_kernels kernels;
    si_kv_type kv_type;
    uint64_t paths;    /* those that are on */
    uint32_t capacity; /* tokens per sequence */
    uint32_t weight_count, plan_count;
    const si_weight* weights;
    const si_plan* plans;
    si_companion companion;
    const char* cache_directory; /* for compiled pipelines; null keeps none */
} si_model_desc;

typedef struct si_memory {
    uint64_t weight_bytes, scratch_bytes, sequence_bytes;
    uint64_t checkpoint_bytes; /* what state_bytes will give for SI_STATE_RECURRENT */
    uint64_t host_bytes;       /* that a GPU's model keeps on the host, weights aside */
} si_memory;

/* One exchange op of a pass. Each of its values has `rows` dense rows. */
typedef struct si_trade {
    const si_plan* plan;
    const si_exchange* op;
    uint32_t rows;
    const float* const* inputs;
    float* const* outputs;
    void* stream; /* null if the values are in host memory */
} si_trade;

/* Computes an exchange op's outputs, on the thread and within the call (run, advance or profile)
 * that queues the op. Its failure is that call's. If it `takes_stream`, a backend that has a CUDA
 * or HIP stream gives it that and device addresses without waiting, and the peer only queues work.
 */
typedef struct si_peer {
    si_status (*serve)(void* user, const si_trade*, si_error*);
    void* user;
    uint32_t takes_stream;
} si_peer;

/* As a row's token: the one last sampled for its sequence, which the host need not have seen. */
#define SI_TOKEN_SAMPLED (-1)
/* As a result: a logit was not finite. */
#define SI_TOKEN_INVALID (-2)
/* As a result: the bias and the mask left no token. */
#define SI_TOKEN_NONE_ALLOWED (-3)
/* As a narrow pass's token: what a detached pass of the same queue left in register n. The
 * macro is its own inverse. */
#define SI_TOKEN_IN_REGISTER(n) (-4 - (int32_t)(n))
#define SI_REGISTERS 32

#define SI_MAX_TOP_LOGPROBS 20

/* A sequence's rows are adjacent, and their positions count up from its committed length. */
typedef struct si_row {
    si_sequence* sequence;
    uint32_t position;
    int32_t token;
} si_row;

/* common/sampling.h has the arithmetic. */
typedef struct si_sampler {
    uint64_t seed;
    float temperature, top_p, min_p;
    float repetition_penalty, presence_penalty, frequency_penalty;
    uint32_t top_k;
    /* The repetition penalty is for the tokens among this many latest, the row's own included. */
    uint32_t penalty_window;
    /* The presence and frequency penalties count the tokens from this position to the row's. */
    uint32_t reply_start;
} si_sampler;

typedef struct si_output {
    uint32_t row; /* ascending */
    si_sampler sampler;
} si_output;

/* Of an output's raw logits, if it gave a token. The likeliest come first, ties to the lower. */
typedef struct si_logprobs {
    float sampled;
    int32_t top_tokens[SI_MAX_TOP_LOGPROBS];
    float top_values[SI_MAX_TOP_LOGPROBS];
} si_logprobs;

/* All zero for a plain pass. `steered` and `logprobs` take up to SI_NARROW_ROWS outputs. */
typedef struct si_pass_options {
    uint32_t in_parts;     /* of a wide pass: run only stages its rows, and advance does the work */
    uint32_t steered;      /* bit i: output i waits for a mask, which steer gives */
    uint32_t top_count;    /* tokens to rank, if the vocabulary has as many */
    si_logprobs* logprobs; /* one per output; or null */
    int32_t* row_tokens;   /* of a narrow pass: a result, the token that each row had; or null */
    /* A detached pass is never collected, and has no other option and no results for the host.
     * Output i's token goes to register first_register + i. */
    uint32_t detached, first_register;
} si_pass_options;

/* `rows` and `outputs` are copied by run; the results are complete after the pass's wait. */
typedef struct si_pass {
    uint32_t plan;
    uint32_t row_count, output_count;
    const si_row* rows;
    const si_output* outputs;
    int32_t* tokens; /* one per output */
    float* logits;   /* a row per output, before bias and penalties; or null */
    si_pass_options options;
} si_pass;

/* Bits naming the parts of a sequence's committed state. An export has the recurrent part, then the
 * tokens as int32_t, then the rest. Chat files store it: see docs/chat-files.md before changing it.
 */
enum { SI_STATE_RECURRENT = 1, SI_STATE_CACHE = 2 /* keys, values and tokens */ };

/* Rows from `row` on: of the sequence's stash, where they wrap around, or else of the model's
 * exposed value. With neither they are zeros. */
typedef struct si_place {
    si_sequence* sequence;
    si_model* model;
    uint32_t plan, value, row;
} si_place;

/* One launch or parallel step of a pass. The strings are valid during the callback. */
typedef struct si_stage {
    const char* name; /* of its main op */
    const char* kernel;
    const char* reason; /* why this kernel */
    uint64_t bytes;     /* of weights and state that it reads */
    double seconds;     /* only from profile */
} si_stage;
typedef void (*si_stage_callback)(void* user, const si_stage* stage);

typedef struct si_backend {
    uint32_t version;
    si_traits traits;

    /* Fails, with the reason, if there is no driver or no device. Fills at most `capacity`. */
    si_status (*list_devices)(si_device* devices, uint32_t capacity, uint32_t* count, si_error*);

    /* What create_model and create_sequence would take, without allocating it. */
    si_status (*measure)(const si_model_desc*, si_memory*, si_error*);
    /* Chooses the kernels; an op that none takes is an error that names it. */
    si_status (*create_model)(const si_model_desc*, si_model**, si_error*);
    void (*destroy_model)(si_model*); /* after its sequences */
    /* `data` is the whole weight in its file layout, at any even address. If `lasting` it outlives
     * the model and may be used in place. Each weight is loaded once, before the first pass. */
    si_status (*load_weight)(si_model*, uint32_t weight, const void* data, uint32_t lasting,
                             si_error*);

    /* Null if a path that is on is active; otherwise why it declines. Lives as the model does. */
    const char* (*path_declined)(const si_model*, uint64_t path);
    si_status (*list_stages)(si_model*, uint32_t plan, uint32_t rows, si_stage_callback, void* user,
                             si_error*);

    si_status (*create_sequence)(si_model*, si_sequence**, si_error*);
    void (*destroy_sequence)(si_sequence*);
    /* Copies what to add to each logit of the sequence's later outputs: a finite value, or minus
     * infinity. Null adds nothing. It is no part of the sequence's state. */
    si_status (*set_bias)(si_sequence*, const float* bias, si_error*);

    /* Queues a pass, which stages its rows. At most two passes may be waiting to be collected;
     * detached ones are not limited. */
    si_status (*run)(si_model*, const si_pass*, si_error*);
    /* Does the next op of the pass in parts, of which a model has one. With `drain` it returns only
     * once the device is idle. Between parts, narrow passes may run and other sequences may be
     * used; committing 0 rows drops the pass. After the last part it is as if run had queued it. */
    si_status (*advance)(si_model*, uint32_t drain, uint32_t* finished, si_error*);
    /* A steered pass stops at its logits, and until this call the model takes only commits and
     * waits for earlier passes. `masks` has an entry per output, which is copied if that output is
     * steered: null to allow every token, or else bit t % 32 of word t / 32 allows token t. */
    si_status (*steer)(si_model*, const uint32_t* const* masks, si_error*);
    /* Collects the oldest pass. */
    si_status (*wait)(si_model*, si_error*);
    /* Samples an output of the model's last pass again, under a mask, and waits for its results.
     * That pass is narrow, unsteered and collected, and none of its rows is committed yet. Its
     * sequences' next rows may not be SI_TOKEN_SAMPLED. */
    si_status (*resample)(si_model*, uint32_t output, const uint32_t* mask, si_error*);
    /* Keeps the first `rows` of a sequence's staged rows and drops the rest; 0 aborts. It follows
     * each run, and may come before the wait. Of a wide pass it keeps all rows or none. */
    si_status (*commit)(si_sequence*, uint32_t rows, si_error*);
    /* Like run and wait together, and reports each stage's time. Nothing else may be queued,
     * and it takes no options. */
    si_status (*profile)(si_model*, const si_pass*, si_stage_callback, void* user, si_error*);

    /* These need a sequence with nothing staged, and wait for its queued passes themselves. */
    /* Shortens a sequence. With recurrent state the length must be 0 or unchanged. */
    si_status (*rewind)(si_sequence*, uint32_t length, si_error*);
    uint64_t (*state_bytes)(const si_model*, uint32_t parts, uint32_t length);
    /* Equal committed rows give equal bytes, however they were split into narrow passes. */
    si_status (*export_state)(si_sequence*, uint32_t parts, void* data, si_error*);
    /* Takes what was exported at `length`, which becomes the sequence's. Without SI_STATE_CACHE the
     * sequence must still hold those `length` tokens: that is a return to a checkpoint. */
    si_status (*import_state)(si_sequence*, uint32_t parts, uint32_t length, const void* data,
                              si_error*);

    /* Dense rows of an exposed value: written just before a pass of that plan, read just after. */
    si_status (*write_value)(si_model*, uint32_t plan, uint32_t value, uint32_t rows,
                             const float* data, si_error*);
    si_status (*read_value)(si_model*, uint32_t plan, uint32_t value, uint32_t rows, float* data,
                            si_error*);
    /* Queues a copy between two places of one width that belong to the model or its companions. */
    si_status (*copy_rows)(si_model*, const si_place* from, const si_place* to, uint32_t rows,
                           si_error*);

    /* Null, or why slower kernels serve in place of those asked for. Lives as the model does. */
    const char* (*kernel_notice)(const si_model*);
} si_backend;

/* A module's one export, named SI_BACKEND_ENTRY: its table, or null for a version that it lacks. */
typedef const si_backend* (*si_backend_entry)(uint32_t version);

#ifdef __cplusplus
}
#endif

#endif
