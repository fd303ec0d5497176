/* The versioned C table between the executor and a backend. No exception crosses it.
 *
 * A backend holds a model's weights and scratch memory, chooses kernels and runs ranges of ops in
 * the order in which it is asked. It knows nothing of sequences or of what is staged: the executor
 * (src/exec) keeps all that, and tells it for each pass where the rows' state lies.
 * The calls on one model and its companions come one at a time, from any thread. */
#ifndef SPARKINFER_BASE_DEVICE_H
#define SPARKINFER_BASE_DEVICE_H

#include "plan.h"
#include "status.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A module and a library must agree on it. Raise it when a release changes anything in src/base. */
#define SI_BACKEND_VERSION 6
#define SI_BACKEND_ENTRY "sparkinfer_backend"

typedef struct si_error {
    char message[512];
} si_error;

/* `auto` picks only the first two kinds, and prefers the first. */
typedef enum si_device_kind {
    SI_DEVICE_DISCRETE,
    SI_DEVICE_INTEGRATED, /* its memory is the host's */
    SI_DEVICE_SMALL,      /* integrated, and made to drive a display: the CPU is faster */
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
    /* Nobody has tried the kernels on its kind, so a model's ops are checked on it at load. */
    uint32_t needs_check;
} si_device;

/* How a backend's kernels want caches and recurrent state laid out: see common/state_spec.h. */
typedef enum si_state_form { SI_STATE_BY_HEAD, SI_STATE_TILED, SI_STATE_BY_TOKEN } si_state_form;

typedef struct si_traits {
    uint32_t max_rows;     /* of a wide plan */
    uint32_t batch_rows;   /* of a narrow plan: SI_RUN_ROWS to SI_NARROW_ROWS */
    uint32_t wide_f16;     /* see si_product */
    uint32_t asynchronous; /* launch returns before its work is done */
    uint32_t host_memory;  /* the device's memory is the host's */
    si_state_form state_form;
    /* If set, a narrow pass only logs its rows, and first applies those of the pass before to the
     * recurrent state in place. Otherwise every pass writes the run's `next_state`. */
    uint32_t defers_state;
    /* A wide pass too gives a row the same bits whatever other rows it has. */
    uint32_t has_independent_rows;
    /* The names of the features and fusions that it takes, with spaces between them. */
    const char* features;
} si_traits;

/* Both numbered as in the public config. */
typedef enum si_kernels {
    SI_KERNELS_BEST,
    SI_KERNELS_PORTABLE,
    SI_KERNELS_AVX2,
    SI_KERNELS_AVX512,
    SI_KERNELS_AVX_VNNI
} si_kernels;
typedef enum si_kv_type { SI_KV_F16, SI_KV_Q8 /* blocks of 32 with an F16 scale */ } si_kv_type;

/* The kernel paths that need kernels of their own, numbered as the public bits. */
enum {
    SI_PATH_MOE_DEVICE_TILEMAP = 1 << 2,
    SI_PATH_EXACT_SHAPE_GATEUP = 1 << 3,
    SI_PATH_PREFILL_INT8 = 1 << 4,
    SI_PATH_PREFILL_FP8 = 1 << 5,
    SI_PATH_MOE_PREPARED_A8W4 = 1 << 6,
    SI_PATH_PREFILL_FP4 = 1 << 7
};

typedef struct si_model si_model;

/* All zero unless the model drafts for another. It then works on that one's queue, with its device,
 * threads and kernels, and is destroyed first. The calls on the two come one at a time. */
typedef struct si_companion {
    si_model* target; /* measure does not need it */
    /* Null, or for each weight SI_NONE or the target's weight of which it is the first rows. Such a
     * weight takes no memory and is not loaded. */
    const int32_t* lenders;
} si_companion;

/* All plans have the same ops with caches or state. The first has the vocabulary, and the others
 * have the same or no head. What this points to outlives the model. */
