/* libsparkinfer: run a language model inside an application. See docs/api.md for a guide.
 *
 * Rules that hold for every declaration:
 * - Every struct starts with its own size and only grows at its end. Fill an input struct with its
 *   init function, then change fields. Set `size` of an output struct before the call.
 * - Strings are UTF-8 with a length in bytes, or SPARKINFER_NUL_TERMINATED. Every input is copied
 *   before the call returns.
 * - A call that can fail returns a status. If `error` is not null, a failed call stores a new error
 *   object there, which the caller frees; a call that succeeds leaves it alone.
 * - A call that fills a caller's buffer always stores the full count, and returns
 *   SPARKINFER_ERROR_BUFFER_TOO_SMALL if that exceeds the capacity. Text is not NUL-terminated.
 * - Handles can be freed in any order. Freeing null does nothing. No other call on a handle may be
 *   in progress while it is freed.
 * - After fork(), the child can free the handles that it inherited. Any other call on one returns
 *   SPARKINFER_ERROR_INVALID_ARGUMENT. */
#ifndef SPARKINFER_H
#define SPARKINFER_H

#include <stdint.h>

#if defined(_WIN32) && defined(SPARKINFER_BUILDING)
#define SPARKINFER_API __declspec(dllexport)
#elif defined(_WIN32)
#define SPARKINFER_API __declspec(dllimport)
#else
#define SPARKINFER_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define SPARKINFER_VERSION_MAJOR 0
#define SPARKINFER_VERSION_MINOR 1
#define SPARKINFER_VERSION_PATCH 0

#define SPARKINFER_NUL_TERMINATED UINT64_MAX

/* The loaded library's version, as major * 10000 + minor * 100 + patch. */
SPARKINFER_API uint32_t sparkinfer_version(void);

/* ---- Errors ---- */

typedef int32_t sparkinfer_status;
enum {
    SPARKINFER_OK = 0,
    SPARKINFER_ERROR_INVALID_ARGUMENT = 1,
    SPARKINFER_ERROR_IO = 2,
    SPARKINFER_ERROR_BAD_MODEL = 3,   /* damaged, or not a model */
    SPARKINFER_ERROR_UNSUPPORTED = 4, /* well formed, but beyond this library or backend */
    SPARKINFER_ERROR_OUT_OF_MEMORY = 5,
    SPARKINFER_ERROR_DEVICE = 6, /* no such device, or its driver failed */
    SPARKINFER_ERROR_CONTEXT_FULL = 7,
    SPARKINFER_ERROR_TEMPLATE = 8,
    SPARKINFER_ERROR_CANCELLED = 9,
    SPARKINFER_ERROR_NUMERIC = 10, /* non-finite logits, a KV cache overflow, a failed self-test */
    SPARKINFER_ERROR_BUSY = 11,
    SPARKINFER_ERROR_BUFFER_TOO_SMALL = 12,
    SPARKINFER_ERROR_INTERNAL = 13,
    SPARKINFER_ERROR_BAD_CHAT_FILE = 14, /* damaged, or not a chat file */
    /* The saved state is for another model or KV cache type, or is longer than the context. */
    SPARKINFER_ERROR_STATE_MISMATCH = 15,
    SPARKINFER_ERROR_RANK_FINISHED = 16 /* not a failure: see SPARKINFER_SPLIT_MPI */
};

typedef struct sparkinfer_error sparkinfer_error;

SPARKINFER_API sparkinfer_status sparkinfer_error_status(const sparkinfer_error* error);
/* NUL-terminated, and valid until the error is freed. Empty for null. */
SPARKINFER_API const char* sparkinfer_error_message(const sparkinfer_error* error);
SPARKINFER_API void sparkinfer_error_free(sparkinfer_error* error);

/* ---- Configuration ---- */

enum {
    SPARKINFER_BACKEND_AUTO = 0,
    SPARKINFER_BACKEND_CPU = 1,
    SPARKINFER_BACKEND_CUDA = 2,
    SPARKINFER_BACKEND_HIP = 3,
    SPARKINFER_BACKEND_VULKAN = 4
};

/* Which build of a backend's kernels runs. One that the device lacks is an error. */
enum {
    SPARKINFER_KERNELS_BEST = 0,
    SPARKINFER_KERNELS_PORTABLE = 1, /* the scalar reference on the CPU, the sm_80 build on CUDA */
    SPARKINFER_KERNELS_AVX2 = 2,
    SPARKINFER_KERNELS_AVX512 = 3,
    SPARKINFER_KERNELS_AVX_VNNI = 4
};

