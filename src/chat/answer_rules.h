// Compiles what a request demands of its answer: a schema, a regular expression, one of some texts,
// or a call of a tool.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chat/constraint/constraint.h"
#include "chat/prompt.h"

namespace sparkinfer {

struct AnswerDemands {
    // At most one of these three is given.
    std::optional<std::string> schema_json = {};
    std::optional<std::string> regex = {};
    std::vector<std::string> choices = {};

    std::optional<std::string> tool_name = {};  // of a required call
};

struct AnswerRules {
    std::vector<constraint::Matcher> answers = {};  // the answer follows one; none is free
    bool keeps_line_breaks = false;  // those that start the answer are its own, and not padding
    // With strict tools and a free answer: what each call follows, once the model has begun it.
    std::optional<constraint::Matcher> call = {};
};

// The tools whose calls are looked for. Fails if the template has no known form of calls.
std::vector<constraint::Tool> callable_tools(const Prompt& prompt);

AnswerRules compile_answers(const Prompt& prompt, const AnswerDemands& demands,
                            const constraint::TokenIndex& index);

}  // namespace sparkinfer
