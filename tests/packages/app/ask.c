/* ask MODEL QUESTION prints the likeliest answer. */
#include <sparkinfer.h>
#include <stdio.h>
#include <stdlib.h>

#define TRY(function, ...)                                            \
    do {                                                              \
        sparkinfer_error* error = NULL;                               \
        if (function(__VA_ARGS__, &error) != SPARKINFER_OK) {         \
            fprintf(stderr, "%s\n", sparkinfer_error_message(error)); \
            exit(1);                                                  \
        }                                                             \
    } while (0)

int main(int argc, char** argv) {
    if (argc != 3) return 2;
    sparkinfer_model* model;
    sparkinfer_chat* chat;
    TRY(sparkinfer_model_load, argv[1], SPARKINFER_NUL_TERMINATED, NULL, &model);
    TRY(sparkinfer_chat_create, model, &chat);

    sparkinfer_sampling greedy;
    sparkinfer_sampling_init(&greedy, sizeof greedy);
    greedy.temperature = 0;
    sparkinfer_message question;
    sparkinfer_message_init(&question, sizeof question);
    question.content = argv[2];
    sparkinfer_request request;
    sparkinfer_request_init(&request, sizeof request);
    request.sampling = &greedy;
    request.max_tokens = 16;
    request.messages = &question;
    request.message_count = 1;
    TRY(sparkinfer_chat_send, chat, &request);

    for (sparkinfer_event event = {.size = sizeof event}; event.kind != SPARKINFER_EVENT_END;) {
        TRY(sparkinfer_chat_next, chat, SPARKINFER_WAIT_FOREVER, &event);
        if (event.kind == SPARKINFER_EVENT_TEXT) fputs(event.text, stdout);
    }
    sparkinfer_chat_free(chat);
    sparkinfer_model_free(model);
    return 0;
}
