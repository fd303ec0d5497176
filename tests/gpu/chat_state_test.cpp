// Checkpoints, forks and chat files with the GPU's state.
#include "api/dialogue.h"
#include "gpu/cuda_model.h"

TEST_CASE("copies of a chat go on from its last token") {
    if (lacks_device()) return;
    // The cache ends inside its second page, and a narrow pass's rows are still in the log.
    check_copies_continue(load_on_gpu(0, 0), 19, static_cast<uint32_t>(step_count()));
}

TEST_CASE("turns of a chat, its fork and its file process only the last exchange") {
    if (lacks_device()) return;
    const size_t turns = setting("SPARKINFER_TEST_MODULES") != nullptr ? 2 : 20;
    check_copies(load_on_gpu(0, 0, 4096), turns, static_cast<uint32_t>(step_count()));
}