enum { SPARKINFER_KV_F16 = 0, SPARKINFER_KV_Q8 = 1 };

enum {
    SPARKINFER_QUANTIZE_NONE = 0,
    SPARKINFER_QUANTIZE_Q8_0 = 1,
    SPARKINFER_QUANTIZE_Q4_K = 2,
    SPARKINFER_QUANTIZE_MQ4V2 = 3
};

enum {
    SPARKINFER_DRAFT_NONE = 0,
    SPARKINFER_DRAFT_MTP = 1,
    SPARKINFER_DRAFT_NGRAM = 2,
    SPARKINFER_DRAFT_MODEL = 3
};

/* How several devices share a model. docs/placement.md has the details. */
enum {
    SPARKINFER_SPLIT_LAYERS = 0, /* each device has some of the layers */
    SPARKINFER_SPLIT_TENSOR = 1, /* each device is a rank, with a part of every layer */
    /* The ranks are the processes of an MPI job, which all load the model. Rank 0 gets the handle.
     * The others' loads serve it until it is freed, then return SPARKINFER_ERROR_RANK_FINISHED. */
    SPARKINFER_SPLIT_MPI = 2
};

/* Whether the CPU takes what does not fit on a GPU. */
enum { SPARKINFER_OFFLOAD_AUTO = 0, SPARKINFER_OFFLOAD_NONE = 1 };

/* How the weights that stay on the host are held. A copy is the library's own, so the files may
 * change once the model is loaded. Mapped weights need no free memory, but a file that is changed
 * in place then gives wrong results or ends the process: see docs/limits.md. */
enum { SPARKINFER_FILE_ACCESS_COPY = 1, SPARKINFER_FILE_ACCESS_MAP = 2 };

/* Kernel paths: bits of `enable_paths` and `disable_paths`. */
enum {
    SPARKINFER_PATH_EPILOGUE_Q8 = 1 << 0,
    SPARKINFER_PATH_ACTIVATION_MEMO = 1 << 1,
    SPARKINFER_PATH_MOE_DEVICE_TILEMAP = 1 << 2,
    SPARKINFER_PATH_EXACT_SHAPE_GATEUP = 1 << 3,
    SPARKINFER_PATH_PREFILL_INT8 = 1 << 4,
    SPARKINFER_PATH_PREFILL_FP8 = 1 << 5,
    SPARKINFER_PATH_MOE_PREPARED_A8W4 = 1 << 6,
    SPARKINFER_PATH_PREFILL_FP4 = 1 << 7
};

/* The name of one path bit, such as "epilogue_q8", or null if there is no such path. Static. */
SPARKINFER_API const char* sparkinfer_path_name(uint64_t path);

enum {
    SPARKINFER_LOG_DEBUG = 0,
    SPARKINFER_LOG_INFO = 1,
    SPARKINFER_LOG_WARNING = 2,
    SPARKINFER_LOG_ERROR = 3
};

/* Called from any thread, until the model and all its contexts and chats are freed. It must not
 * call the library. The text is also NUL-terminated, and valid during the call. */
typedef void (*sparkinfer_log_callback)(void* user, int32_t level, const char* text,
                                        uint64_t length);
/* Called on the loading thread. A non-zero result cancels the load. */
typedef int32_t (*sparkinfer_progress_callback)(void* user, uint64_t done_bytes,
                                                uint64_t total_bytes);

typedef struct sparkinfer_config {
    uint32_t size;
    int32_t backend;
    const uint32_t* devices; /* indices within the backend; none means its best device */
    uint32_t device_count;
    int32_t kernels;
    uint32_t threads;        /* 0: the cores that this process may use */
    uint32_t context_length; /* 0: the model's trained length, or as much of it as fits */
    uint64_t memory_budget;  /* bytes on each device; 0: what is free */
    int32_t kv_type;
    int32_t quantize; /* applied while loading, to matrices stored as floats */
    uint64_t enable_paths;
    uint64_t disable_paths;
    int32_t draft;
    uint32_t vocabulary_only; /* non-zero: tokenizer and template, no weights and no device */
    const char* draft_path;   /* for SPARKINFER_DRAFT_MODEL */
    uint64_t draft_path_length;
    const char* module_directory; /* null: the folder of this library */
    uint64_t module_directory_length;
    sparkinfer_log_callback log;
    void* log_user;
    sparkinfer_progress_callback progress;
    void* progress_user;
    uint64_t checkpoint_budget;  /* host bytes for each chat's checkpoints; 0: 512 MiB */
    uint32_t draft_width;        /* drafts in a round plus one, up to 16; 0: it adapts */
    int32_t file_access;         /* 0: SPARKINFER_FILE_ACCESS_COPY */
    const char* cache_directory; /* where a backend may keep compiled pipelines; null: nowhere */
    uint64_t cache_directory_length;
    int32_t split;
    int32_t offload;
    uint32_t chats;           /* how many chats and contexts are sure to have memory; 0: one */
    uint32_t rank_timeout_ms; /* how long an MPI rank waits for the others; 0: 60,000 */
} sparkinfer_config;

