# Shared by the scripts in this folder.
# shellcheck shell=bash

has() { command -v "$1" >/dev/null; }

# Prints nothing if there is none from version 16, the first that parses GCC's <ranges>.
find_clang_tidy() {
    local name
    for name in clang-tidy-{22..16} clang-tidy; do
        if has "$name" && "$name" --version | grep -E 'version (1[6-9]|[2-9][0-9])' >/dev/null; then
            echo "$name"
            return
        fi
    done
}

# Prints the folder of a Go from version 1.24, which the binding needs, or nothing.
find_go() {
    local go
    for go in go "$(dirname "${BASH_SOURCE[0]}")/../.venv/go/bin/go" /usr/lib/go-1.*/bin/go; do
        if has "$go" && "$go" version | grep -E ' go1\.(2[4-9]|[3-9][0-9])' >/dev/null; then
            echo "$("$go" env GOROOT)/bin"
            return
        fi
    done
}

# configure SOURCE BUILD [OPTION...]. A build folder keeps the generator that it was made with.
configure() {
    local generator=()
    if [[ ! -e $2/CMakeCache.txt && -z ${CMAKE_GENERATOR:-} ]] && has ninja; then
        generator=(-G Ninja)
    fi
    cmake -S "$1" -B "$2" "${generator[@]}" "${@:3}"
}

jobs_count() { echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"; }
