#include "platform/clock.h"

namespace sparkinfer {

std::tm local_time() {
    const std::time_t now = std::time(nullptr);
    std::tm local{};
    localtime_r(&now, &local);
    return local;
}

}  // namespace sparkinfer
