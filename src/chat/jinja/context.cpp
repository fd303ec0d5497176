#include "chat/jinja/context.h"

#include <algorithm>

namespace sparkinfer::jinja {
namespace {

class BoundBuiltin final : public Object {
public:
    BoundBuiltin(const Builtin& builtin, Value subject)
        : builtin_(builtin), subject_(std::move(subject)) {}
    [[nodiscard]] std::string_view type_name() const override { return "function"; }
    Value call(Call& call) override { return run_builtin(builtin_, subject_, call); }

private:
    const Builtin& builtin_;
    Value subject_;
};

}  // namespace

void Call::bind_into(std::span<const std::string_view> names, std::span<Value> values) const {
    if (positional.size() > names.size()) {
        raise(name, "() takes at most ", names.size(), " arguments, got ", positional.size());
    }
    for (const auto& entry : named.entries()) {
        const auto parameter = std::ranges::find(names, entry.first.as_view());
        if (parameter == names.end())
            raise(name, "() has no argument '", entry.first.as_view(), "'");
        if (parameter - names.begin() < std::ssize(positional)) {
            raise(name, "() got the argument '", *parameter, "' twice");
        }
    }
    for (size_t i = 0; i < names.size(); ++i) {
        const Value* given = i < positional.size() ? &positional[i] : named.find(names[i]);
        values[i] = given != nullptr
                        ? *given
                        : Value::undefined(concat(name, "() needs the argument '", names[i], "'"));
    }
}

Value Object::attribute(std::string_view /*name*/, Context& /*context*/) {
    return {};
}

void Object::set_attribute(std::string_view name, const Value& /*value*/) {
    raise("cannot set the attribute '", name, "' outside a namespace");
}

Value Object::call(Call& /*call*/) {
    raise("'", type_name(), "' object is not callable");
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
    const auto found = std::ranges::find(table, name, &Builtin::name);
    return found == table.end() ? nullptr : &*found;
}

Value run_builtin(const Builtin& builtin, const Value& subject, Call& call) {
    call.name = builtin.name;
    call.context.spend(kStepCost);
    if (builtin.scans) {
        call.context.spend(subject.own_weight());
        for (const Value& argument : call.positional) call.context.spend(argument.own_weight());
        for (const auto& entry : call.named.entries())
            call.context.spend(entry.second.own_weight());
    }
    Value result = builtin.run(subject, call);
    if (builtin.scans) call.context.spend(result.own_weight());
    return result;
}

Value bind_builtin(const Builtin& builtin, const Value& subject, Context& context) {
    return Value(context.make<BoundBuiltin>(builtin, subject));
}

}  // namespace sparkinfer::jinja
