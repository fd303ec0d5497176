/* Streams one reply: minimal MODEL "Why is the sky blue?" */
#include <sparkinfer.h>
#include <stdio.h>

int main(int argc, char** argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL QUESTION\n", argv[0]);
        return 2;
    }
    sparkinfer_message message;
    sparkinfer_message_init(&message, sizeof message);
    message.content = argv[2];

    sparkinfer_request request;
    sparkinfer_request_init(&request, sizeof request);
    request.messages = &message;
    request.message_count = 1;
    request.max_tokens = 256;

    sparkinfer_model* model = NULL;
    sparkinfer_chat* chat = NULL;
    sparkinfer_error* error = NULL;
    sparkinfer_status status =
        sparkinfer_model_load(argv[1], SPARKINFER_NUL_TERMINATED, NULL, &model, &error);
    if (status == SPARKINFER_OK) status = sparkinfer_chat_create(model, &chat, &error);
    if (status == SPARKINFER_OK) status = sparkinfer_chat_send(chat, &request, &error);

    sparkinfer_event event = {.size = sizeof event};
    while (status == SPARKINFER_OK && event.kind != SPARKINFER_EVENT_END) {
        status = sparkinfer_chat_next(chat, SPARKINFER_WAIT_FOREVER, &event, &error);
        if (status == SPARKINFER_OK && event.kind == SPARKINFER_EVENT_TEXT) {
            fwrite(event.text, 1, event.text_length, stdout);
            fflush(stdout);
        }
    }
    if (status == SPARKINFER_OK) putchar('\n');
    if (status != SPARKINFER_OK) fprintf(stderr, "%s\n", sparkinfer_error_message(error));

    sparkinfer_error_free(error);
    sparkinfer_chat_free(chat);
    sparkinfer_model_free(model);
    return status != SPARKINFER_OK;
}
