#include "chat/jinja/value.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>

#include "chat/jinja/bounds.h"
#include "chat/jinja/context.h"

namespace sparkinfer::jinja {

Value::Value(Text text)
    : kind_(Kind::kString),
      weight_(static_cast<uint32_t>(text.memory())),
      data_(std::make_shared<const Text>(std::move(text))) {}

Value::Value(List items, Kind kind) : kind_(kind) {
    require_item_count(items.size());
    for (const Value& item : items) account_for(item);
    data_ = std::make_shared<const List>(std::move(items));
}

Value::Value(Dict entries) : kind_(Kind::kDict) {
    for (const auto& [key, value] : entries.entries()) {
        account_for(key);
        account_for(value);
    }
    data_ = std::make_shared<const Dict>(std::move(entries));
}

// Bounding depth and weight here bounds every later walk over a value, and its destruction.
void Value::account_for(const Value& child) {
    const size_t weight = size_t{weight_} + child.weight_ + kItemCost;
    require_value_bytes(weight);
    weight_ = static_cast<uint32_t>(weight);
    depth_ = std::max(depth_, static_cast<uint16_t>(child.depth_ + 1));
    if (depth_ > kMaxValueDepth) raise("a value is nested more than ", kMaxValueDepth, " deep");
}

Value Value::undefined(std::string_view reason) {
    return {Kind::kUndefined, std::make_shared<const Text>(reason)};
}

Value Value::none() {
    return {Kind::kNone, int64_t{0}};
}

Value Value::boolean(bool value) {
    return {Kind::kBool, int64_t{value ? 1 : 0}};
}

Value Value::integer(int64_t value) {
    return {Kind::kInteger, value};
}

Value Value::long_integer(std::string_view digits) {
    Value value = Text(digits);
    value.kind_ = Kind::kLongInteger;
    return value;
}

Value Value::real(double value) {
    return {Kind::kFloat, value};
}

Value Value::markup(Text text) {
    Value value = std::move(text);
    value.markup_ = true;
    return value;
}

bool Value::is_true() const {
    if (is_absent()) return false;
    if (is_number()) return as_real() != 0;
    if (is(Kind::kIterator) || is(Kind::kObject)) return true;
    return weight_ != 0;
}

bool Value::is_same(const Value& other) const {
    return kind_ == other.kind_ && data_ == other.data_;
}

std::string_view Value::type_name() const {
    constexpr std::array kNames = {"Undefined", "NoneType", "bool",  "int",       "int", "float",
                                   "str",       "list",     "tuple", "generator", "dict"};
    return is(Kind::kObject) ? std::get<Object*>(data_)->type_name()
                             : kNames[static_cast<size_t>(kind_)];
}

const Text& Value::stored_text() const {
    return *std::get<std::shared_ptr<const Text>>(data_);
}

void Value::require_defined() const {
    if (is_defined()) return;
    raise(std::holds_alternative<int64_t>(data_) ? "a value is undefined" : stored_text().view());
}

void Value::require(bool holds, std::string_view expected) const {
    if (holds) return;
    require_defined();
    raise("expected ", expected, ", got '", type_name(), "'");
}

int64_t Value::as_integer() const {
    if (is(Kind::kLongInteger)) raise("arithmetic on integers beyond 64 bits is not supported");
    require(is_integral(), "an integer");
    return std::get<int64_t>(data_);
}

double Value::as_real() const {
    require(is_number(), "a number");
    if (is(Kind::kFloat)) return std::get<double>(data_);
    if (is_integral()) return static_cast<double>(std::get<int64_t>(data_));
    double value = 0;
    std::from_chars(long_digits().data(), long_digits().data() + long_digits().size(), value);
    return value;
}

const Text& Value::as_text() const {
    require(is_string(), "a string");
    return stored_text();
}

const List& Value::as_list() const {
    require(has_items(), "a list");
    return *std::get<std::shared_ptr<const List>>(data_);
}

const Dict& Value::as_dict() const {
    require(is(Kind::kDict), "a mapping");
    return *std::get<std::shared_ptr<const Dict>>(data_);
}

Object& Value::as_object() const {
    require(is(Kind::kObject), "a macro, function or namespace");
    return *std::get<Object*>(data_);
}

int64_t Value::integer_or(int64_t fallback) const {
    return is_absent() ? fallback : as_integer();
}

Text Value::text_or(std::string_view fallback) const {
    return is_absent() ? Text(fallback) : as_text();
}

size_t Value::own_weight() const {
    if (has_items()) return as_list().size() * kItemCost;
    return is(Kind::kDict) ? 2 * as_dict().size() * kItemCost : weight_;
}

// Strings are their own keys. The others start with a byte that UTF-8 never has.
std::string hash_key(const Value& value) {
    if (value.is_string()) return std::string(value.as_view());
    if (value.is_integral()) return concat("\xFF", value.as_integer());
    if (value.is(Kind::kLongInteger)) return concat("\xFF", value.long_digits());
    if (value.is(Kind::kFloat)) {
        const double real = value.as_real();
        const bool whole = std::abs(real) < 0x1p63 && real == std::trunc(real);
        return whole ? concat("\xFF", static_cast<int64_t>(real))
                     : concat("\xFF.", std::bit_cast<uint64_t>(real));
    }
    if (value.is_absent()) return concat("\xFF", value.type_name());
    if (!value.is(Kind::kTuple)) raise("unhashable type: '", value.type_name(), "'");
    std::string key = "\xFF(";
    for (const Value& item : value.as_list()) key += hash_key(item) + "\xFF,";
    return key + ")";
}

void Dict::set(Value key, Value value) {
    const auto [slot, inserted] = index_.emplace(hash_key(key), entries_.size());
    if (inserted) {
        entries_.emplace_back(std::move(key), std::move(value));
    } else {
        entries_[slot->second].second = std::move(value);
    }
}

const Value* Dict::find(std::string_view key) const {
    const auto slot = index_.find(key);
    return slot == index_.end() ? nullptr : &entries_[slot->second].second;
}

const Value* Dict::find(const Value& key) const {
    return key.is_string() ? find(key.as_view()) : find(hash_key(key));
}

}  // namespace sparkinfer::jinja
