#include "serve/api_error.h"

#include "console.h"
#include "library.h"
#include "serve/fields.h"

namespace cli::serve {
namespace {

ApiError our_fault(int status, const char* message) {
    notice(std::string("a request failed: ") + message);
    return {status, message};
}

}  // namespace

std::string ApiError::body() const {
    const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
    const char* type = status >= 500   ? "server_error"
                       : status == 429 ? "rate_limit_error"
                                       : "invalid_request_error";
    return dump({{"error",
                  {{"message", what()},
                   {"type", type},
                   {"param", or_null(param)},
                   {"code", or_null(code)}}}});
}

ApiError current_api_error() {
    try {
        throw;
    } catch (const ApiError& error) {
        return error;
    } catch (const LibraryError& error) {
        switch (error.status()) {
            case SPARKINFER_ERROR_INVALID_ARGUMENT:
            case SPARKINFER_ERROR_UNSUPPORTED:
            case SPARKINFER_ERROR_TEMPLATE: return {400, error.what()};
            case SPARKINFER_ERROR_CONTEXT_FULL:
                return {400, error.what(), "", "context_length_exceeded"};
            case SPARKINFER_ERROR_OUT_OF_MEMORY: return our_fault(503, error.what());
            default: return our_fault(500, error.what());
        }
    } catch (const std::exception& error) {
        return our_fault(500, error.what());
    }
}

}  // namespace cli::serve
