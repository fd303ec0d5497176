#pragma once
#include <cstdlib>
inline unsigned knob(const char* name, unsigned fallback) { const char* v = getenv(name); return v ? atoi(v) : fallback; }
