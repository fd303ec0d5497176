#include "chat/jinja/loop.h"

#include "chat/jinja/operators.h"

namespace sparkinfer::jinja {

Value Loop::cycle(const Value& subject, Call& call) {
    if (call.positional.empty()) raise("cycle() needs values");
    return call.positional[static_cast<Loop&>(subject.as_object()).index_ % call.positional.size()];
}

Value Loop::changed(const Value& subject, Call& call) {
    const Value seen(call.positional);
    const Value before = std::exchange(static_cast<Loop&>(subject.as_object()).last_seen_, seen);
    return Value::boolean(!equal(before, seen, call.context));
}

Value Loop::attribute(std::string_view name, Context& context) {
    const List& items = items_.as_list();
    if (name == "index") return Value::count(index_ + 1);
    if (name == "index0") return Value::count(index_);
    if (name == "first") return Value::boolean(index_ == 0);
    if (name == "last") return Value::boolean(index_ + 1 == items.size());
    if (name == "length") return Value::count(items.size());
    if (name == "revindex") return Value::count(items.size() - index_);
    if (name == "revindex0") return Value::count(items.size() - index_ - 1);
    if (name == "depth") return Value::count(depth_ + 1);
    if (name == "depth0") return Value::count(depth_);
    if (name == "previtem" && index_ > 0) return items[index_ - 1];
    if (name == "nextitem" && index_ + 1 < items.size()) return items[index_ + 1];
    static constexpr Builtin kMethods[] = {{"cycle", cycle, false}, {"changed", changed, false}};
    const Builtin* method = find_builtin(kMethods, name);
    return method != nullptr ? bind_builtin(*method, Value(*this), context) : Value();
}

Value Loop::call(Call& call) {
    if (!recurse_) raise("the loop is not marked 'recursive'");
    return recurse_(call.bind("iterable")[0]);
}

}  // namespace sparkinfer::jinja
