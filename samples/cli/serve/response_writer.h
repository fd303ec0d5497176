// A reply of /v1/responses: a list of items, and the events that build it up.
#pragma once

#include "serve/endpoints.h"

namespace cli::serve {

// A response repeats some fields of its `request`.
std::unique_ptr<ReplyWriter> make_response_writer(const Json& request, bool stream,
                                                  const std::string& model);

}  // namespace cli::serve
