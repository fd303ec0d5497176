// The values of a template, which behave as Python's do. All but objects are immutable.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "chat/jinja/text.h"

namespace sparkinfer::jinja {

class Dict;
class Object;
class Value;
using List = std::vector<Value>;

enum class Kind : uint8_t {
    kUndefined,
    kNone,
    kBool,
    kInteger,
    kLongInteger,  // beyond 64 bits: kept as digits, so that JSON passes through unchanged
    kFloat,
    kString,
    kList,
    kTuple,
    kIterator,  // a list that is true even when empty, as Python's generators are
    kDict,
    kObject
};

class Value {
public:
    Value() = default;
    Value(Text text);
    Value(List items, Kind kind = Kind::kList);
    Value(Dict entries);
    explicit Value(Object& object) : kind_(Kind::kObject), data_(&object) {}

    // `reason` is the error that using the value gives.
    static Value undefined(std::string_view reason);
    static Value none();
    static Value boolean(bool value);
    static Value integer(int64_t value);
    static Value count(size_t value) { return integer(static_cast<int64_t>(value)); }
    static Value long_integer(std::string_view digits);
    static Value real(double value);
    // A string that the `safe` filter has marked: adding another string to it escapes that one.
    static Value markup(Text text);

    [[nodiscard]] Kind kind() const { return kind_; }
    [[nodiscard]] bool is(Kind kind) const { return kind_ == kind; }
    [[nodiscard]] bool is_defined() const { return kind_ != Kind::kUndefined; }
    [[nodiscard]] bool is_absent() const { return kind_ <= Kind::kNone; }
    [[nodiscard]] bool is_integral() const { return is(Kind::kBool) || is(Kind::kInteger); }
    [[nodiscard]] bool is_number() const { return kind_ >= Kind::kBool && kind_ <= Kind::kFloat; }
    [[nodiscard]] bool is_string() const { return is(Kind::kString); }
    [[nodiscard]] bool is_markup() const { return markup_; }
    [[nodiscard]] bool has_items() const { return kind_ >= Kind::kList && kind_ < Kind::kDict; }
    [[nodiscard]] bool is_true() const;
    [[nodiscard]] bool is_same(const Value& other) const;
    [[nodiscard]] std::string_view type_name() const;

    // Each raises for a value of another kind.
    [[nodiscard]] int64_t as_integer() const;
    [[nodiscard]] double as_real() const;
    [[nodiscard]] const Text& as_text() const;
    [[nodiscard]] std::string_view as_view() const { return as_text().view(); }
    [[nodiscard]] const List& as_list() const;
    [[nodiscard]] const Dict& as_dict() const;
    [[nodiscard]] Object& as_object() const;
    [[nodiscard]] std::string_view long_digits() const { return stored_text().view(); }
    void require_defined() const;

    // For optional arguments.
    [[nodiscard]] int64_t integer_or(int64_t fallback) const;
    [[nodiscard]] Text text_or(std::string_view fallback) const;

    // Estimates in bytes: of the value alone, and with all that it holds.
    [[nodiscard]] size_t own_weight() const;
    [[nodiscard]] size_t weight() const { return weight_; }

private:
    using Data = std::variant<int64_t, double, Object*, std::shared_ptr<const Text>,
                              std::shared_ptr<const List>, std::shared_ptr<const Dict>>;

    Value(Kind kind, Data data) : kind_(kind), data_(std::move(data)) {}
    [[nodiscard]] const Text& stored_text() const;
    void require(bool holds, std::string_view expected) const;
    void account_for(const Value& child);

    Kind kind_ = Kind::kUndefined;
    bool markup_ = false;
    uint16_t depth_ = 0;
    uint32_t weight_ = 0;
    Data data_;
};

// Equal values have equal keys. Raises for a value that cannot be a dictionary's key.
std::string hash_key(const Value& value);

// Keeps its entries in the order of their first insertion.
class Dict {
public:
    using Entry = std::pair<Value, Value>;

    void set(Value key, Value value);
    void set(std::string_view key, Value value) { set(Text(key), std::move(value)); }
    // Null if there is none.
    [[nodiscard]] const Value* find(std::string_view key) const;
    [[nodiscard]] const Value* find(const Value& key) const;
    [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
    [[nodiscard]] size_t size() const { return entries_.size(); }

private:
    std::vector<Entry> entries_;
    std::map<std::string, size_t, std::less<>> index_;
};

}  // namespace sparkinfer::jinja
