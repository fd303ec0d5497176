/* A program of release 0.1. Like the header beside it, it is never edited.
 *
 *   client MODEL CHAT_FILE
 *
 * Each struct ends where its memory does, so a library that goes past one ends the program. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "sparkinfer.h"

#define NUL SPARKINFER_NUL_TERMINATED
#define REQUIRE(condition) require(condition, #condition)
#define CALL(call) require((call) == SPARKINFER_OK, #call)

static void require(int holds, const char* what) {
    if (holds) return;
    fprintf(stderr, "failed: %s\n", what);
    exit(1);
}

static void* fenced(uint32_t size) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char* pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
    return memcpy(pages + page - size, &size, sizeof size);
}

static sparkinfer_model* load(const char* path) {
    /* A config that ends after its backend takes the defaults for the rest. */
    sparkinfer_config* shorter = fenced(8);
    sparkinfer_memory_plan* plan = fenced(sizeof *plan);
    CALL(sparkinfer_config_init(shorter, 8));
    ((int32_t*)shorter)[1] = SPARKINFER_BACKEND_CPU;
    CALL(sparkinfer_plan_memory(path, NUL, shorter, plan, NULL));
    REQUIRE(plan->fits && plan->backend == SPARKINFER_BACKEND_CPU && plan->context_length == 8192);

    sparkinfer_model* model = NULL;
    sparkinfer_config* longer = fenced(4096);
    ((char*)longer)[4095] = 1;
    REQUIRE(sparkinfer_model_load(path, NUL, longer, &model, NULL) == SPARKINFER_ERROR_UNSUPPORTED);

    sparkinfer_config* config = fenced(sizeof *config);
    CALL(sparkinfer_config_init(config, sizeof *config));
    config->backend = SPARKINFER_BACKEND_CPU;
    config->context_length = 200;
    config->disable_paths = SPARKINFER_PATH_EPILOGUE_Q8;
    CALL(sparkinfer_model_load(path, NUL, config, &model, NULL));

    sparkinfer_model_info* info = fenced(sizeof *info);
    sparkinfer_path_info* state = fenced(sizeof *state);
    CALL(sparkinfer_model_get_info(model, info, NULL));
    CALL(sparkinfer_model_get_path(model, SPARKINFER_PATH_EPILOGUE_Q8, state, NULL));
    REQUIRE(info->context_length == 200 && strcmp(info->architecture, "llama") == 0);
    REQUIRE(state->state == SPARKINFER_PATH_STATE_OFF);
    return model;
}

int main(int count, char** arguments) {
    REQUIRE(count == 3);
    sparkinfer_model* model = load(arguments[1]);
    const int32_t letter = 'x';
    const float bias = 100;
    sparkinfer_sampling* sampling = fenced(sizeof *sampling);
    CALL(sparkinfer_sampling_init(sampling, sizeof *sampling));
    sampling->bias_tokens = &letter;
    sampling->bias_values = &bias;
    sampling->bias_count = 1;
    sparkinfer_message* message = fenced(sizeof *message);
    CALL(sparkinfer_message_init(message, sizeof *message));
    message->content = "Hello";
    sparkinfer_request* request = fenced(sizeof *request);
    CALL(sparkinfer_request_init(request, sizeof *request));
    request->messages = message;
    request->message_count = 1;
    request->sampling = sampling;
    request->max_tokens = 3;

    sparkinfer_chat* chat = NULL;
    sparkinfer_event* event = fenced(sizeof *event);
    CALL(sparkinfer_chat_create(model, &chat, NULL));
    CALL(sparkinfer_chat_send(chat, request, NULL));
    while (event->kind != SPARKINFER_EVENT_END) {
        CALL(sparkinfer_chat_next(chat, SPARKINFER_WAIT_FOREVER, event, NULL));
        if (event->kind == SPARKINFER_EVENT_TEXT) fputs(event->text, stdout);
    }
    REQUIRE(event->end_reason == SPARKINFER_END_TOKEN_LIMIT && event->generated_tokens == 3);
    CALL(sparkinfer_chat_save(chat, arguments[2], NUL, NULL));
    CALL(sparkinfer_chat_load(chat, arguments[2], NUL, NULL));
    sparkinfer_chat_free(chat);
    sparkinfer_model_free(model);
    return 0;
}
