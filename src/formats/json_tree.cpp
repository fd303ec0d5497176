#include "formats/json_tree.h"

#include "formats/json_file.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

using nlohmann::json;

constexpr size_t kMostDepth = 64;
constexpr size_t kMostValues = size_t{1} << 22;

void dismantle(json& value) noexcept {
    if (auto* members = value.get_ptr<json::object_t*>()) {
        for (auto& member : *members) dismantle(member.second);
        members->clear();
    } else if (auto* items = value.get_ptr<json::array_t*>()) {
        for (json& item : *items) dismantle(item);
        items->clear();
    }
}

}  // namespace

JsonTree::~JsonTree() {
    dismantle(root_);
}

JsonTree JsonBuilder::take() && {
    if (!tree_->is_object()) reject_json(path_, "the JSON is not an object");
    return std::move(tree_);
}

bool JsonBuilder::key(std::string& name) {
    key_ = name;
    return true;
}

bool JsonBuilder::parse_error(size_t position, const std::string& /*token*/,
                              const json::exception& error) {
    constexpr int kOverflow = 406;
    if (error.id == kOverflow) reject_json(path_, "the JSON holds a number that is too large");
    reject_json(path_,
                concat(position > text_.size() ? "the JSON is cut off at " : "invalid JSON at ",
                       describe_json_error(text_, position, error.what())));
}

void JsonBuilder::count() {
    if (++values_ > kMostValues) {
        reject_json(path_, concat("the JSON has more than ", kMostValues, " values"));
    }
}

json& JsonBuilder::place(json value) {
    count();
    if (open_.empty()) return tree_.root_ = std::move(value);
    json& parent = *open_.back();
    if (parent.is_array()) return parent.emplace_back(std::move(value));
    json& member = parent[key_];
    dismantle(member);  // the key may be repeated
    return member = std::move(value);
}

bool JsonBuilder::add(json value) {
    place(std::move(value));
    return true;
}

bool JsonBuilder::open(json::value_t kind) {
    if (open_.size() == kMostDepth) {
        reject_json(path_, concat("the JSON is nested more than ", kMostDepth, " levels deep"));
    }
    open_.push_back(&place(kind));
    return true;
}

bool JsonBuilder::close() {
    open_.pop_back();
    return true;
}

}  // namespace sparkinfer