/* Pass sizeof(*config), here and to the other init functions. */
SPARKINFER_API sparkinfer_status sparkinfer_config_init(sparkinfer_config* config, uint32_t size);

/* ---- Devices ---- */

typedef struct sparkinfer_device_info {
    uint32_t size;
    int32_t backend;
    uint32_t index;
    uint32_t available; /* zero: `reason` says why the backend or device cannot be used */
    uint64_t total_bytes;
    uint64_t free_bytes;
    const char* name; /* both strings are also NUL-terminated */
    uint64_t name_length;
    const char* reason;
    uint64_t reason_length;
} sparkinfer_device_info;

/* `device` and its strings are valid during the call. */
typedef void (*sparkinfer_device_callback)(void* user, const sparkinfer_device_info* device);

/* Reports each device, and each backend that has none, on the calling thread. `config` may be null.
 * Thread-safe. */
SPARKINFER_API sparkinfer_status sparkinfer_list_devices(const sparkinfer_config* config,
                                                         sparkinfer_device_callback callback,
                                                         void* user, sparkinfer_error** error);

typedef struct sparkinfer_check {
    uint32_t size;
    uint32_t passed;
    const char* name; /* both strings are also NUL-terminated */
    uint64_t name_length;
    const char* detail;
    uint64_t detail_length;
} sparkinfer_check;

/* `check` and its strings are valid during the call. */
typedef void (*sparkinfer_check_callback)(void* user, const sparkinfer_check* check);

/* Runs every op on the configured device against the scalar reference, after logging which device
 * that is. Returns SPARKINFER_ERROR_NUMERIC if a check fails. `config` and `callback` may be null.
 * Thread-safe. */
SPARKINFER_API sparkinfer_status sparkinfer_selftest(const sparkinfer_config* config,
                                                     sparkinfer_check_callback callback, void* user,
                                                     sparkinfer_error** error);

/* The same for the checks whose names, such as "matmul/Q4_K/narrow", contain a match of `pattern`,
 * a Perl-compatible regular expression. An empty pattern takes every check. Returns
 * SPARKINFER_ERROR_INVALID_ARGUMENT if the pattern is not valid or matches no name. */
SPARKINFER_API sparkinfer_status sparkinfer_selftest_only(const sparkinfer_config* config,
                                                          const char* pattern,
                                                          uint64_t pattern_length,
                                                          sparkinfer_check_callback callback,
                                                          void* user, sparkinfer_error** error);

/* ---- Models. Every call on a model is thread-safe. ---- */

typedef struct sparkinfer_model sparkinfer_model;

/* The sizes are for as many chats as the config's `chats`. If the model does not fit, the sizes and
 * the counts of layers are those of the placement that came nearest to fitting. */
typedef struct sparkinfer_memory_plan {
    uint32_t size;
    uint32_t fits;
    int32_t backend;
    uint32_t context_length;
    /* `context_length` if the model fits. Otherwise the longest context that would fit, or 0. */
    uint32_t fitting_context_length;
    uint32_t cpu_expert_layers; /* layers whose experts or dense feed-forward part run on the CPU */
    uint32_t cpu_layers;        /* layers that run wholly on the CPU */
    uint32_t reserved;
    uint64_t device_bytes; /* memory on all devices, their drivers' included */
    uint64_t host_bytes;   /* further host memory: offloaded layers, checkpoints and drivers */
    /* If the model does not fit: the bytes needed and available in the memory that is too small,
     * a device's or the host's. Otherwise both are zero. */
    uint64_t needed_bytes;
    uint64_t available_bytes;
} sparkinfer_memory_plan;

/* What sparkinfer_model_load would do, from the files' headers alone. A model that does not fit is
 * not an error. Thread-safe. */
