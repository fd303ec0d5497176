// Makes room when a model's memory runs out, by giving up things that can be computed again.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "platform/error.h"

namespace sparkinfer {

// Calls `take`, and says whether it found its memory. Other failures are thrown.
template <class Take>
bool finds_room(const Take& take) {
    try {
        take();
        return true;
    } catch (const Error& refusal) {
        if (refusal.status() != SI_OUT_OF_MEMORY) throw;
        return false;
    }
}

// Used by the scheduler's thread alone.
class Reclaimer {
public:
    // A source gives up one thing, or says that it has none left. Earlier sources are asked first.
    void add(std::function<bool()> source) { sources_.push_back(std::move(source)); }

    // Calls `take` until it no longer fails for lack of memory, or nothing is left to give up.
    template <class Take>
    void make_room_for(const Take& take) const {
        for (;;) {
            try {
                return take();
            } catch (const Error& refusal) {
                const auto gives_up = [](const auto& source) { return source(); };
                if (refusal.status() != SI_OUT_OF_MEMORY ||
                    std::ranges::none_of(sources_, gives_up))
                    throw;
            }
        }
    }

private:
    std::vector<std::function<bool()>> sources_;
};

}  // namespace sparkinfer
