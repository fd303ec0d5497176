// Runaway templates. tests/e2e/test_templates.py compares the language with Python's Jinja2.
#include <doctest/doctest.h>

#include <string>

#include "chat/jinja/template.h"
#include "platform/scratch.h"

using namespace sparkinfer;

namespace {

std::string times(const std::string& text, size_t count) {
    std::string result;
    while (count-- > 0) result += text;
    return result;
}

void check_stopped(const std::string& source, const std::string& words) {
    INFO(source.substr(0, 100));
    testing::check_error([&] { static_cast<void>(jinja::Template(source).render({})); },
                         SI_TEMPLATE, {words});
}

// Replaces ns.x, which starts as "a", by `update` many times.
std::string growing(const std::string& update) {
    return "{% set ns = namespace(x='a') %}{% for i in range(100000) %}{% set ns.x = " + update +
           " %}{% endfor %}";
}

}  // namespace

TEST_CASE("deep syntax is refused") {
    for (const char* opening : {"(", "[", "-", "not ", "f(", "1 if 1 else "}) {
        check_stopped("{{ " + times(opening, 50000) + " }}", "nested too deeply");
    }
    check_stopped("{% for " + times("(", 50000) + " %}", "nested too deeply");
    check_stopped(times("{% if 1 %}", 50000), "nested too deeply");
    for (const char* link : {"|e", ".a", "[0]", "()", " if 1"}) {
        check_stopped("{{ a" + times(link, 50000) + " }}", "too long");
    }
    check_stopped(times("a", (1U << 20U) + 1), "the limit is");
    check_stopped("a\xFF", "UTF-8 at byte 1");
}

TEST_CASE("endless recursion is stopped") {
    check_stopped("{% macro f(a=f()) %}{% endmacro %}{{ f() }}", "recurses too deeply");
    check_stopped("{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}", "recurses too deeply");
    check_stopped(growing("[ns.x]"), "nested more than");
}

TEST_CASE("endless work is stopped") {
    check_stopped(
        "{% set r = range(100000) %}" + times("{% for a in r %}", 2) + times("{% endfor %}", 2),
        "too many steps");
    check_stopped("{% set s = 'a' * 4000000 %}{{ s[:2000000] ~ 'b' in s }}", "too many steps");
}

TEST_CASE("endless growth is stopped") {
    check_stopped(growing("ns.x ~ ns.x"), "grew past");
    check_stopped(growing("[ns.x, ns.x]"), "grew past");
    check_stopped("{{ 'ab' * 2 ** 62 }}", "grew past");
    check_stopped("{{ [0] * 2 ** 62 }}", "grew past");
    check_stopped("{{ 'a'.center(2 ** 62) }}", "grew past");
    check_stopped("{% set s = 'a' * 1000 %}{% for i in range(100000) %}{{ s }}{% endfor %}",
                  "grew past");
    check_stopped("{{ 2 ** 63 }}", "beyond 64 bits");
}

TEST_CASE("a long chain of namespaces is freed without recursion") {
    CHECK(jinja::Template(growing("namespace(x=ns.x)")).render({}).empty());
}
