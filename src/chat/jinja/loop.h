// The `loop` variable.
#pragma once

#include <functional>
#include <string_view>

#include "chat/jinja/context.h"

namespace sparkinfer::jinja {

class Loop final : public Object {
public:
    // `recurse` runs the loop over other items; it is empty unless the loop is recursive.
    Loop(Value items, size_t depth, std::function<Value(const Value&)> recurse)
        : items_(std::move(items)), depth_(depth), recurse_(std::move(recurse)) {}

    void move_to(size_t index) { index_ = index; }

    [[nodiscard]] std::string_view type_name() const override { return "LoopContext"; }
    Value attribute(std::string_view name, Context& context) override;
    Value call(Call& call) override;

private:
    static Value cycle(const Value& subject, Call& call);
    static Value changed(const Value& subject, Call& call);

    Value items_;
    size_t depth_;
    std::function<Value(const Value&)> recurse_;
    size_t index_ = 0;
    Value last_seen_;
};

}  // namespace sparkinfer::jinja
