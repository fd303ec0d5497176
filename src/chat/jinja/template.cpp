// Runs statements.
#include "chat/jinja/template.h"

#include <algorithm>

#include "chat/jinja/access.h"
#include "chat/jinja/display.h"
#include "chat/jinja/evaluator.h"
#include "chat/jinja/loop.h"
#include "chat/jinja/parser.h"
#include "platform/deep_stack.h"
#include "text/utf8.h"

namespace sparkinfer::jinja {
namespace {

using ScopePointer = std::shared_ptr<Scope>;

enum class Flow : uint8_t { kNext, kBreak, kContinue };

ScopePointer inside(const ScopePointer& parent) {
    return std::make_shared<Scope>(Scope{parent});
}

class Renderer {
public:
    explicit Renderer(uint64_t budget) : context_(budget), evaluator_(context_) {}

    [[nodiscard]] size_t line() const { return evaluator_.line(); }

    Text capture(const Body& body, const ScopePointer& scope) {
        Text out;
        run(body, scope, out);
        return out;
    }

    Value call_macro(const Statement& macro, const ScopePointer& closure, const Call& call) {
        const ScopePointer scope = inside(closure);
        bind_parameters(macro, call, *scope);
        return capture(macro.bodies[0], scope);
    }

private:
    Value evaluate(const Expression& node, const ScopePointer& scope) {
        return evaluator_.evaluate(node, *scope);
    }

    void write(const Value& value, Text& out) {
        const size_t before = out.memory();
        if (value.is_string()) {
            out.append(value.as_text());
        } else {
            out.append(to_text(value));
        }
        context_.spend(out.memory() - before);
    }

    Flow run(const Body& body, const ScopePointer& scope, Text& out) {
        for (const Statement& statement : body) {
            const Flow flow = run(statement, scope, out);
            if (flow != Flow::kNext) return flow;
        }
        return Flow::kNext;
    }

    Flow run(const Statement& statement, const ScopePointer& scope, Text& out) {
        const Nesting nesting = evaluator_.enter(statement.line);
        const auto& expressions = statement.expressions;
        switch (statement.action) {
            case Action::kIf: return run_if(statement, scope, out);
            case Action::kFor:
                return run_loop(statement, evaluate(expressions[1], scope), 0, scope, out);
            case Action::kWith: return run_with(statement, scope, out);
            case Action::kBreak: return Flow::kBreak;
            case Action::kContinue: return Flow::kContinue;
            case Action::kOutput:
            case Action::kFilter: write(value_of(statement, scope), out); break;
            case Action::kSet:
                evaluator_.assign(expressions[0], value_of(statement, scope), *scope);
                break;
            case Action::kMacro:
                scope->variables[statement.name] = make_macro(statement, scope);
                break;
            case Action::kCall:
                write(evaluator_.call(expressions[0], *scope, make_macro(statement, scope)), out);
        }
        return Flow::kNext;
    }

    // The last expression, applied to the output of the body if there is one.
    Value value_of(const Statement& statement, const ScopePointer& scope) {
        if (statement.bodies.empty()) return evaluate(statement.expressions.back(), scope);
        const ScopePointer block = inside(scope);
        block->variables[kCapturedName] = capture(statement.bodies[0], block);
        return evaluate(statement.expressions.back(), block);
    }

    Flow run_if(const Statement& statement, const ScopePointer& scope, Text& out) {
        for (size_t i = 0; i < statement.bodies.size(); ++i) {
            if (i == statement.expressions.size() ||
                evaluate(statement.expressions[i], scope).is_true()) {
                return run(statement.bodies[i], scope, out);
            }
        }
        return Flow::kNext;
    }

    Flow run_with(const Statement& statement, const ScopePointer& scope, Text& out) {
        const ScopePointer block = inside(scope);
        for (size_t i = 0; i < statement.expressions.size(); i += 2) {
            evaluator_.assign(statement.expressions[i],
                              evaluate(statement.expressions[i + 1], scope), *block);
        }
        return run(statement.bodies[0], block, out);
    }

    Value loop_items(const Statement& statement, const Value& source, const ScopePointer& scope) {
        Value all = iterate(source, context_);
        if (statement.expressions.size() < 3) return all;
        const ScopePointer block = inside(scope);
        List kept;
        for (const Value& item : all.as_list()) {
            evaluator_.assign(statement.expressions[0], item, *block);
            if (evaluate(statement.expressions[2], block).is_true()) kept.push_back(item);
        }
        return kept;
    }

