// What a code object's metadata says, which is what the real runtime goes by.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace sparkinfer::stand_in {

struct KernelFacts {
    uint32_t argument_bytes, threads, wave_lanes, static_shared_bytes;
};

struct CodeObject {
    std::string target;  // as "gfx950"
    std::map<std::string, KernelFacts> kernels;
};

// Nothing unless the image is a linked code object of a version that ROCm 6 loads.
std::optional<CodeObject> read_code_object(const void* image);

}  // namespace sparkinfer::stand_in
