// How a backend calls the peer of an exchange op.
#pragma once

#include "common/call.h"

namespace sparkinfer {

inline void call_peer(const si_trade& trade) {
    const si_peer* peer = trade.op->peer;
    if (peer == nullptr) fail(SI_INVALID_ARGUMENT, "an exchange op has no peer");
    call_backend(peer->serve, peer->user, &trade);
}

}  // namespace sparkinfer
