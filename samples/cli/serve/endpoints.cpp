#include "serve/endpoints.h"

#include <random>

#include "console.h"

namespace cli::serve {
namespace {

Json token_json(const TokenLogprob& entry) {
    return {{"token", entry.token},
            {"logprob", entry.logprob},
            {"bytes", std::vector<uint8_t>(entry.bytes.begin(), entry.bytes.end())}};
}

}  // namespace

std::string new_id(const char* prefix) {
    std::random_device random;
    return format("%s%08x%08x%08x", prefix, random(), random(), random());
}

Json logprobs_json(const std::vector<TokenLogprob>& logprobs) {
    Json list = Json::array();
    for (const TokenLogprob& entry : logprobs) {
        Json& top = list.emplace_back(token_json(entry))["top_logprobs"] = Json::array();
        for (const TokenLogprob& other : entry.alternatives) top.push_back(token_json(other));
    }
    return list;
}

}  // namespace cli::serve
