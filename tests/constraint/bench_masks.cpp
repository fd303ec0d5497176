// Times the work that a schema adds to each token, along random replies. See docs/schemas.md.
#include <algorithm>
#include <cstdio>
#include <ctime>
#include <numeric>
#include <random>

#include "chat/constraint/constraint.h"
#include "formats/gguf.h"
#include "platform/error.h"

using namespace sparkinfer;
using namespace sparkinfer::constraint;

namespace {

constexpr size_t kTokens = 20'000;
constexpr size_t kLongestReply = 500;

template <class Action>
double processor_ms(const Action& action) {
    const std::clock_t start = std::clock();
    action();
    return 1000.0 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

// One time in eight, a token that could end a string; otherwise any that the mask allows.
int32_t draw(const std::vector<uint32_t>& mask, const Tokenizer& tokenizer, std::mt19937& random) {
    std::vector<int32_t> allowed;
    std::vector<int32_t> with_quotes;
    const bool wants_quote = random() % 8 == 0;
    for (uint32_t id = 0; id < tokenizer.size(); ++id) {
        if (((mask[id / 32] >> (id % 32)) & 1U) == 0) continue;
        allowed.push_back(static_cast<int32_t>(id));
        if (wants_quote && tokenizer.token_bytes(allowed.back()).find('"') != std::string::npos) {
            with_quotes.push_back(allowed.back());
        }
    }
    const std::vector<int32_t>& pool = with_quotes.empty() ? allowed : with_quotes;
    return pool.at(random() % std::max<size_t>(pool.size(), 1));
}

void measure(const Tokenizer& tokenizer, const TokenIndex& index, const char* path) {
    const std::string schema = read_file(path);
    std::optional<Matcher> start;
    const double compiling = processor_ms([&] { start = Matcher::for_schema(index, schema); });
    std::mt19937 random(1);
    std::vector<uint32_t> mask(index.mask_words());
    std::vector<double> times;
    while (times.size() < kTokens) {
        Matcher matcher = *start;
        for (size_t length = 0; length < kLongestReply; ++length) {
            const double masking = processor_ms([&] { matcher.fill_mask(mask); });
            const int32_t token = draw(mask, tokenizer, random);
            times.push_back(masking + processor_ms([&] {
                                if (!matcher.accept(token)) fail(SI_INTERNAL, "a wrong mask");
                            }));
            if (tokenizer.is_end(token)) break;
        }
    }
    std::ranges::sort(times);
    std::printf("%s: compile %.2f ms; each token: mean %.3f ms, p99 %.3f ms, max %.3f ms\n", path,
                compiling,
                std::reduce(times.begin(), times.end()) / static_cast<double>(times.size()),
                times[times.size() * 99 / 100], times.back());
}

}  // namespace

int main(int count, char** arguments) try {
    if (count < 3) {
        std::fputs("usage: bench_masks MODEL SCHEMA...\n", stderr);
        return 2;
    }
    const Tokenizer tokenizer = is_directory(arguments[1])
                                    ? Tokenizer::from_folder(arguments[1])
                                    : Tokenizer::from_gguf(open_gguf(arguments[1]).metadata);
    const TokenIndex index(tokenizer, tokenizer.size());
    std::printf("%u tokens, indexed in %.0f ms\n", tokenizer.size(),
                processor_ms([&] { Matcher::for_schema(index, "true"); }));
    for (int i = 2; i < count; ++i) measure(tokenizer, index, arguments[i]);
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
