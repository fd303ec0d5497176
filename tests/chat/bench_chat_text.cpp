// Prints the CPU time of a chat's work on text, at a usual size and at ten times that.
//   bench_chat_text FOLDER_WITH_TOKENIZER_JSON
#include <array>
#include <cstdio>
#include <ctime>

#include "chat/fitted_prompt.h"
#include "chat/forms.h"
#include "chat/reply_parser.h"
#include "chat/reply_text.h"
#include "platform/error.h"

using namespace sparkinfer;

namespace {

template <class Work>
void measure(const char* name, size_t usual, const Work& work) {
    for (const size_t size : {usual, 10 * usual}) {
        const std::clock_t start = std::clock();
        work(size);
        const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
        std::printf("%9zu %-46s %8.4f s\n", size, name, seconds);
    }
}

void parse_repeated(const Tokenizer& tokenizer, const char* form, std::string_view first,
                    std::string_view piece, size_t bytes) {
    ReplyParser parser(detect_reply_format(template_of(form)), tokenizer, {.tools = {{"f", {}}}});
    parser.push(first);
    for (size_t pushed = 0; pushed < bytes; pushed += piece.size()) parser.push(piece);
}

std::string turns_json(size_t count) {
    std::string json = "[";
    for (size_t turn = 0; turn < count; ++turn) {
        json += concat(R"({"role": "user", "content": "What comes after )", turn, R"(?"}, )",
                       R"({"role": "assistant", "content": "The next whole number is )", turn + 1,
                       R"(, since each is one more than the one before."}, )");
    }
    return json + R"({"role": "user", "content": "And then?"}])";
}

}  // namespace

int main(int count, char** arguments) {
    if (count != 2) return std::fputs("usage: bench_chat_text FOLDER\n", stderr), 2;
    const Tokenizer tokenizer = Tokenizer::from_folder(arguments[1]);
    const std::string lines(16, '\n');
    measure("bytes of line breaks after text", 20'000,
            [&](size_t size) { parse_repeated(tokenizer, "json_in_tags", "a", lines, size); });
    measure("bytes of line breaks before text", 20'000,
            [&](size_t size) { parse_repeated(tokenizer, "json_in_tags", " ", lines, size); });
    measure("bytes of JSON that may be a bare call", 30'000, [&](size_t size) {
        parse_repeated(tokenizer, "bare_json", R"({"a": [)", R"({"b": 1}, )", size);
    });
    measure("bytes of near misses of a long stop string", 100'000, [](size_t size) {
        ReplyText text({std::string(size / 20, 'a') + 'b' + std::string(size / 20, 'a')});
        for (size_t pushed = 0; pushed < size; pushed += 4) text.push("aaaa");
    });
    measure("words of a system prompt, in 100 requests", 4'000, [&](size_t size) {
        const std::string source = template_of("json_in_tags");
        std::string system;
        for (size_t words = 0; words < size; words += 10)
            system += "The quick brown fox jumps over the lazy dog. ";
        for (size_t request = 0; request < 100; ++request) {
            const std::string user = concat(request, system.substr(0, 900));
            const std::array<Message, 2> messages = {{{"system", system}, {"user", user}}};
            build_prompt(tokenizer, Conversation::from_messages(messages),
                         {.chat_template = source});
        }
    });
    measure("turns, fitted to 8,192 tokens", 500, [&](size_t size) {
        const std::string source = template_of("json_in_tags");
        build_fitted_prompt(tokenizer, Conversation::from_json(turns_json(size)),
                            {.chat_template = source}, 8192, 0);
    });
}
