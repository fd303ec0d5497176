/* Lets a model call a function of this program: tools MODEL "What time is it?" */
#include <sparkinfer.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { kMostRounds = 4 };

static const char kTools[] =
    "[{\"type\": \"function\", \"function\": {\"name\": \"current_time\","
    " \"description\": \"Gives the date and time in UTC.\","
    " \"parameters\": {\"type\": \"object\", \"properties\": {}, \"additionalProperties\": "
    "false}}}]";

/* A growing text. A real application would use its JSON library instead. */
typedef struct Text {
    char* data;
    uint64_t length;
} Text;

static void resize(Text* text, uint64_t length) {
    char* data = realloc(text->data, length + 1);
    if (data == NULL) abort();
    text->data = data;
    text->length = length;
}

static void append(Text* text, const char* more, uint64_t length) {
    resize(text, text->length + length);
    memcpy(text->data + text->length - length, more, length);
}

static void append_string(Text* text, const char* more) {
    append(text, more, strlen(more));
}

/* Runs the tool, whose arguments are in `call->text`, and appends the message with its result. */
static void answer_call(const sparkinfer_event* call, Text* results) {
    char result[64] = "there is no such tool";
    if (strcmp(call->tool_name, "current_time") == 0) {
        const time_t now = time(NULL);
        strftime(result, sizeof result, "%Y-%m-%d %H:%M UTC", gmtime(&now));
    }
    fprintf(stderr, "%s(%s): %s\n", call->tool_name, call->text, result);
    append_string(results, ", {\"role\": \"tool\", \"tool_call_id\": \"");
    append_string(results, call->tool_call_id);
    append_string(results, "\", \"content\": \"");
    append_string(results, result);
    append_string(results, "\"}");
}

/* Prints one reply, and gathers the results of its calls. */
static sparkinfer_status stream_reply(sparkinfer_chat* chat, const sparkinfer_request* request,
                                      Text* results, sparkinfer_error** error) {
    sparkinfer_status status = sparkinfer_chat_send(chat, request, error);
    sparkinfer_event event = {.size = sizeof event};
    while (status == SPARKINFER_OK && event.kind != SPARKINFER_EVENT_END) {
        status = sparkinfer_chat_next(chat, SPARKINFER_WAIT_FOREVER, &event, error);
        if (status != SPARKINFER_OK) break;
        if (event.kind == SPARKINFER_EVENT_TOOL_CALL) answer_call(&event, results);
        if (event.kind == SPARKINFER_EVENT_TEXT) {
            fwrite(event.text, 1, event.text_length, stdout);
            fflush(stdout);
        }
    }
    return status;
}

/* The chat's messages, which end with the calls, and then their results. */
static sparkinfer_status join_messages(const sparkinfer_chat* chat, const Text* results,
                                       Text* messages, sparkinfer_error** error) {
    uint64_t length = 0;
    sparkinfer_chat_messages(chat, NULL, 0, &length, NULL);
    resize(messages, length);
    const sparkinfer_status status =
        sparkinfer_chat_messages(chat, messages->data, length, &length, error);
    if (status != SPARKINFER_OK) return status;
    resize(messages, length - 1); /* reopens the array */
    append(messages, results->data, results->length);
    append_string(messages, "]");
    return SPARKINFER_OK;
}

static sparkinfer_status converse(sparkinfer_chat* chat, const char* question,
                                  sparkinfer_error** error) {
    sparkinfer_message message;
    sparkinfer_message_init(&message, sizeof message);
    message.content = question;

    sparkinfer_request request;
    sparkinfer_request_init(&request, sizeof request);
    request.messages = &message;
    request.message_count = 1;
    request.tools_json = kTools;
    request.tool_choice = SPARKINFER_TOOL_CHOICE_REQUIRED; /* in the first round only */
    request.think = SPARKINFER_THINK_OFF;
    request.max_tokens = 256;

    Text messages = {NULL, 0};
    Text results = {NULL, 0};
    sparkinfer_status status = stream_reply(chat, &request, &results, error);
    for (int round = 2; status == SPARKINFER_OK && results.length > 0; ++round) {
        status = join_messages(chat, &results, &messages, error);
        results.length = 0;
        request.messages = NULL;
        request.message_count = 0;
        request.messages_json = messages.data;
        request.messages_json_length = messages.length;
        request.tool_choice =
            round < kMostRounds ? SPARKINFER_TOOL_CHOICE_AUTO : SPARKINFER_TOOL_CHOICE_NONE;
        if (status == SPARKINFER_OK) status = stream_reply(chat, &request, &results, error);
    }
    free(messages.data);
    free(results.data);
    return status;
}

int main(int argc, char** argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL QUESTION\n", argv[0]);
        return 2;
    }
    sparkinfer_model* model = NULL;
    sparkinfer_chat* chat = NULL;
    sparkinfer_error* error = NULL;
    sparkinfer_status status =
        sparkinfer_model_load(argv[1], SPARKINFER_NUL_TERMINATED, NULL, &model, &error);
    if (status == SPARKINFER_OK) status = sparkinfer_chat_create(model, &chat, &error);
    if (status == SPARKINFER_OK) status = converse(chat, argv[2], &error);
    if (status == SPARKINFER_OK) putchar('\n');
    if (status != SPARKINFER_OK) fprintf(stderr, "%s\n", sparkinfer_error_message(error));

    sparkinfer_error_free(error);
    sparkinfer_chat_free(chat);
    sparkinfer_model_free(model);
    return status != SPARKINFER_OK;
}
