// The commands that need only a model's vocabulary and template.
#include "commands.h"
#include "console.h"
#include "files.h"
#include "library.h"
#include "request.h"

namespace cli {
namespace {

void print_ids(const std::vector<int32_t>& ids) {
    std::string line;
    for (const int32_t id : ids) line += (line.empty() ? "" : " ") + std::to_string(id);
    print(line + "\n");
}

}  // namespace

int prompt_command(const Options& options) {
    constexpr size_t kGuess = 1 << 16;
    Request request(options);
    const Model model = load_vocabulary(options.model);
    if (options.prompt.ids) {
        print_ids(request.prompt_tokens(model));
    } else {
        print(fetch<std::string>(kGuess, sparkinfer_prompt_text, model.get(), request.get()));
    }
    return 0;
}

int tokenize_command(const Options& options) {
    const std::string text = read_bytes(options.text_file);
    const Model model = load_vocabulary(options.model);
    print_ids(model.tokenize(text));
    return 0;
}

}  // namespace cli
