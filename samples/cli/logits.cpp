#include <algorithm>
#include <bit>

#include "commands.h"
#include "console.h"
#include "files.h"
#include "library.h"

namespace cli {

static_assert(std::endian::native == std::endian::little, "the output is little-endian");

int logits_command(const Options& options) {
    const std::vector<int32_t> tokens = read_token_ids(options.logits.tokens_file);
    const Model model = load_model_for(tokens.size(), options.model);
    const Context context = create_context(model);
    const size_t vocabulary_size = model_info(model).vocabulary_size;
    // The library would find it only in its batch, and count the index from there.
    const auto stray =
        std::ranges::find_if(tokens, [&](size_t token) { return token >= vocabulary_size; });
    if (stray != tokens.end()) {
        throw std::runtime_error(format("token %d at index %td is outside the vocabulary of %zu",
                                        *stray, stray - tokens.begin(), vocabulary_size));
    }

    ReplacingFile out(options.logits.out_file);
    std::vector<float> logits;
    for (size_t done = 0; done < tokens.size(); done += options.logits.batch) {
        const size_t rows = std::min<size_t>(options.logits.batch, tokens.size() - done);
        logits.resize(rows * vocabulary_size);
        call(sparkinfer_context_eval, context.get(), &tokens[done], rows, rows, logits.data(),
             logits.size());
        out.write({reinterpret_cast<const char*>(logits.data()), logits.size() * sizeof(float)});
    }
    out.commit();
    return 0;
}

}  // namespace cli
