// The format "jwt". Its parts are JSON in base64url, which no regular expression of a useful size
// describes, so its automaton is built from that of the JSON.
#pragma once

#include "chat/constraint/text_set.h"

namespace sparkinfer::constraint {

// Signed JSON Web Tokens in the compact form of RFC 7519. The signature is any base64url.
TextSet web_tokens(WorkBudget& budget);

}  // namespace sparkinfer::constraint
