#include "text/bpe_tables.h"

#include <nlohmann/json.hpp>

#include "formats/json_file.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

using nlohmann::json;

constexpr size_t kMaxDepth = 64;

// Receives the parser's events.
class TreeBuilder {
public:
    TreeBuilder(const std::string& path, std::string_view text, BpeTables& tables)
        : path_(path), text_(text), tables_(tables) {}

    json take() { return std::move(root_); }

    bool null() { return add(nullptr); }
    bool boolean(bool value) { return add(value); }
    bool number_integer(int64_t value) { return add(value); }
    bool number_float(double value, const std::string& /*spelling*/) { return add(value); }
    static bool binary(json::binary_t& /*bytes*/) { return false; }
    bool start_object(size_t /*count*/) { return open(json::object()); }
    bool end_object() { return close(); }

    bool key(std::string& name) {
        key_ = name;
        return true;
    }

    bool number_unsigned(uint64_t value) {
        if (open_.empty() || open_.back() != vocabulary_) return add(value);
        tables_.vocabulary.emplace_back(key_, value);
        return true;
    }

    // A merge is "left right" or ["left", "right"].
    bool string(std::string& value) {
        if (in_pair_) {
            pair_.push_back(value);
        } else if (in_merges()) {
            const size_t space = value.find(' ');
            if (space == std::string::npos) bad_merge();
            tables_.merges.emplace_back(value.substr(0, space), value.substr(space + 1));
        } else {
            add(value);
        }
        return true;
    }

    bool start_array(size_t /*count*/) {
        if (!in_merges() || in_pair_) return open(json::array());
        in_pair_ = true;
        pair_.clear();
        return true;
    }

    bool end_array() {
        if (!std::exchange(in_pair_, false)) return close();
        if (pair_.size() != 2) bad_merge();
        tables_.merges.emplace_back(std::move(pair_[0]), std::move(pair_[1]));
        return true;
    }

    bool parse_error(size_t position, const std::string& /*token*/, const json::exception& error) {
        reject_json(path_, text_, position, error.what());
    }

private:
    [[nodiscard]] bool in_merges() const { return !open_.empty() && open_.back() == merges_; }

    [[noreturn]] void bad_merge() const {
        fail(SI_BAD_MODEL, path_, ": model.merges[", tables_.merges.size(), "] is not a pair");
    }

    json& place(json value) {
        if (open_.empty()) return root_ = std::move(value);
        if (in_merges()) bad_merge();
        if (open_.back() == vocabulary_) {
            fail(SI_BAD_MODEL, path_, ": model.vocab gives \"", key_, "\" no token id");
        }
        json& parent = *open_.back();
        if (parent.is_array()) return parent.emplace_back(std::move(value));
        return parent[key_] = std::move(value);
    }

    bool add(json value) {
        place(std::move(value));
        return true;
    }

    bool open(json container) {
        if (open_.size() == kMaxDepth) {
            fail(SI_BAD_MODEL, path_, " is nested more than ", kMaxDepth, " levels deep");
        }
        json& placed = place(std::move(container));
        if (open_.size() == 1) in_model_ = key_ == "model";
        if (open_.size() == 2 && in_model_) {
            if (key_ == "vocab" && placed.is_object()) vocabulary_ = &placed;
            if (key_ == "merges" && placed.is_array()) merges_ = &placed;
        }
        open_.push_back(&placed);
        return true;
    }

    bool close() {
        open_.pop_back();
        vocabulary_ = merges_ = nullptr;
        return true;
    }

    const std::string& path_;
    std::string_view text_;
    BpeTables& tables_;
    json root_;
    std::vector<json*> open_;
    std::string key_;
    bool in_model_ = false;
    const json* vocabulary_ = nullptr;
    const json* merges_ = nullptr;
    bool in_pair_ = false;
    std::vector<std::string> pair_;
};

}  // namespace

json parse_tokenizer_file(std::span<const uint8_t> bytes, const std::string& path,
                          BpeTables& tables) {
    const std::string_view text = checked_json_text(bytes, path);
    TreeBuilder builder(path, text, tables);
    json::sax_parse(text.begin(), text.end(), &builder);
    json root = builder.take();
    if (!root.is_object()) fail(SI_BAD_MODEL, path, " does not hold a JSON object");
    return root;
}

}  // namespace sparkinfer
