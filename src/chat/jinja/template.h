// Jinja, as Hugging Face transformers configures it for chat templates.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "chat/jinja/text.h"
#include "chat/jinja/value.h"

namespace sparkinfer::jinja {

struct Statement;

// Immutable and thread-safe. Errors have SI_TEMPLATE and a line number.
class Template {
public:
    explicit Template(std::string_view source);

    // The keys of `variables` are strings.
    [[nodiscard]] Text render(const Dict& variables) const;
    // Whether any expression has a variable of this name.
    [[nodiscard]] bool mentions(std::string_view name) const;

private:
    std::shared_ptr<const std::vector<Statement>> body_;
};

}  // namespace sparkinfer::jinja
