// One of AMD's cards: what it is, the images that it can run, and calls made on it.
#pragma once

#include <string>

#include "gpu/driver.h"
#include "hip/api.h"
#include "hip/targets.h"

namespace sparkinfer::hip {

class Card {
public:
    Card(const Api& api, uint32_t index);

    [[nodiscard]] const Properties& properties() const { return properties_; }
    // Throws Error(SI_DEVICE) unless the module has an image that the card can run.
    [[nodiscard]] const gpu::AmdTarget& target() const;

    // Leaves the thread's current device as the application set it.
    template <class Call, class... Arguments>
    void call(const char* doing, Call function, Arguments... arguments) const {
        int current = 0;
        api_.check(api_.hipGetDevice(&current), doing);
        if (current != index_) api_.check(api_.hipSetDevice(index_), doing);
        const Status status = function(arguments...);
        if (current != index_) api_.forget(api_.hipSetDevice(current));
        api_.check(status, doing);
    }

    // HIP releases an object whichever device is current.
    template <class Object>
    gpu::Resource own(Object* object, Status (*release)(Object*)) const {
        return {object, [this, release](Object* owned) { api_.forget(release(owned)); }};
    }

private:
    const Api& api_;
    int index_;
    Properties properties_{};
};

// The name of a target's image with matrix instructions, or of the one without.
std::string image_name(const gpu::AmdTarget& target, bool matrices);

}  // namespace sparkinfer::hip
