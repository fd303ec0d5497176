// The endpoints that generate. Each reads its request into a task, and gives the writer of its
// reply.
#pragma once

#include <memory>
#include <string>

#include "serve/api_error.h"
#include "serve/generation.h"

namespace cli::serve {

// Each call returns the next part of the response's body. Unless the task streams, all of that
// comes from `finish`.
class ReplyWriter {
public:
    virtual ~ReplyWriter() = default;
    virtual std::string begin() = 0;
    virtual std::string add(const Piece& piece) = 0;
    virtual std::string finish(const Ending& ending) = 0;
    // Ends a stream that has begun.
    virtual std::string fail(const ApiError& error) = 0;
};

using Endpoint = std::unique_ptr<ReplyWriter>(Fields& body, Task& task, const std::string& model);
Endpoint chat_completions;
Endpoint completions;
Endpoint responses;

// A name that no other reply has, such as "chatcmpl-" and 24 digits.
std::string new_id(const char* prefix);
// As chat completions and responses list them.
Json logprobs_json(const std::vector<TokenLogprob>& logprobs);

}  // namespace cli::serve
