#include <algorithm>
#include <bit>
#include <filesystem>
#include <fstream>

#include "commands.h"
#include "console.h"
#include "files.h"
#include "hub/names.h"
#include "library.h"

namespace cli {
namespace {

namespace fs = std::filesystem;

// A folder may also hold the output of an earlier run, so its files are picked by their kind.
std::vector<std::string> files_of_model(const std::string& path) {
    if (!fs::is_directory(path)) return hub::gguf_parts(path);
    std::vector<std::string> files;
    for (const fs::directory_entry& entry :
         fs::recursive_directory_iterator(path, fs::directory_options::skip_permission_denied)) {
        const fs::path extension = entry.path().extension();
        if (extension == ".safetensors" || extension == ".json" || extension == ".jinja") {
            files.push_back(entry.path());
        }
    }
    return files;
}

void require_out_is_no_input(const LogitsOptions& logits, const ModelOptions& model) {
    std::error_code absent;
    if (!fs::is_regular_file(logits.out_file, absent)) return;
    const auto refuse_any_of = [&](const std::vector<std::string>& inputs, const char* role) {
        for (const std::string& input : inputs) {
            if (fs::equivalent(input, logits.out_file, absent)) {
                throw std::runtime_error("cannot write over " + logits.out_file + ": it is " +
                                         role);
            }
        }
    };
    refuse_any_of(files_of_model(model.name), "a file of the model");
    if (model.config.draft == SPARKINFER_DRAFT_MODEL) {
        refuse_any_of(files_of_model(model.draft_name), "a file of the drafter");
    }
    refuse_any_of({logits.tokens_file}, "the file of tokens");
    // Only the library knows which GGUF file a folder stands for.
    std::string magic(4, '\0');
    std::ifstream(logits.out_file).read(magic.data(), std::ssize(magic));
    if (magic == "GGUF") refuse_any_of({logits.out_file}, "a GGUF file");
}

}  // namespace

static_assert(std::endian::native == std::endian::little, "the output is little-endian");

int logits_command(const Options& options) {
    const std::vector<int32_t> tokens = read_token_ids(options.logits.tokens_file);
    const ModelOptions local = with_local_files(options.model);
    require_out_is_no_input(options.logits, local);
    const Model model = load_model_for(tokens.size(), local);
    const Context context(model);
    const size_t vocabulary_size = model.info().vocabulary_size;
    // The library would find it only in its batch, and count the index from there.
    const auto stray =
        std::ranges::find_if(tokens, [&](size_t token) { return token >= vocabulary_size; });
    if (stray != tokens.end()) {
        throw std::runtime_error(format("token %d at index %td is outside the vocabulary of %zu",
                                        *stray, stray - tokens.begin(), vocabulary_size));
    }

    ReplacingFile out(options.logits.out_file);
    if (out.is_terminal()) {
        throw std::runtime_error("logits are binary, so --out must not be a terminal");
    }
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