typedef struct si_model_desc {
    uint32_t device, threads;
    si_kernels kernels;
    si_kv_type kv_type;
    uint64_t paths;    /* those that are on */
    uint32_t capacity; /* the most tokens of a sequence */
    uint32_t weight_count, plan_count;
    const si_weight* weights;
    const si_plan* plans;
    si_companion companion;
    const char* cache_directory; /* for compiled pipelines; null keeps none */
} si_model_desc;

typedef struct si_memory {
    uint64_t weight_bytes, scratch_bytes;
    uint64_t host_bytes; /* that a GPU's model keeps on the host, weights aside */
} si_memory;

/* As a row's token: the one last sampled for its sequence, which the host need not have seen. */
#define SI_TOKEN_SAMPLED (-1)
/* As a result: a logit was not finite. */
#define SI_TOKEN_INVALID (-2)
/* As a result: the bias and the mask left no token. */
#define SI_TOKEN_NONE_ALLOWED (-3)
/* As a narrow pass's token: what a detached pass of the same queue left in register n. The
 * macro is its own inverse. */
#define SI_TOKEN_IN_REGISTER(n) (-4 - (int32_t)(n))
#define SI_REGISTERS (2 * SI_NARROW_ROWS)

#define SI_MAX_TOP_LOGPROBS 20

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

/* Log-probabilities from raw logits. The likeliest token is first, and ties go to the lower id. */
typedef struct si_logprobs {
    float sampled;
    int32_t top_tokens[SI_MAX_TOP_LOGPROBS];
    float top_values[SI_MAX_TOP_LOGPROBS];
} si_logprobs;

/* In the device's memory. 0 is none. */
typedef uint64_t si_address;

#define SI_PAGE_TOKENS 32
/* A mask has bit t % 32 of word t / 32 for token t, and is padded to a multiple of these tokens. */
#define SI_MASK_PADDING 1024

/* The adjacent rows of one sequence in a pass, and where its state lies. */
typedef struct si_run {
    /* The token that was last sampled for the sequence, and then its tokens by position. */
    si_address tokens;
    /* The page table: the address of page p of group g is entry p * groups + g. It has every page
     * from the first that these rows see to the last that they append to. */
    si_address pages;
    si_address state, next_state, log; /* recurrent; see si_traits */
    uint32_t first_row;                /* counted from the frame's */
    uint32_t rows, position;
    /* The kept rows of the narrow pass before: those still to apply if the backend defers state, or
     * else those that made `state`. */
    uint32_t logged_rows;
} si_run;

/* A row whose logits the head computes, and how a token is drawn from them. */
typedef struct si_draw {
    si_address tokens;     /* as in its run */
    si_address bias, mask; /* either may be none; the bias has a float for each token */
    uint32_t row, position;
    si_sampler sampler;
} si_draw;

/* What a plan's later launches work on: `row_count` rows of its values, from `first_row` on. A pass
 * may be described several times, since a head takes only some draws at a time, and since a
 * wide plan's frame has at most one run. The executor gives each run of a wide pass a frame of its
 * own for the ops that read a sequence. */
typedef struct si_frame {
    uint32_t plan, first_row, row_count, run_count, draw_count;
    const si_run* runs;
    const si_draw* draws;
    const int32_t* tokens; /* or null. The backend resolves them and stores them in their runs */
    si_address registers;
    si_address outbox, inbox; /* for exchanges; they are the same in every frame */
    /* Results: a token for each draw; and, unless none, the rows' tokens and an si_logprobs for
     * each draw, which ranks `top_count` tokens. */
    si_address sampled, row_tokens, logprobs;
    uint32_t top_count;
    int32_t only_draw; /* SI_NONE, or the one draw whose results are needed */
} si_frame;

/* Memory of the device's, or else of the host's that kernels can reach. */
typedef struct si_block {
    si_address address;
    void* host; /* null unless it was asked for */
    void* handle;
} si_block;

/* The vectors of an F32 value, numbered row * slots + slot. */
typedef struct si_vectors {
    si_address address;
    uint64_t stride;
} si_vectors;

