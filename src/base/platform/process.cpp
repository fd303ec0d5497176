#include "platform/process.h"

#include <unistd.h>

namespace sparkinfer {

Origin::Origin() : process_(getpid()) {}

bool Origin::is_inherited() const {
    return process_ != getpid();
}

}  // namespace sparkinfer
