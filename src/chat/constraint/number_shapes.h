// The numbers that some terms allow.
#pragma once

#include "chat/constraint/decimal.h"
#include "chat/constraint/terms.h"

namespace sparkinfer::constraint {

// One range, cut at each number that the value must differ from.
std::vector<NumberRange> number_ranges(const Terms& terms, uint32_t types,
                                       const SchemaDocument& document);

}  // namespace sparkinfer::constraint
