/* C's side of compare.py. */
#define _POSIX_C_SOURCE 200809L
#include <sparkinfer.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static void require(sparkinfer_status status, sparkinfer_error** error) {
    if (status == SPARKINFER_OK) return;
    fprintf(stderr, "%s\n", sparkinfer_error_message(*error));
    exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static uint32_t adler32(uint32_t checksum, const char* text, uint64_t length) {
    uint32_t low = checksum & 0xffff;
    uint32_t high = checksum >> 16;
    for (uint64_t i = 0; i < length; ++i) {
        low = (low + (unsigned char)text[i]) % 65521;
        high = (high + low) % 65521;
    }
    return high << 16 | low;
}

static void stream(sparkinfer_chat* chat, unsigned tokens, unsigned pause_ms) {
    sparkinfer_sampling sampling;
    sparkinfer_sampling_init(&sampling, sizeof sampling);
    sampling.temperature = 0;
    sparkinfer_request request;
    sparkinfer_request_init(&request, sizeof request);
    request.raw_text = "Once upon a time";
    request.sampling = &sampling;
    request.max_tokens = tokens;
    request.flags = SPARKINFER_REQUEST_IGNORE_END | SPARKINFER_REQUEST_NO_REUSE;

    double start = now();
    unsigned events = 0;
    uint32_t checksum = 1;
    sparkinfer_error* error = NULL;
    require(sparkinfer_chat_send(chat, &request, &error), &error);
    for (sparkinfer_event event = {.size = sizeof event}; event.kind != SPARKINFER_EVENT_END;) {
        require(sparkinfer_chat_next(chat, SPARKINFER_WAIT_FOREVER, &event, &error), &error);
        if (event.kind != SPARKINFER_EVENT_TEXT) continue;
        checksum = adler32(checksum, event.text, event.text_length);
        if (++events == 1 && pause_ms > 0) {
            nanosleep(&(struct timespec){pause_ms / 1000, pause_ms % 1000 * 1000000L}, NULL);
            start = now();
        }
    }
    printf("%.9f %u %u\n", now() - start, events, checksum);
    fflush(stdout);
}

int main(int argc, char** argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s MODEL, with a line of TOKENS PAUSE_MS for each reply\n", *argv);
        return 2;
    }
    sparkinfer_model* model = NULL;
    sparkinfer_chat* chat = NULL;
    sparkinfer_error* error = NULL;
    require(sparkinfer_model_load(argv[1], SPARKINFER_NUL_TERMINATED, NULL, &model, &error),
            &error);
    require(sparkinfer_chat_create(model, &chat, &error), &error);
    for (unsigned tokens, pause_ms; scanf("%u %u", &tokens, &pause_ms) == 2;) {
        stream(chat, tokens, pause_ms);
    }
    sparkinfer_chat_free(chat);
    sparkinfer_model_free(model);
    return 0;
}
