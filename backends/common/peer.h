// How a backend calls the peer of an exchange op.
#pragma once

#include "backend.h"
#include "platform/error.h"

namespace sparkinfer {

inline void call_peer(const si_trade& trade) {
    const si_peer* peer = trade.op->peer;
    if (peer == nullptr) fail(SI_INVALID_ARGUMENT, "an exchange op has no peer");
    si_error error;
    error.message[0] = '\0';
    const si_status status = peer->serve(peer->user, &trade, &error);
    if (status != SI_OK) throw Error(status, error.message);
}

}  // namespace sparkinfer
