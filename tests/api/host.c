/* An application that opens the library itself, and prints all that one chat gives.
 *
 *   host LIBRARY MODEL CHAT_FILE WAY TEMPLATE MESSAGES SCHEMA
 *
 * WAY is plain, locale (that of the environment), small-stack or reopen. */
#include <dirent.h>
#include <dlfcn.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sparkinfer.h"

enum { LIBRARY = 1, MODEL, CHAT_FILE, WAY, TEMPLATE, MESSAGES, SCHEMA, ARGUMENTS };
enum { SMALL_STACK_BYTES = 128 << 10, REOPENINGS = 10, DESCRIPTION_BYTES = 1 << 18 };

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
    sparkinfer_error* error = NULL;
    sparkinfer_status status = API(chat_send)(chat, &request, &error);
    sparkinfer_event event = {.size = sizeof event};
    while (status == SPARKINFER_OK && event.kind != SPARKINFER_EVENT_END) {
        status = API(chat_next)(chat, SPARKINFER_WAIT_FOREVER, &event, &error);
        if (status == SPARKINFER_OK && event.kind == SPARKINFER_EVENT_TEXT)
            fputs(event.text, stdout);
    }
    printf("\n%s\n", error != NULL ? API(error_message)(error) : "replied");
    API(error_free)(error);
}

static void print_description(void* library, const sparkinfer_model* model) {
    char* json = malloc(DESCRIPTION_BYTES);
    uint64_t length = 0;
    require(API(model_describe)(model, 1, json, DESCRIPTION_BYTES, &length, NULL) == 0, "describe");
    printf("%.*s\n", (int)length, json);
    free(json);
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
    require(count_open_files() == files, "a file was left open");
    require(count_signal_handlers() == handlers, "a signal's handling was changed");
    return 0;
}
