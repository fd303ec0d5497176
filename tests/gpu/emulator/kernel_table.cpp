#include "kernel_table.h"

#include <algorithm>
#include <array>

#include "fibres.h"
#include "platform/error.h"

namespace sparkinfer::emulator {
namespace {

constexpr size_t kMostArgumentBytes = 4096;

constinit std::array<const KernelEntry*, gpu::kKernelNames.size()> entries{};

}  // namespace

KernelEntry::KernelEntry(gpu::Kernel kernel, Body run, uint32_t block_threads, size_t bytes)
    : body(run), threads(block_threads), argument_bytes(bytes) {
    entries[static_cast<size_t>(kernel)] = this;
}

void run_kernel(gpu::Kernel kernel, const gpu::Geometry& geometry,
                std::span<const std::byte> args) {
    const char* const name = gpu::kKernelNames[static_cast<size_t>(kernel)];
    const KernelEntry* const entry = entries[static_cast<size_t>(kernel)];
    if (entry == nullptr) fail(SI_DEVICE, "the emulator has no kernel ", name);
    if (geometry.threads != entry->threads) fail(SI_DEVICE, name, " has the wrong block size");
    if (args.size() != entry->argument_bytes || args.size() > kMostArgumentBytes) {
        fail(SI_DEVICE, name, " has the wrong size of arguments");
    }
    alignas(64) std::array<std::byte, kMostArgumentBytes> aligned;
    std::ranges::copy(args, aligned.begin());
    run_grid(geometry, [&] { entry->body(aligned.data()); });
}

}  // namespace sparkinfer::emulator
