/* Leaves the process while replies are being written: MODEL exit|return|free-at-exit. */
#include <stdlib.h>
#include <string.h>

#include "sparkinfer.h"

enum { CHATS = 3 };

static sparkinfer_chat* chats[CHATS];

static void require(int holds) {
    if (!holds) abort();
}

static void free_chats(void) {
    for (int i = 0; i < CHATS; ++i) sparkinfer_chat_free(chats[i]);
}

int main(int argc, char** argv) {
    require(argc == 3);
    /* Registered first, it runs after whatever the library has left to run at exit. */
    if (strcmp(argv[2], "free-at-exit") == 0) require(atexit(free_chats) == 0);
    sparkinfer_config config;
    sparkinfer_config_init(&config, sizeof config);
    config.backend = SPARKINFER_BACKEND_CPU;
    config.threads = 2;
    sparkinfer_model* model = NULL;
    require(sparkinfer_model_load(argv[1], SPARKINFER_NUL_TERMINATED, &config, &model, NULL) == 0);

    sparkinfer_request request;
    sparkinfer_request_init(&request, sizeof request);
    request.flags = SPARKINFER_REQUEST_IGNORE_END;
    request.messages_json = "[{\"role\": \"user\", \"content\": \"Hi\"}]";
    for (int i = 0; i < CHATS; ++i) {
        request.schema_json = i == 1 ? "{\"type\": \"string\", \"minLength\": 2000}" : NULL;
        require(sparkinfer_chat_create(model, &chats[i], NULL) == 0);
        require(sparkinfer_chat_send(chats[i], &request, NULL) == 0);
    }
    sparkinfer_model_free(model);

    sparkinfer_event event = {.size = sizeof event};
    while (event.kind != SPARKINFER_EVENT_TEXT) {
        require(sparkinfer_chat_next(chats[1], SPARKINFER_WAIT_FOREVER, &event, NULL) == 0);
    }
    if (strcmp(argv[2], "exit") == 0) exit(0);
    return 0;
}
