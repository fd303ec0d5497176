// The program's commands. Each returns the exit status, and throws for bad input.
#pragma once

#include <stdexcept>

#include "options.h"

namespace cli {

// Bad usage that the flags alone do not show.
struct UsageError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

int chat_command(const Options& options);
int run_command(const Options& options);
int serve_command(const Options& options);
int prompt_command(const Options& options);
int tokenize_command(const Options& options);
int logits_command(const Options& options);
int bench_command(const Options& options);
int info_command(const Options& options);
int devices_command(const Options& options);
int selftest_command(const Options& options);

}  // namespace cli
