#include "platform/dynamic_library.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <utility>

#include "platform/error.h"

namespace sparkinfer {

DynamicLibrary::DynamicLibrary(const std::string& path)
    : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) {
        const char* reason = dlerror();
        fail(SI_DEVICE, reason != nullptr ? reason : concat("cannot load ", path));
    }
}

DynamicLibrary::DynamicLibrary(DynamicLibrary&& other) noexcept
    : handle_(std::exchange(other.handle_, nullptr)), kept_(other.kept_) {}

DynamicLibrary& DynamicLibrary::operator=(DynamicLibrary&& other) noexcept {
    std::swap(handle_, other.handle_);
    std::swap(kept_, other.kept_);
    return *this;
}

DynamicLibrary::~DynamicLibrary() {
    if (handle_ != nullptr && !kept_) dlclose(handle_);
}

bool DynamicLibrary::is_loaded(const std::string& path) {
    void* const handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (handle != nullptr) dlclose(handle);
    return handle != nullptr;
}

void* DynamicLibrary::symbol(const char* name) const {
    return dlsym(handle_, name);
}

// The loader may remember a relative path, which would follow the working directory around. The
// kernel's list of mappings has the absolute one.
std::string library_directory() {
    const auto here = reinterpret_cast<uintptr_t>(&library_directory);
    const auto folder = [](std::string_view path) {
        return std::string(path.substr(0, std::max<size_t>(path.rfind('/'), 1)));
    };
    std::ifstream mappings("/proc/self/maps");
    for (std::string line; std::getline(mappings, line);) {
        char* rest = nullptr;
        const uintptr_t begin = std::strtoull(line.c_str(), &rest, 16);
        const uintptr_t end = *rest == '-' ? std::strtoull(rest + 1, nullptr, 16) : 0;
        const size_t path = line.find('/');
        if (begin <= here && here < end && path != std::string::npos) {
            return folder(std::string_view(line).substr(path));
        }
    }
    Dl_info info{};
    if (dladdr(reinterpret_cast<void*>(&library_directory), &info) == 0 ||
        info.dli_fname[0] != '/') {
        fail(SI_IO, "cannot find the library's own folder; set the module directory");
    }
    return folder(info.dli_fname);
}

}  // namespace sparkinfer
