// What a client asks of a chat, and the fields that several endpoints have in common.
#pragma once

#include "request.h"
#include "serve/chat_pool.h"
#include "serve/fields.h"

namespace cli::serve {

// It starts as the server's own flags have it, and a request's fields change it.
struct Task {
    Options options;
    RequestTexts texts;
    bool has_efforts = false;  // the chat template reads the variable reasoning_effort
    Outline outline = {};
    bool stream = false;
};

// The sampling settings, stop strings and `stream`, and the fields that never matter here.
void read_common_fields(Fields& body, Task& task);
// Reads a limit on the reply's tokens, for which each endpoint has its own name.
void read_token_limit(Fields& body, const char* key, Task& task);
// Returns whether a stream is to end with the usage.
bool read_stream_options(Fields& body);

// `messages` and `tools` are in the chat shape. This also reads the fields that go with them.
void read_conversation(Fields& body, const Json& messages, const Json& tools, Task& task);
void read_reasoning_effort(Fields& fields, const char* key, Task& task);
// An object with the type text, json_object or json_schema.
void read_response_format(Fields format, Task& task);

}  // namespace cli::serve