/* One launch or parallel step of a pass. The strings are valid during the callback. */
typedef struct si_stage {
    const char* name; /* of its main op */
    const char* kernel;
    const char* reason; /* why this kernel */
    uint64_t bytes;     /* of weights and state that it reads */
    double seconds;     /* only from a timed launch */
} si_stage;
typedef void (*si_stage_callback)(void* user, const si_stage* stage);

typedef struct si_backend {
    uint32_t version;
    si_traits traits;

    /* Fails, with the reason, if there is no driver or no device. Fills at most `capacity`. */
    si_status (*list_devices)(si_device* devices, uint32_t capacity, uint32_t* count, si_error*);

    /* What create_model would take, without allocating it. */
    si_status (*measure)(const si_model_desc*, si_memory*, si_error*);
    /* Chooses the kernels; an op that none takes is an error that names it. */
    si_status (*create_model)(const si_model_desc*, si_model**, si_error*);
    void (*destroy_model)(si_model*); /* after its blocks are released */
    /* `data` is the whole weight in its file layout, at any even address. If `lasting` it outlives
     * the model and may be used in place. Each weight is loaded once, before the first pass. */
    si_status (*load_weight)(si_model*, uint32_t weight, const void* data, uint32_t lasting,
                             si_error*);

    /* Null if a path that is on is active; otherwise why it declines. Lives as the model does. */
    const char* (*path_declined)(const si_model*, uint64_t path);
    /* Null, or why slower kernels serve in place of those asked for. Lives as the model does. */
    const char* (*kernel_notice)(const si_model*);
    /* Null, or the CUDA or HIP stream on which a collective library may queue work. */
    void* (*native_stream)(const si_model*);
    si_status (*list_stages)(si_model*, uint32_t plan, uint32_t rows, si_stage_callback, void* user,
                             si_error*);

    si_status (*locate_value)(si_model*, uint32_t plan, uint32_t value, si_vectors*, si_error*);

    /* What the model's device has free now. */
    si_status (*free_bytes)(si_model*, uint64_t* bytes, si_error*);
    /* A block is aligned to 256 bytes and may hold anything. Release waits for what is queued. */
    si_status (*allocate)(si_model*, uint64_t bytes, uint32_t on_host, si_block*, si_error*);
    void (*release)(si_model*, void* handle);

    /* The rest is queued, and takes effect in order. Sizes are multiples of 4 bytes. */

    /* Copies zeros if `from` is none. */
    si_status (*copy)(si_model*, si_address to, si_address from, uint64_t bytes, si_error*);
    /* `from` has been read when it returns. */
    si_status (*upload)(si_model*, si_address to, const void* from, uint64_t bytes, si_error*);
    /* Waits for everything that is queued. */
    si_status (*download)(si_model*, void* to, si_address from, uint64_t bytes, si_error*);

    si_status (*describe)(si_model*, const si_frame*, si_error*);
    /* Runs the plan's ops from `begin` up to `end` on its latest frame: those of the trunk on the
     * rows, and those of the head on the draws. With a callback it waits, and reports each stage's
     * time. Other plans may run between two ranges of a wide trunk. */
    si_status (*launch)(si_model*, uint32_t plan, uint32_t begin, uint32_t end, si_stage_callback,
                        void* user, si_error*);
    /* Works through a run's log with a narrow plan's recurrent ops. If the backend defers state,
     * that applies `logged_rows` in place; otherwise it makes `next_state` anew for `rows`. */
    si_status (*replay)(si_model*, uint32_t plan, const si_run*, si_error*);

    /* Starts what is queued, and gives a ticket with which to wait for it, unless that is null. */
    si_status (*signal)(si_model*, uint64_t* ticket, si_error*);
    si_status (*wait)(si_model*, uint64_t ticket, si_error*);
} si_backend;

/* A module's one export, named SI_BACKEND_ENTRY: its table, or null for a version that it lacks. */
typedef const si_backend* (*si_backend_entry)(uint32_t version);

#ifdef __cplusplus
}
#endif

#endif
