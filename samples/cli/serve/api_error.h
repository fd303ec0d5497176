// A refusal or a failure, as OpenAI's API reports it.
#pragma once

#include <exception>
#include <stdexcept>
#include <string>

namespace cli::serve {

struct ApiError : std::runtime_error {
    // `field` is the request's field at fault. It and `reason`, a word for programs, may be empty.
    ApiError(int http_status, const std::string& message, std::string field = "",
             std::string reason = "")
        : std::runtime_error(message),
          status(http_status),
          param(std::move(field)),
          code(std::move(reason)) {}

    // The JSON object {"error": {...}}.
    std::string body() const;

    int status;
    std::string param;
    std::string code;
};

// What a client is told about the exception that is being handled.
ApiError current_api_error();

}  // namespace cli::serve
