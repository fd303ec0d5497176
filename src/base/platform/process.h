// What the library must notice of the application's process.
#pragma once

#include <cfenv>
#include <cstdint>

namespace sparkinfer {

// While it lives, this thread rounds to nearest, keeps subnormal numbers and traps on nothing, and
// so does any thread that it starts. The application's own settings and flags then return.
class DefaultArithmetic {
public:
    DefaultArithmetic() {
        std::fegetenv(&previous_);
        std::fesetenv(FE_DFL_ENV);
    }
    DefaultArithmetic(const DefaultArithmetic&) = delete;
    DefaultArithmetic& operator=(const DefaultArithmetic&) = delete;
    ~DefaultArithmetic() { std::fesetenv(&previous_); }

private:
    std::fenv_t previous_{};
};

// Remembers the process that made an object. A child of fork() has a copy of the object, but not
// the threads that serve it, and its locks may be held for ever.
class Origin {
public:
    Origin();
    [[nodiscard]] bool is_inherited() const;

private:
    int64_t process_;
};

}  // namespace sparkinfer
