// Shared libraries opened at run time.
#pragma once

#include <string>

namespace sparkinfer {

class DynamicLibrary {
public:
    // A bare name is searched for by the system's loader. Throws Error(SI_DEVICE) with its words.
    explicit DynamicLibrary(const std::string& path);
    DynamicLibrary(DynamicLibrary&& other) noexcept;
    DynamicLibrary& operator=(DynamicLibrary&& other) noexcept;
    DynamicLibrary(const DynamicLibrary&) = delete;
    DynamicLibrary& operator=(const DynamicLibrary&) = delete;
    ~DynamicLibrary();

    // Whether the process already has the library of this name.
    static bool is_loaded(const std::string& path);
    // Leaves the library mapped until the process ends, for one that starts threads of its own.
    void keep_loaded() { kept_ = true; }

    // Null if absent.
    [[nodiscard]] void* symbol(const char* name) const;

private:
    void* handle_;
    bool kept_ = false;
};

// The absolute folder of the library, or program, that holds this code.
std::string library_directory();

}  // namespace sparkinfer