SPARKINFER_API sparkinfer_status sparkinfer_plan_memory(const char* path, uint64_t path_length,
                                                        const sparkinfer_config* config,
                                                        sparkinfer_memory_plan* plan,
                                                        sparkinfer_error** error);

/* Gives the GGUF file that "ollama:name[:tag]" stands for. Any other name, or a path that exists,
 * comes back as it is. The library reads no environment, so pass the values of OLLAMA_MODELS as
 * `store` and of HOME as `home`; either may be empty. Without a store it looks in `home`'s, and
 * then in that of Ollama's system service. Thread-safe. */
SPARKINFER_API sparkinfer_status sparkinfer_resolve_ollama_name(
    const char* name, uint64_t name_length, const char* store, uint64_t store_length,
    const char* home, uint64_t home_length, char* path, uint64_t capacity, uint64_t* length,
    sparkinfer_error** error);

/* `path` is a GGUF file (the first, if split), an HFQ file, a Hugging Face folder, or a folder with
 * one GGUF model. `config` may be null. */
SPARKINFER_API sparkinfer_status sparkinfer_model_load(const char* path, uint64_t path_length,
                                                       const sparkinfer_config* config,
                                                       sparkinfer_model** model,
                                                       sparkinfer_error** error);
/* The weights are released once the model's contexts and chats are freed too. */
SPARKINFER_API void sparkinfer_model_free(sparkinfer_model* model);

/* What a model can do with its own template and vocabulary: bits of `capabilities`. */
enum {
    SPARKINFER_CAPABILITY_TOOLS = 1 << 0,
    SPARKINFER_CAPABILITY_THINKING = 1 << 1,
    SPARKINFER_CAPABILITY_INFILL = 1 << 2 /* a request may have a `suffix` */
};

/* Its strings are also NUL-terminated, and valid until the model handle is freed. */
typedef struct sparkinfer_model_info {
    uint32_t size;
    int32_t backend;
    uint32_t vocabulary_size;
    uint32_t context_length;
    uint64_t device_bytes; /* as in the memory plan, for one context or chat */
    uint64_t host_bytes;
    const char* architecture;
    uint64_t architecture_length;
    const char* device;
    uint64_t device_length;
    uint64_t capabilities;
    const char* chat_template; /* Jinja source; empty if the model has none */
    uint64_t chat_template_length;
} sparkinfer_model_info;

SPARKINFER_API sparkinfer_status sparkinfer_model_get_info(const sparkinfer_model* model,
                                                           sparkinfer_model_info* info,
                                                           sparkinfer_error** error);

enum {
    SPARKINFER_PATH_STATE_OFF = 0,
    SPARKINFER_PATH_STATE_ACTIVE = 1,
    SPARKINFER_PATH_STATE_DECLINED = 2
};

typedef struct sparkinfer_path_info {
    uint32_t size;
    int32_t state;
    const char* reason; /* also NUL-terminated; valid until the model handle is freed */
    uint64_t reason_length;
} sparkinfer_path_info;

SPARKINFER_API sparkinfer_status sparkinfer_model_get_path(const sparkinfer_model* model,
                                                           uint64_t path,
                                                           sparkinfer_path_info* info,
                                                           sparkinfer_error** error);

/* A JSON object: the model's facts, its memory plan, and the kernels chosen for `width` rows. */
SPARKINFER_API sparkinfer_status sparkinfer_model_describe(const sparkinfer_model* model,
                                                           uint32_t width, char* json,
                                                           uint64_t capacity, uint64_t* length,
                                                           sparkinfer_error** error);

enum {
    SPARKINFER_TOKENIZE_ADD_BOS = 1 << 0,      /* if the model uses one, and never twice */
    SPARKINFER_TOKENIZE_PARSE_CONTROL = 1 << 1 /* spellings of control tokens become those tokens */
};

SPARKINFER_API sparkinfer_status sparkinfer_tokenize(const sparkinfer_model* model,
                                                     const char* text, uint64_t text_length,
                                                     uint32_t flags, int32_t* tokens,
                                                     uint64_t capacity, uint64_t* count,
                                                     sparkinfer_error** error);

/* Control tokens are spelled out. Bytes that are not UTF-8 become U+FFFD. */
SPARKINFER_API sparkinfer_status sparkinfer_detokenize(const sparkinfer_model* model,
                                                       const int32_t* tokens, uint64_t count,
                                                       char* text, uint64_t capacity,
                                                       uint64_t* length, sparkinfer_error** error);

