// What a model can be asked for, judged by its own template and vocabulary.
#pragma once

#include <cstdint>
#include <vector>

#include "text/tokenizer.h"

namespace sparkinfer {

// Bits as in the public header.
uint64_t find_capabilities(const Tokenizer& tokenizer);
std::vector<const char*> name_capabilities(uint64_t capabilities);

}  // namespace sparkinfer
