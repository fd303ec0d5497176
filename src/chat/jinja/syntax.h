// A parsed template.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "chat/jinja/operators.h"
#include "chat/jinja/value.h"

namespace sparkinfer::jinja {

// Each comment lists the operands.
enum class Form : uint8_t {
    kConstant,
    kName,
    kList,         // items
    kTuple,        // items
    kDict,         // key, value, key, value...
    kAttribute,    // subject
    kItem,         // subject, key
    kSlice,        // subject, start, stop, step
    kCall,         // function, arguments
    kFilter,       // subject, arguments
    kTest,         // subject, arguments
    kKeyword,      // value; an argument with a name
    kSpread,       // value; a *argument
    kSpreadNamed,  // value; a **argument
    kNot,          // value
    kNegate,       // value
    kArithmetic,   // values, with `operators` between them, applied from the left
    kComparison,   // values, with `operators` between them, all of which must hold
    kAnd,          // values
    kOr,           // values
    kConditional,  // condition, value, and perhaps another
    kCaptured      // the output of the block that a filter applies to
};

struct Expression {
    Form form = Form::kConstant;
    size_t line = 0;
    size_t height = 1;
    std::string name = {};
    Value constant = {};
    std::vector<Expression> operands = {};
    std::vector<Operator> operators = {};
};

struct Statement;
using Body = std::vector<Statement>;

// Each comment lists the expressions, then the bodies.
enum class Action : uint8_t {
    kOutput,  // value
    kIf,      // conditions; one for each, and perhaps one for `else`
    kFor,     // target, items, and perhaps a condition; the loop's, and one for `else`
    kSet,     // target, value; and a body if the value has kCaptured in it
    kFilter,  // value, with kCaptured in it; one
    kWith,    // target, value, target, value...; one
    kMacro,   // parameters, as names or keywords; one
    kCall,    // the call, then the parameters of `caller`; one
    kBreak,
    kContinue
};

struct Statement {
    Action action = Action::kOutput;
    size_t line = 0;
    std::vector<Expression> expressions = {};
    std::vector<Body> bodies = {};
    std::string name = {};      // of a macro
    bool recursive = false;     // a loop
    bool uses_varargs = false;  // a macro takes extra arguments only if it mentions them
    bool uses_kwargs = false;
};

}  // namespace sparkinfer::jinja