/* The bytes that a token adds to a text, which may be part of a character. */
SPARKINFER_API sparkinfer_status sparkinfer_token_bytes(const sparkinfer_model* model,
                                                        int32_t token, char* bytes,
                                                        uint64_t capacity, uint64_t* length,
                                                        sparkinfer_error** error);

/* ---- Sampling ---- */

#define SPARKINFER_RANDOM_SEED UINT64_MAX

/* A sampling setting with this value takes the model's default: what its publisher recommends, or
 * else the value in parentheses below. Floats hold it exactly. */
#define SPARKINFER_UNSET 0xffffff00U

/* Applied in this order: logit bias, penalties, temperature, top-k, top-p, min-p.
 * sparkinfer_sampling_init leaves every setting but the seed and the bias SPARKINFER_UNSET. */
typedef struct sparkinfer_sampling {
    uint32_t size;
    float temperature;        /* 0 takes the likeliest token (0.7) */
    uint32_t top_k;           /* 0 is off (40) */
    float top_p;              /* 1 is off (0.95) */
    float min_p;              /* 0 is off (0) */
    float repetition_penalty; /* for the tokens in penalty_window; 1 is off (1) */
    float presence_penalty;   /* for each token that the reply has used; 0 is off (0) */
    float frequency_penalty;  /* for each use of a token in the reply; 0 is off (0) */
    uint64_t seed;            /* default SPARKINFER_RANDOM_SEED */
    uint64_t penalty_window;  /* how many of the latest tokens, the prompt's included (64) */
    /* Each value is added to its token's logit. Minus infinity bans the token. */
    const int32_t* bias_tokens;
    const float* bias_values;
    uint64_t bias_count;
} sparkinfer_sampling;

SPARKINFER_API sparkinfer_status sparkinfer_sampling_init(sparkinfer_sampling* sampling,
                                                          uint32_t size);

/* The values that the model gives to settings that are SPARKINFER_UNSET. Thread-safe. */
SPARKINFER_API sparkinfer_status sparkinfer_model_get_sampling(const sparkinfer_model* model,
                                                               sparkinfer_sampling* sampling,
                                                               sparkinfer_error** error);

/* ---- Contexts: tokens in, logits or tokens out. One call at a time, except cancel. ---- */

typedef struct sparkinfer_context sparkinfer_context;

SPARKINFER_API sparkinfer_status sparkinfer_context_create(sparkinfer_model* model,
                                                           sparkinfer_context** context,
                                                           sparkinfer_error** error);
SPARKINFER_API void sparkinfer_context_free(sparkinfer_context* context);

/* Appends `count` tokens, and writes `vocabulary_size` logits for each of the last `logit_rows` of
 * them. `logits_capacity` counts floats. */
SPARKINFER_API sparkinfer_status sparkinfer_context_eval(sparkinfer_context* context,
                                                         const int32_t* tokens, uint64_t count,
                                                         uint64_t logit_rows, float* logits,
                                                         uint64_t logits_capacity,
                                                         sparkinfer_error** error);

/* Appends `count` tokens (at least one), then samples `generate` tokens, going past end tokens. The
 * last one is not yet appended: pass it in to continue. `sampling` may be null for the defaults. */
SPARKINFER_API sparkinfer_status sparkinfer_context_generate(sparkinfer_context* context,
                                                             const int32_t* tokens, uint64_t count,
                                                             const sparkinfer_sampling* sampling,
                                                             int32_t* generated, uint64_t generate,
                                                             sparkinfer_error** error);

/* One launch, or parallel step, of a pass. */
typedef struct sparkinfer_stage {
    uint32_t size;
    uint32_t reserved;
    const char* name; /* the same in each layer; both strings are also NUL-terminated */
    uint64_t name_length;
    const char* kernel;
    uint64_t kernel_length;
    uint64_t bytes; /* the bytes of weights and state that the stage reads */
    double seconds;
} sparkinfer_stage;

/* `stage` and its strings are valid during the call. */
typedef void (*sparkinfer_stage_callback)(void* user, const sparkinfer_stage* stage);

/* Appends `count` tokens as one pass that samples its last row, and then reports each of its stages
 * in order, on the calling thread. More tokens than a pass takes is an error that gives the limit.
 */
SPARKINFER_API sparkinfer_status sparkinfer_context_profile(sparkinfer_context* context,
                                                            const int32_t* tokens, uint64_t count,
                                                            sparkinfer_stage_callback callback,
                                                            void* user, sparkinfer_error** error);

