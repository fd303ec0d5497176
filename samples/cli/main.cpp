// Runs one command, and turns its failure into a message and an exit status.
#include "command_line.h"
#include "console.h"
#include "library.h"

int main(int argc, char** argv) {
    try {
        return cli::parse_and_run(argc, argv);
    } catch (const cli::LibraryError& error) {
        if (error.status() == SPARKINFER_ERROR_RANK_FINISHED) return 0;
        cli::notice(error.what());
    } catch (const std::bad_alloc&) {
        cli::notice("out of memory");
    } catch (const std::exception& error) {
        cli::notice(error.what());
    }
    return cli::kExitBadInput;
}
