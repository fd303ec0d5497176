#include "sparkinfer.h"

uint32_t version_seen_from_c(void);

uint32_t version_seen_from_c(void) {
    return sparkinfer_version();
}