/* The same for one decode step of `count` different contexts of one model, in which contexts[i]
 * appends tokens[i]. More contexts than decode together is an error that gives the limit. */
SPARKINFER_API sparkinfer_status sparkinfer_context_profile_step(
    sparkinfer_context* const* contexts, const int32_t* tokens, uint64_t count,
    sparkinfer_stage_callback callback, void* user, sparkinfer_error** error);

/* How many tokens the context holds. A failed or cancelled call may have appended some. */
SPARKINFER_API sparkinfer_status sparkinfer_context_length(const sparkinfer_context* context,
                                                           uint64_t* length,
                                                           sparkinfer_error** error);
SPARKINFER_API sparkinfer_status sparkinfer_context_reset(sparkinfer_context* context,
                                                          sparkinfer_error** error);
/* From any thread: the call in progress, if any, returns SPARKINFER_ERROR_CANCELLED. */
SPARKINFER_API sparkinfer_status sparkinfer_context_cancel(sparkinfer_context* context);

/* ---- Chats: messages in, events out. One call at a time, except cancel and stop. ---- */

typedef struct sparkinfer_message {
    uint32_t size; /* also the stride of an array of messages */
    uint32_t reserved;
    const char* role; /* "system", "developer", "user", "assistant" or "tool" */
    uint64_t role_length;
    const char* content;
    uint64_t content_length;
} sparkinfer_message;

/* Sets both lengths to SPARKINFER_NUL_TERMINATED and the role to "user". */
SPARKINFER_API sparkinfer_status sparkinfer_message_init(sparkinfer_message* message,
                                                         uint32_t size);

enum { SPARKINFER_THINK_DEFAULT = 0, SPARKINFER_THINK_ON = 1, SPARKINFER_THINK_OFF = 2 };

enum {
    SPARKINFER_REQUEST_IGNORE_END = 1 << 0, /* do not stop at an end token */
    SPARKINFER_REQUEST_NO_REUSE = 1 << 1,   /* process the whole prompt afresh */
    SPARKINFER_REQUEST_LOGPROBS = 1 << 2,   /* give a LOGPROBS event for each token */
    /* Leave out the oldest turns, but never the system message, to make room for the reply. */
    SPARKINFER_REQUEST_DROP_OLDEST = 1 << 3,
    /* Only process the prompt, so that a later request that starts with it begins sooner. */
    SPARKINFER_REQUEST_WARM_ONLY = 1 << 4,
    /* Go on with the last message, which is the assistant's. Events give only what is new. */
    SPARKINFER_REQUEST_CONTINUE = 1 << 5,
    SPARKINFER_REQUEST_ONE_CALL = 1 << 6 /* end the reply at its first tool call */
};

enum {
    SPARKINFER_TOOL_CHOICE_AUTO = 0,
    SPARKINFER_TOOL_CHOICE_NONE = 1,    /* the template sees the tools, but the reply is text */
    SPARKINFER_TOOL_CHOICE_REQUIRED = 2 /* the reply is a call whose arguments fit its tool */
};

#define SPARKINFER_MAX_TOP_LOGPROBS 20

/* The prompt has exactly one of five forms. `messages` and `messages_json` hold a whole
 * conversation, and `prefix`, `raw_text` and `raw_tokens` use no template. At most one of
 * `schema_json`, `regex` and `choices` constrains the answer. The init function sets each string's
 * length to SPARKINFER_NUL_TERMINATED. */
