// Runs a target on each file that is named, without libFuzzer.
#include <cstdio>
#include <span>

#include "fuzz/harness.h"
#include "platform/file.h"

int main(int count, char** arguments) {
    fuzz::configure(count, arguments);
    for (const char* path : std::span(arguments, count).subspan(1)) {
        if (path[0] == '-') continue;
        std::printf("%s %s\n", fuzz::run(sparkinfer::read_file(path)) ? "took" : "refused", path);
    }
}
