#include "text/bpe_tables.h"

#include "formats/json_file.h"
#include "formats/json_tree.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

// Takes the entries of the two tables. Anything else in them reaches the tree, and is refused
// there.
class TableBuilder : public JsonBuilder {
public:
    TableBuilder(const std::string& path, std::string_view text, BpeTables& tables)
        : JsonBuilder(path, text), tables_(tables) {}

    bool key(std::string& name) {
        require_no_stray();
        if (depth() == 1) in_model_ = name == "model";
        if (depth() == 2) table_ = in_model_ ? name : "";
        return JsonBuilder::key(name);
    }

    bool number_unsigned(uint64_t value) {
        if (!in_vocabulary()) return JsonBuilder::number_unsigned(value);
        count();
        tables_.vocabulary.emplace_back(last_key(), value);
        return true;
    }

    // A merge is "left right" or ["left", "right"].
    bool string(std::string& value) {
        if (!in_merges()) return JsonBuilder::string(value);
        require_no_stray();
        count();
        if (in_pair_) {
            pair_.push_back(value);
            return true;
        }
        const size_t space = value.find(' ');
        if (space == std::string::npos) bad_merge();
        tables_.merges.emplace_back(value.substr(0, space), value.substr(space + 1));
        return true;
    }

    bool start_array(size_t size) {
        if (!in_merges()) return JsonBuilder::start_array(size);
        require_no_stray();
        if (std::exchange(in_pair_, true)) bad_merge();
        pair_.clear();
        return true;
    }

    bool end_array() {
        require_no_stray();
        if (!in_merges() || !std::exchange(in_pair_, false)) return JsonBuilder::end_array();
        if (pair_.size() != 2) bad_merge();
        tables_.merges.emplace_back(std::move(pair_[0]), std::move(pair_[1]));
        return true;
    }

    bool end_object() {
        require_no_stray();
        if (depth() == 2) table_.clear();
        return JsonBuilder::end_object();
    }

private:
    [[nodiscard]] size_t depth() const { return open_containers().size(); }
    [[nodiscard]] const Json& table() const { return *open_containers()[2]; }
    [[nodiscard]] bool in_vocabulary() const {
        return depth() >= 3 && table_ == "vocab" && table().is_object();
    }
    [[nodiscard]] bool in_merges() const {
        return depth() >= 3 && table_ == "merges" && table().is_array();
    }

    [[noreturn]] void bad_merge() const {
        fail(SI_BAD_MODEL, path(), ": model.merges[", tables_.merges.size(), "] is not a pair");
    }

    void require_no_stray() const {
        if (in_merges() && !table().empty()) bad_merge();
        if (in_vocabulary() && !table().empty()) {
            fail(SI_BAD_MODEL, path(), ": model.vocab gives \"", last_key(), "\" no token id");
        }
    }

    BpeTables& tables_;
    bool in_model_ = false;
    std::string table_;  // the latest key of "model"
    bool in_pair_ = false;
    std::vector<std::string> pair_;
};

}  // namespace

JsonTree parse_tokenizer_file(std::span<const uint8_t> bytes, const std::string& path,
                              BpeTables& tables) {
    const std::string_view text = checked_json_text(bytes, path);
    TableBuilder builder(path, text, tables);
    nlohmann::json::sax_parse(text.begin(), text.end(), &builder);
    return std::move(builder).take();
}

}  // namespace sparkinfer
