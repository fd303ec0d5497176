// Turns a status from across the backend table into an exception.
#pragma once

#include "device.h"
#include "platform/error.h"

namespace sparkinfer {

template <class Function, class... Arguments>
void call_backend(Function function, Arguments... arguments) {
    si_error error;
    error.message[0] = '\0';
    const si_status status = function(arguments..., &error);
    if (status != SI_OK) throw Error(status, error.message);
}

}  // namespace sparkinfer
