// The methods of Python's list and dict that change nothing. Transformers forbids the others too.
#include <algorithm>

#include "chat/jinja/access.h"
#include "chat/jinja/builtins.h"
#include "chat/jinja/operators.h"

namespace sparkinfer::jinja {
namespace {

Value copy(const Value& subject, Call& call) {
    call.take_no_arguments();
    return subject;
}

Value count(const Value& subject, Call& call) {
    const Value wanted = call.bind("value")[0];
    return Value::integer(std::ranges::count_if(
        subject.as_list(), [&](const Value& item) { return equal(item, wanted, call.context); }));
}

Value index(const Value& subject, Call& call) {
    const Value wanted = call.bind("value")[0];
    const List& items = subject.as_list();
    const auto found = std::ranges::find_if(
        items, [&](const Value& item) { return equal(item, wanted, call.context); });
    if (found == items.end()) raise("the value is not in the list");
    return Value::integer(found - items.begin());
}

Value get(const Value& subject, Call& call) {
    const auto [key, fallback] = call.bind("key", "default");
    call.context.spend(key.weight());
    if (const Value* item = subject.as_dict().find(key)) return *item;
    return call.positional.size() + call.named.size() == 2 ? fallback : Value::none();
}

Value items(const Value& subject, Call& call) {
    call.take_no_arguments();
    return item_pairs(subject.as_dict(), call.context);
}

Value keys(const Value& subject, Call& call) {
    call.take_no_arguments();
    return iterate(subject, call.context);
}

Value values(const Value& subject, Call& call) {
    call.take_no_arguments();
    List result;
    for (const auto& entry : subject.as_dict().entries()) result.push_back(entry.second);
    return result;
}

constexpr Builtin kListMethods[] = {{"copy", copy, false}, {"count", count}, {"index", index}};

constexpr Builtin kDictMethods[] = {{"copy", copy, false},
                                    {"get", get, false},
                                    {"items", items},
                                    {"keys", keys},
                                    {"values", values}};

}  // namespace

std::span<const Builtin> list_methods() {
    return kListMethods;
}

std::span<const Builtin> dict_methods() {
    return kDictMethods;
}

}  // namespace sparkinfer::jinja