typedef struct sparkinfer_request {
    uint32_t size;
    uint32_t flags;
    const sparkinfer_message* messages;
    uint64_t message_count;
    const char* messages_json; /* an array in the OpenAI chat shape */
    uint64_t messages_json_length;
    const char* raw_text; /* no template; spellings of control tokens are parsed */
    uint64_t raw_text_length;
    const int32_t* raw_tokens;
    uint64_t raw_token_count;
    const char* tools_json; /* an array in the OpenAI chat shape, for the template; or null */
    uint64_t tools_json_length;
    const char* chat_template; /* Jinja source; null for the model's own */
    uint64_t chat_template_length;
    const sparkinfer_sampling* sampling; /* null for the defaults */
    const char* const* stops;
    const uint64_t* stop_lengths; /* null if all are NUL-terminated */
    uint64_t stop_count;
    uint32_t max_tokens; /* 0: until the context is full */
    int32_t think;
    uint32_t think_budget;   /* tokens of reasoning, after which it is closed; 0: no limit */
    uint32_t top_logprobs;   /* alternatives in each LOGPROBS event */
    const char* schema_json; /* a JSON Schema that the answer follows; or null */
    uint64_t schema_json_length;
    const char* tool_name; /* the tool that SPARKINFER_TOOL_CHOICE_REQUIRED asks for; null: any */
    uint64_t tool_name_length;
    int32_t tool_choice;
    uint32_t reserved;
    const char* variables_json; /* an object of further variables for the template; or null */
    uint64_t variables_json_length;
    const char* prefix; /* a text to complete; spellings of control tokens stay text */
    uint64_t prefix_length;
    const char* suffix; /* the reply fills the gap between `prefix` and this text; or null */
    uint64_t suffix_length;
    const char* regex; /* a regular expression that the whole answer matches; or null */
    uint64_t regex_length;
    const char* const* choices;     /* the answer is one of these texts */
    const uint64_t* choice_lengths; /* null if all are NUL-terminated */
    uint64_t choice_count;
} sparkinfer_request;

SPARKINFER_API sparkinfer_status sparkinfer_request_init(sparkinfer_request* request,
                                                         uint32_t size);

/* The prompt that a chat would process for this request, as text or as tokens. Thread-safe. */
SPARKINFER_API sparkinfer_status sparkinfer_prompt_text(const sparkinfer_model* model,
                                                        const sparkinfer_request* request,
                                                        char* text, uint64_t capacity,
                                                        uint64_t* length, sparkinfer_error** error);
SPARKINFER_API sparkinfer_status sparkinfer_prompt_tokens(const sparkinfer_model* model,
                                                          const sparkinfer_request* request,
                                                          int32_t* tokens, uint64_t capacity,
                                                          uint64_t* count,
                                                          sparkinfer_error** error);

/* Skip kinds that you do not know. */
enum {
    SPARKINFER_EVENT_NONE = 0, /* the timeout passed */
    SPARKINFER_EVENT_PROMPT_PROGRESS = 1,
    SPARKINFER_EVENT_TEXT = 2,
    SPARKINFER_EVENT_REASONING = 3,
    SPARKINFER_EVENT_TOOL_CALL = 4, /* a whole call: `text` is its arguments, a JSON object */
    SPARKINFER_EVENT_END = 5,
    SPARKINFER_EVENT_LOGPROBS = 6 /* one token's log-probability, before its text */
};

enum {
    SPARKINFER_END_NONE = 0,
    SPARKINFER_END_OF_TURN = 1,
    SPARKINFER_END_STOP_STRING = 2,
    SPARKINFER_END_TOKEN_LIMIT = 3,
    SPARKINFER_END_CONTEXT_FULL = 4,
    SPARKINFER_END_CANCELLED = 5,
    SPARKINFER_END_TOOL_CALLS = 6, /* the turn ended, and waits for the results of its calls */
    SPARKINFER_END_WARMED = 7      /* a SPARKINFER_REQUEST_WARM_ONLY request is done */
};

/* The counts and times are those of the reply so far, in every kind of event. Strings are whole
 * UTF-8, also NUL-terminated and never null. They and the arrays are valid until the chat's next
 * call. */
typedef struct sparkinfer_event {
    uint32_t size;
    int32_t kind;
    const char* text;
    uint64_t text_length;
    int32_t end_reason;
    uint32_t prompt_tokens;
    uint32_t reused_tokens;    /* prompt tokens whose state was already there */
    uint32_t processed_tokens; /* prompt tokens done so far, reused ones included */
    uint32_t generated_tokens;
    uint32_t drafted_tokens;
    uint32_t accepted_tokens;
    uint32_t dropped_messages; /* left out under SPARKINFER_REQUEST_DROP_OLDEST */
    /* END: non-zero if the reply stops inside a tool call, or before it has met its constraint. */
    uint32_t cut_short;
    /* LOGPROBS: natural logarithms of the model's own probabilities, before any sampling setting
     * or constraint. `text` spells the token. The alternatives come likeliest first. */
    int32_t token;
    float logprob;
    uint32_t top_count;
    const int32_t* top_tokens;
    const float* top_logprobs;
    /* TOOL_CALL */
    const char* tool_name;
    uint64_t tool_name_length;
    const char* tool_call_id;
    uint64_t tool_call_id_length;
    double prompt_seconds;     /* from the call of `send` to the first token */
    double generation_seconds; /* from the first token to the latest */
    uint32_t reasoning_tokens; /* the generated tokens that are thinking, with its markers */
    uint32_t reserved;
} sparkinfer_event;

