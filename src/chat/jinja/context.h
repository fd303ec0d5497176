// What one rendering owns, and how its functions are called.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "chat/jinja/bounds.h"
#include "chat/jinja/value.h"

namespace sparkinfer::jinja {

class Context;

struct Call {
    Context& context;
    std::string_view name;
    List positional = {};
    Dict named = {};

    // The arguments for these parameters, by position or name. One that is left out is undefined.
    template <class... Names>
    [[nodiscard]] std::array<Value, sizeof...(Names)> bind(const Names&... names) const {
        std::array<Value, sizeof...(Names)> values;
        bind_into(std::array<std::string_view, sizeof...(Names)>{names...}, values);
        return values;
    }
    void take_no_arguments() const { bind_into({}, {}); }

private:
    void bind_into(std::span<const std::string_view> names, std::span<Value> values) const;
};

// A namespace, loop, macro or function.
class Object {
public:
    Object() = default;
    Object(const Object&) = delete;
    Object& operator=(const Object&) = delete;
    virtual ~Object() = default;

    [[nodiscard]] virtual std::string_view type_name() const = 0;
    [[nodiscard]] virtual bool is_callable() const { return true; }
    // Undefined if there is none.
    virtual Value attribute(std::string_view name, Context& context);
    virtual void set_attribute(std::string_view name, const Value& value);
    virtual Value call(Call& call);
};

class Context {
public:
    explicit Context(uint64_t budget) : budget_(budget) {}

    void spend(uint64_t work) {
        if (work > budget_) raise("the template takes too many steps");
        budget_ -= work;
    }

    // Objects can refer to each other in cycles, so they all live until the rendering ends.
    template <class Type, class... Arguments>
    Type& make(Arguments&&... arguments) {
        spend(kObjectCost);
        auto object = std::make_unique<Type>(std::forward<Arguments>(arguments)...);
        Type& made = *object;
        objects_.push_back(std::move(object));
        return made;
    }

private:
    uint64_t budget_;
    std::vector<std::unique_ptr<Object>> objects_;
};

// A filter, test, method or global function. A function's `subject` is undefined.
struct Builtin {
    std::string_view name;
    Value (*run)(const Value& subject, Call& call);
    bool scans = true;  // false if the size of its inputs and result does not matter
};

// Null if there is none.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);

// Runs it, and charges for what it reads and makes.
Value run_builtin(const Builtin& builtin, const Value& subject, Call& call);

// A value that runs it on `subject` when called.
Value bind_builtin(const Builtin& builtin, const Value& subject, Context& context);

}  // namespace sparkinfer::jinja
