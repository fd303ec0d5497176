#include "chat/jinja/evaluator.h"

#include "chat/jinja/access.h"
#include "chat/jinja/builtins.h"

namespace sparkinfer::jinja {

Nesting Evaluator::enter(size_t line) {
    line_ = line;
    context_.spend(kStepCost);
    if (depth_ == kMaxEvaluationDepth) raise("the template recurses too deeply");
    return Nesting(depth_);
}

Value Evaluator::evaluate(const Expression& node, const Scope& scope) {
    const Nesting nesting = enter(node.line);
    switch (node.form) {
        case Form::kConstant: return node.constant;
        case Form::kName: return look_up(node.name, scope);
        case Form::kCaptured: return look_up(kCapturedName, scope);
        case Form::kList:
        case Form::kTuple:
        case Form::kDict: return collection(node, scope);
        case Form::kAttribute:
        case Form::kItem:
        case Form::kSlice: return part(node, scope);
        case Form::kCall: return call(node, scope, {});
        case Form::kFilter:
        case Form::kTest: return filter_or_test(node, scope);
        case Form::kKeyword:
        case Form::kSpread:
        case Form::kSpreadNamed: return evaluate(node.operands[0], scope);
        case Form::kNot: return Value::boolean(!evaluate(node.operands[0], scope).is_true());
        case Form::kNegate: return negate(evaluate(node.operands[0], scope));
        case Form::kArithmetic:
        case Form::kComparison: return chain(node, scope);
        default: return choice(node, scope);
    }
}

Value Evaluator::look_up(std::string_view name, const Scope& scope) {
    for (const Scope* block = &scope; block != nullptr; block = block->parent.get()) {
        const auto found = block->variables.find(name);
        if (found != block->variables.end()) return found->second;
    }
    if (const Builtin* function = find_builtin(globals(), name)) {
        return bind_builtin(*function, {}, context_);
    }
    context_.spend(name.size());
    return Value::undefined(concat("'", name, "' is undefined"));
}

Value Evaluator::collection(const Expression& node, const Scope& scope) {
    List items;
    for (const Expression& operand : node.operands) items.push_back(evaluate(operand, scope));
    if (node.form != Form::kDict) {
        return {std::move(items), node.form == Form::kList ? Kind::kList : Kind::kTuple};
    }
    Dict dict;
    for (size_t i = 0; i < items.size(); i += 2) {
        context_.spend(kStepCost + items[i].weight());
        dict.set(items[i], items[i + 1]);
    }
    return dict;
}

Value Evaluator::part(const Expression& node, const Scope& scope) {
    List values;
    for (const Expression& operand : node.operands) values.push_back(evaluate(operand, scope));
    line_ = node.line;
    if (node.form == Form::kAttribute) return get_attribute(values[0], node.name, context_);
    if (node.form == Form::kItem) return get_item(values[0], values[1], context_);
    return get_slice(values[0], values[1], values[2], values[3], context_);
}

void Evaluator::add_arguments(const Expression& node, const Scope& scope, Call& call) {
    for (const Expression& argument : std::span(node.operands).subspan(1)) {
        Value value = evaluate(argument, scope);
        if (argument.form == Form::kKeyword) {
            call.named.set(argument.name, std::move(value));
        } else if (argument.form == Form::kSpread) {
            const Value items = iterate(value, context_);
            context_.spend(items.own_weight());
            for (const Value& item : items.as_list()) call.positional.push_back(item);
        } else if (argument.form == Form::kSpreadNamed) {
            for (const auto& [key, item] : value.as_dict().entries()) {
                context_.spend(kObjectCost + key.as_text().size());
                call.named.set(key, item);
            }
        } else {
            call.positional.push_back(std::move(value));
        }
    }
    line_ = node.line;
}

Value Evaluator::call(const Expression& node, const Scope& scope, const Value& caller) {
    const Value function = evaluate(node.operands[0], scope);
    Call arguments{context_, node.operands[0].name};
    add_arguments(node, scope, arguments);
    if (caller.is_defined()) arguments.named.set("caller", caller);
    Value result = function.as_object().call(arguments);
    line_ = node.line;
    return result;
}

Value Evaluator::filter_or_test(const Expression& node, const Scope& scope) {
    const Value subject = evaluate(node.operands[0], scope);
    Call arguments{context_, node.name};
    add_arguments(node, scope, arguments);
    return node.form == Form::kFilter ? apply_filter(subject, arguments)
                                      : Value::boolean(apply_test(subject, arguments));
}

Value Evaluator::chain(const Expression& node, const Scope& scope) {
    Value left = evaluate(node.operands[0], scope);
    for (size_t i = 0; i < node.operators.size(); ++i) {
        Value right = evaluate(node.operands[i + 1], scope);
        Value result = apply(node.operators[i], left, right, context_);
        if (node.form == Form::kComparison && !result.is_true()) return result;
        left = std::move(node.form == Form::kComparison ? right : result);
    }
    return node.form == Form::kComparison ? Value::boolean(true) : left;
}

Value Evaluator::choice(const Expression& node, const Scope& scope) {
    if (node.form == Form::kConditional) {
        const size_t chosen = evaluate(node.operands[0], scope).is_true() ? 1 : 2;
        if (chosen < node.operands.size()) return evaluate(node.operands[chosen], scope);
        return Value::undefined("the inline if is false and has no else");
    }
    Value value;
    for (const Expression& operand : node.operands) {
        value = evaluate(operand, scope);
        if (value.is_true() == (node.form == Form::kOr)) break;
    }
    return value;
}

void Evaluator::assign(const Expression& target, const Value& value, Scope& scope) {
    context_.spend(kStepCost);
    if (target.form == Form::kName) {
        scope.variables[target.name] = value;
    } else if (target.form == Form::kAttribute) {
        evaluate(target.operands[0], scope).as_object().set_attribute(target.name, value);
    } else {
        const Value items = iterate(value, context_);
        if (items.as_list().size() != target.operands.size()) {
            raise("cannot unpack ", items.as_list().size(), " values into ", target.operands.size(),
                  " names");
        }
        for (size_t i = 0; i < target.operands.size(); ++i) {
            assign(target.operands[i], items.as_list()[i], scope);
        }
    }
}

}  // namespace sparkinfer::jinja
