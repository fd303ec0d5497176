/* An application that opens the library itself, and prints all that one chat gives.
 *
 *   host LIBRARY MODEL CHAT_FILE WAY TEMPLATE MESSAGES SCHEMA
 *
 * WAY is plain, locale (that of the environment), small-stack, reopen, traps, rounding or fork. */
#include <dirent.h>
#include <dlfcn.h>
#include <fenv.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sparkinfer.h"

enum { LIBRARY = 1, MODEL, CHAT_FILE, WAY, TEMPLATE, MESSAGES, SCHEMA, ARGUMENTS };
enum { SMALL_STACK_BYTES = 128 << 10, REOPENINGS = 10, DESCRIPTION_BYTES = 1 << 18 };
enum { CHILD_SECONDS = 60 };

#define API(name) ((__typeof__(&sparkinfer_##name))dlsym(library, "sparkinfer_" #name))

/* The host's own versions of what the library uses, which it must never reach. */
#define OWN(name)                                            \
    __attribute__((visibility("default"))) void name(void) { \
        abort();                                             \
    }
OWN(pcre2_compile_8)
OWN(ZSTD_createCCtx)
OWN(ZSTD_createDCtx)
OWN(XXH3_64bits)
OWN(utf8proc_category)

static void require(int holds, const char* what) {
    if (holds) return;
    fprintf(stderr, "host: %s\n", what);
    exit(1);
}

static void print_reply(void* library, sparkinfer_chat* chat, char** argv) {
    sparkinfer_sampling sampling;
    API(sampling_init)(&sampling, sizeof sampling);
    sampling.seed = 1;
    sparkinfer_request request;
    API(request_init)(&request, sizeof request);
    request.chat_template = argv[TEMPLATE];
    request.messages_json = argv[MESSAGES];
    request.schema_json = argv[SCHEMA];
    request.sampling = &sampling;
    request.max_tokens = 24;
    request.flags = SPARKINFER_REQUEST_LOGPROBS;
    sparkinfer_error* error = NULL;
    sparkinfer_status status = API(chat_send)(chat, &request, &error);
    uint32_t checksum = 0;
    sparkinfer_event event = {.size = sizeof event};
    while (status == SPARKINFER_OK && event.kind != SPARKINFER_EVENT_END) {
        status = API(chat_next)(chat, SPARKINFER_WAIT_FOREVER, &event, &error);
        if (status == SPARKINFER_OK && event.kind == SPARKINFER_EVENT_TEXT)
            fputs(event.text, stdout);
        uint32_t bits = 0;
        memcpy(&bits, &event.logprob, sizeof bits);
        checksum = 31 * checksum + bits;
    }
    printf("\n%s\n", error != NULL ? API(error_message)(error) : "replied");
    printf("log-probabilities: %x\n", checksum);
    API(error_free)(error);
}

static void print_description(void* library, const sparkinfer_model* model) {
    char* json = malloc(DESCRIPTION_BYTES);
    uint64_t length = 0;
    require(API(model_describe)(model, 1, json, DESCRIPTION_BYTES, &length, NULL) == 0, "describe");
    printf("%.*s\n", (int)length, json);
    free(json);
}

/* The child must get an error from each handle, and be able to free it, all without hanging. */
static void use_in_a_child(void* library, sparkinfer_model* model, sparkinfer_chat* chat) {
    sparkinfer_context* context = NULL;
    require(API(context_create)(model, &context, NULL) == 0, "context");
    fflush(stdout);
    if (fork() == 0) {
        alarm(CHILD_SECONDS);
        sparkinfer_event event = {.size = sizeof event};
        sparkinfer_chat* other = NULL;
        sparkinfer_error* error = NULL;
        const sparkinfer_status refused = SPARKINFER_ERROR_INVALID_ARGUMENT;
        require(API(chat_next)(chat, SPARKINFER_WAIT_FOREVER, &event, &error) == refused, "next");
        require(strstr(API(error_message)(error), "fork()") != NULL, "the message");
        require(API(chat_create)(model, &other, NULL) == refused, "an inherited model");
        require(API(context_reset)(context, NULL) == refused, "an inherited context");
        API(context_free)(context);
        API(chat_free)(chat);
        API(model_free)(model);
        exit(0);
    }
    int status = -1;
    require(wait(&status) > 0 && status == 0, "the child failed");
    API(context_free)(context);
}

static void* chat_once(void* arguments) {
    char** argv = arguments;
    void* library = dlopen(argv[LIBRARY], RTLD_NOW);
    require(library != NULL, "dlopen");
    sparkinfer_config config;
    API(config_init)(&config, sizeof config);
    config.backend = SPARKINFER_BACKEND_CPU;
    config.threads = 2;
    sparkinfer_model* model = NULL;
    sparkinfer_chat* chat = NULL;
    require(API(model_load)(argv[MODEL], SPARKINFER_NUL_TERMINATED, &config, &model, NULL) == 0,
            "load");
    require(API(chat_create)(model, &chat, NULL) == 0, "create");
    if (strcmp(argv[WAY], "fork") == 0) use_in_a_child(library, model, chat);
    print_reply(library, chat, argv);
    print_description(library, model);
    require(API(chat_save)(chat, argv[CHAT_FILE], SPARKINFER_NUL_TERMINATED, NULL) == 0, "save");
    require(API(chat_load)(chat, argv[CHAT_FILE], SPARKINFER_NUL_TERMINATED, NULL) == 0, "reopen");
    API(chat_free)(chat);
    API(model_free)(model);
    require(dlclose(library) == 0, "dlclose");
    return NULL;
}

static int count_open_files(void) {
    DIR* folder = opendir("/proc/self/fd");
    require(folder != NULL, "opendir");
    int count = 0;
    while (readdir(folder) != NULL) ++count;
    closedir(folder);
    return count;
}

static int count_signal_handlers(void) {
    int count = 0;
    for (int number = 1; number < SIGRTMIN; ++number) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_DFL) ++count;
    }
    return count;
}

int main(int argc, char** argv) {
    require(argc == ARGUMENTS, "usage");
    const int files = count_open_files(), handlers = count_signal_handlers();
    if (strcmp(argv[WAY], "locale") == 0) {
        require(setlocale(LC_ALL, "") != NULL && *localeconv()->decimal_point == ',', "no comma");
    }
    if (strcmp(argv[WAY], "traps") == 0) feenableexcept(FE_ALL_EXCEPT);
    if (strcmp(argv[WAY], "rounding") == 0) fesetround(FE_UPWARD);
    const int traps = fegetexcept(), rounding = fegetround();
    if (strcmp(argv[WAY], "small-stack") == 0) {
        pthread_attr_t attributes;
        pthread_t thread;
        pthread_attr_init(&attributes);
        require(pthread_attr_setstacksize(&attributes, SMALL_STACK_BYTES) == 0, "stack size");
        /* The library's own threads then get no more either, unless they ask. */
        require(pthread_setattr_default_np(&attributes) == 0, "default stack size");
        require(pthread_create(&thread, NULL, chat_once, argv) == 0, "pthread_create");
        pthread_join(thread, NULL);
    } else {
        const int times = strcmp(argv[WAY], "reopen") == 0 ? REOPENINGS : 1;
        for (int i = 0; i < times; ++i) chat_once(argv);
    }
    require(fegetexcept() == traps && fegetround() == rounding, "the arithmetic was changed");
    require(count_open_files() == files, "a file was left open");
    require(count_signal_handlers() == handlers, "a signal's handling was changed");
    return 0;
}
