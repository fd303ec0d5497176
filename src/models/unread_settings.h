// Ignoring a setting that a model was trained with would give wrong answers in silence.
#pragma once

#include "models/model.h"
#include "models/settings.h"

namespace sparkinfer {

// Call it once `model` is described. It fails, naming the key, at a setting that nothing has read,
// unless the key is known not to matter or its value changes nothing.
void refuse_unread_settings(const ModelSettings& settings, const ModelDescription& model);

}  // namespace sparkinfer