    Flow run_loop(const Statement& statement, const Value& source, size_t depth,
                  const ScopePointer& scope, Text& out) {
        const Value items = loop_items(statement, source, scope);
        std::function<Value(const Value&)> recurse;
        if (statement.recursive) {
            recurse = [this, &statement, depth, scope](const Value& children) -> Value {
                Text nested;
                run_loop(statement, children, depth + 1, scope, nested);
                return nested;
            };
        }
        Loop& loop = context_.make<Loop>(items, depth, std::move(recurse));
        // Jinja runs `else` unless some pass reached the end of the body.
        bool completed_one = false;
        for (size_t index = 0; index < items.as_list().size(); ++index) {
            loop.move_to(index);
            const ScopePointer block = inside(scope);
            block->variables["loop"] = Value(loop);
            evaluator_.assign(statement.expressions[0], items.as_list()[index], *block);
            const Flow flow = run(statement.bodies[0], block, out);
            if (flow == Flow::kBreak) break;
            completed_one = completed_one || flow == Flow::kNext;
        }
        if (completed_one || statement.bodies.size() < 2) return Flow::kNext;
        return run(statement.bodies[1], inside(scope), out);
    }

    Value make_macro(const Statement& statement, const ScopePointer& scope);

    void bind_parameters(const Statement& macro, const Call& call, Scope& scope) {
        const auto parameters =
            std::span(macro.expressions).subspan(macro.action == Action::kCall ? 1 : 0);
        context_.spend(parameters.size() * kStepCost);
        Dict extra_named;
        for (const auto& [key, value] : call.named.entries()) {
            const auto parameter = std::ranges::find(parameters, key.as_view(), &Expression::name);
            if (parameter != parameters.end() &&
                parameter - parameters.begin() >= std::ssize(call.positional)) {
                scope.variables[parameter->name] = value;
            } else if (key.as_view() == "caller") {
                scope.variables["caller"] = value;
            } else if (macro.uses_kwargs) {
                extra_named.set(key, value);
            } else {
                raise("macro '", macro.name, "' takes no keyword argument '", key.as_view(), "'");
            }
        }
        List extra;
        for (size_t i = 0; i < call.positional.size(); ++i) {
            if (i < parameters.size()) {
                scope.variables[parameters[i].name] = call.positional[i];
            } else if (macro.uses_varargs) {
                extra.push_back(call.positional[i]);
            } else {
                raise("macro '", macro.name, "' takes at most ", parameters.size(), " arguments");
            }
        }
        if (macro.uses_varargs) scope.variables["varargs"] = Value(std::move(extra), Kind::kTuple);
        if (macro.uses_kwargs) scope.variables["kwargs"] = std::move(extra_named);
        bind_defaults(parameters, scope);
    }

    void bind_defaults(std::span<const Expression> parameters, Scope& scope) {
        for (const Expression& parameter : parameters) {
            if (scope.variables.contains(parameter.name)) continue;
            scope.variables[parameter.name] =
                parameter.form == Form::kKeyword
                    ? evaluator_.evaluate(parameter, scope)
                    : Value::undefined(
                          concat("the parameter '", parameter.name, "' was not given"));
        }
    }

    Context context_;
    Evaluator evaluator_;
};

class Macro final : public Object {
public:
    Macro(Renderer& renderer, const Statement& definition, ScopePointer closure)
        : renderer_(renderer), definition_(definition), closure_(std::move(closure)) {}
    [[nodiscard]] std::string_view type_name() const override { return "Macro"; }
    Value call(Call& call) override { return renderer_.call_macro(definition_, closure_, call); }

private:
    Renderer& renderer_;
    const Statement& definition_;
    ScopePointer closure_;
};

Value Renderer::make_macro(const Statement& statement, const ScopePointer& scope) {
    return Value(context_.make<Macro>(*this, statement, scope));
}

bool has_name(const Expression& expression, std::string_view name) {
    const auto has_it = [&](const Expression& operand) { return has_name(operand, name); };
    return (expression.form == Form::kName && expression.name == name) ||
           std::ranges::any_of(expression.operands, has_it);
}

bool has_name(const Body& body, std::string_view name) {
    const auto has_it = [&](const auto& part) { return has_name(part, name); };
    return std::ranges::any_of(body, [&](const Statement& statement) {
        return std::ranges::any_of(statement.expressions, has_it) ||
               std::ranges::any_of(statement.bodies, has_it);
    });
}

}  // namespace

Template::Template(std::string_view source) {
    if (source.size() > kMaxSourceBytes) {
        raise("the chat template has ", source.size(), " bytes; the limit is ", kMaxSourceBytes);
    }
    require_utf8(source, "the chat template", SI_TEMPLATE);
    with_deep_stack([&] { body_ = std::make_shared<const Body>(parse(without_bom(source))); });
}

Text Template::render(const Dict& variables) const {
    const ScopePointer scope = inside(nullptr);
    uint64_t budget = kBaseBudget;
    for (const auto& [name, value] : variables.entries()) {
        scope->variables[name.as_view()] = value;
        budget += kBudgetPerInputByte * value.weight();
    }
    Text text;
    with_deep_stack([&] {
        Renderer renderer(budget);
        try {
            text = renderer.capture(*body_, scope);
        } catch (const Error& error) {
            raise_at(renderer.line(), error.what());
        }
    });
    return text;
}

bool Template::mentions(std::string_view name) const {
    bool is_found = false;
    with_deep_stack([&] { is_found = has_name(*body_, name); });
    return is_found;
}

}  // namespace sparkinfer::jinja