typedef struct sparkinfer_chat sparkinfer_chat;

SPARKINFER_API sparkinfer_status sparkinfer_chat_create(sparkinfer_model* model,
                                                        sparkinfer_chat** chat,
                                                        sparkinfer_error** error);
/* Cancels a reply in progress. */
SPARKINFER_API void sparkinfer_chat_free(sparkinfer_chat* chat);

/* Called from any thread when `next` has something to give. It must return quickly and must not
 * call the library. */
typedef void (*sparkinfer_wake_callback)(void* user);

/* Null removes it. The previous callback is not running, and never runs, after this returns. */
SPARKINFER_API sparkinfer_status sparkinfer_chat_set_wake(sparkinfer_chat* chat,
                                                          sparkinfer_wake_callback wake, void* user,
                                                          sparkinfer_error** error);

/* Starts a reply and returns without waiting for it. Returns SPARKINFER_ERROR_BUSY until `next` has
 * given the end, or the failure, of the previous reply. */
SPARKINFER_API sparkinfer_status sparkinfer_chat_send(sparkinfer_chat* chat,
                                                      const sparkinfer_request* request,
                                                      sparkinfer_error** error);

#define SPARKINFER_WAIT_FOREVER (-1)

/* Waits for the reply's next event. A reply finishes with one END event or one failed status, after
 * which the chat takes a new request. With no reply in progress this is an error. */
SPARKINFER_API sparkinfer_status sparkinfer_chat_next(sparkinfer_chat* chat, int32_t timeout_ms,
                                                      sparkinfer_event* event,
                                                      sparkinfer_error** error);

/* From any thread: the reply in progress, if any, loses its unread events and ends with
 * SPARKINFER_END_CANCELLED. `cancel` discards the partial reply. `stop` keeps what `next` has given
 * of it, as the last of the chat's messages. */
SPARKINFER_API sparkinfer_status sparkinfer_chat_cancel(sparkinfer_chat* chat);
SPARKINFER_API sparkinfer_status sparkinfer_chat_stop(sparkinfer_chat* chat);

/* From any thread, even during a reply. If `background` is non-zero, the chat runs only while no
 * other chat or context of the model has work. */
SPARKINFER_API sparkinfer_status sparkinfer_chat_set_background(sparkinfer_chat* chat,
                                                                uint32_t background);

/* The calls below that take a chat return SPARKINFER_ERROR_BUSY while a reply is in progress. */

/* A JSON array in the OpenAI chat shape: the last request's messages, dropped ones included, and
 * then its reply. Append to it, change it or shorten it, and send it as the next request. */
SPARKINFER_API sparkinfer_status sparkinfer_chat_messages(const sparkinfer_chat* chat, char* json,
                                                          uint64_t capacity, uint64_t* length,
                                                          sparkinfer_error** error);

/* A new chat with the same messages and warm state. The two share its memory. */
SPARKINFER_API sparkinfer_status sparkinfer_chat_fork(sparkinfer_chat* chat, sparkinfer_chat** fork,
                                                      sparkinfer_error** error);

/* Writes the messages and the warm state. The file is replaced whole or not at all. A file that
 * holds anything but a chat is kept, and the result is SPARKINFER_ERROR_BAD_CHAT_FILE. */
SPARKINFER_API sparkinfer_status sparkinfer_chat_save(sparkinfer_chat* chat, const char* path,
                                                      uint64_t path_length,
                                                      sparkinfer_error** error);

/* Takes a saved chat's messages and state in place of its own. A file that is refused, with
 * SPARKINFER_ERROR_BAD_CHAT_FILE or SPARKINFER_ERROR_STATE_MISMATCH, changes nothing. */
SPARKINFER_API sparkinfer_status sparkinfer_chat_load(sparkinfer_chat* chat, const char* path,
                                                      uint64_t path_length,
                                                      sparkinfer_error** error);

/* A saved chat's messages, as sparkinfer_chat_messages gave them. Needs no model. Thread-safe. */
SPARKINFER_API sparkinfer_status sparkinfer_chat_file_messages(const char* path,
                                                               uint64_t path_length, char* json,
                                                               uint64_t capacity, uint64_t* length,
                                                               sparkinfer_error** error);

#ifdef __cplusplus
}
#endif

#endif
