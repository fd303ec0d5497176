// Which strings a pattern or a format takes.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <regex>

#include "chat/constraint/json_rules.h"
#include "schema_checks.h"

using namespace fixtures;

namespace {

std::string as_json(std::string_view text) {
    return spelling_of(jinja::Text(text));
}

std::string with_pattern(std::string_view pattern, std::string_view more = "") {
    return concat(R"({"type": "string", "pattern": )", as_json(pattern), more, '}');
}

void check_strings(const std::string& schema, Texts taken, Texts refused) {
    for (Texts* texts : {&taken, &refused}) std::ranges::transform(*texts, texts->begin(), as_json);
    check(schema, taken, refused);
}

void check_format(std::string_view name, const Texts& taken, const Texts& refused) {
    check_strings(concat(R"({"type": "string", "format": ")", name, "\"}"), taken, refused);
}

Texts every_text(std::string_view alphabet, size_t longest) {
    Texts texts = {""};
    for (size_t i = 0; texts[i].size() < longest; ++i) {
        for (const char next : alphabet) texts.push_back(texts[i] + next);
    }
    return texts;
}

}  // namespace

TEST_CASE("a pattern takes a short string if and only if the standard library finds a match") {
    const Texts texts = every_text("ab1-\"\n", 4);
    for (const char* pattern : {"",
                                "a",
                                "^a",
                                "a$",
                                "^$",
                                "^a|b$",
                                "(^a|1)b",
                                "^(a|ab)(1|b1)?$",
                                "^(ab?)*$",
                                "^(a*)*b$",
                                "^a{2}",
                                "^a{1,2}b{2,}$",
                                "^(a|b{0}){2}1",
                                "^a+?b??$",
                                "^.+$",
                                R"(^[\s\S]{3}$)",
                                R"(^\w\W\d$)",
                                R"(^[^\d"]+$)",
                                "^[a-]+$",
                                "^[+-1]$",
                                R"(\x22\u000a)",
                                "^(?:a$|b)1?",
                                "^(?=.*1)(?=.*a).{2,3}$",
                                "^(?!ab).",
                                "a(?!b|$)",
                                "^(?!.*--)[a-z-]+$",
                                "(?=a(?!1))..$"}) {
        const std::regex reference(pattern);
        for (const size_t longest : {3, 9}) {
            const Matcher matcher = Matcher::for_schema(
                model().index, with_pattern(pattern, concat(R"(, "maxLength": )", longest)));
            Texts wrong;
            for (const std::string& text : texts) {
                const bool fits = text.size() <= longest && std::regex_search(text, reference);
                if (model().takes(matcher, as_json(text)) != fits) wrong.push_back(text);
            }
            CHECK_MESSAGE(wrong.empty(), std::string(pattern), " and ",
                          wrong.empty() ? "" : wrong.front());
        }
    }
}

TEST_CASE("a pattern reads whole characters") {
    check_strings(with_pattern("^.{2}$"), {"é語", "😀a"}, {"😀", "é語a", "a\u2028"});
    check_strings(with_pattern("^[à-語]$"), {"à", "ߐ", "語"}, {"ß", "誟", "😀"});
    check_strings(with_pattern(R"(^\ud83d\ude00\u{1F601}$)"), {"😀😁"}, {"😀😀"});
    check_strings(with_pattern(R"(^\p{Lu}\P{L}$)"), {"É1", "Ω "}, {"é1", "ÉÉ"});
    check_strings(with_pattern(R"(^\p{Script=Greek}\p{Extended_Pictographic}$)"), {"Ω😀", "α©"},
                  {"a😀", "Ω語"});
    check_strings(with_pattern(R"(^(?=.{2,253}\.?$)[^.]{1,63}(\.[^.]{1,63})*$)"),
                  {"ab", repeated("a.", 126) + "a"},
                  {"a", "a\u2028", repeated("a.", 127) + "a", repeated("a", 64)});
    check_strings(with_pattern("(?i)^[a-cé]k$"), {"Bk", "ÉK"}, {"dk", "a\u212A"});
    check_strings(with_pattern(R"(^\d\w$)"), {"1_"}, {"٣a", "1é"});
    check(with_pattern("."), {R"("\u0001")", R"("\t")"},
          {"\"\x01\"", "\"\xC0\x80\"", "\"\xED\xA0\x80\"", "\"\xF4\x90\x80\x80\"", "\"\xC3\""});
}

TEST_CASE("a pattern meets lengths, constants and other patterns") {
    check_strings(with_pattern("^(ab)+$", R"(, "minLength": 3, "maxLength": 7)"),
                  {"abab", "ababab"}, {"ab", "abababab"});
    check_strings(with_pattern("^a", R"(, "enum": ["ab", "ba", 1])"), {"ab"}, {"ba", "a"});
    check_strings(with_pattern("^a", R"(, "allOf": [{"pattern": "b$"}], "not": {"pattern": "x"})"),
                  {"ab", "a-b"}, {"a", "b", "axb"});
    check_strings(with_pattern("^2027", R"(, "format": "date")"), {"2027-01-31"},
                  {"2027", "2026-01-31"});
    check_strings(R"({"format": "email", "enum": ["root@localhost", "root"]})", {"root@localhost"},
                  {"root"});
    CHECK(
        refusal(with_pattern("^12:00$", R"(, "format": "time")")).ends_with("remove one of them"));
    CHECK(refusal(with_pattern("^a{4}$", R"(, "maxLength": 3)")).starts_with("invalid: nothing"));
}

TEST_CASE("a pattern that cannot be followed is refused with the cause") {
    const std::string start = R"("pattern" at # in the schema )";
    for (const auto& [pattern, cause] : std::vector<std::pair<std::string, std::string>>{
             {R"((a)\1)", R"(it has the back reference \1)"},
             {"(?<!a)b", "it has a lookbehind"},
             {R"(\ba)", "it has a word boundary"},
             {"((?!a).)*", "it has a lookahead inside * or +"},
             {"[[:alpha:]]", "it has a POSIX class"},
             {R"(\p{Geek})", R"(it has \p{Geek})"},
             {repeated("(", 9999), "it has groups more than 32 deep"},
             {"a.{40}$", "the schema is too complex"},
             {"((a{999}){999}){999}", "the schema is too complex"},
             {"(){4000000000}", "the schema is too complex"}}) {
        const std::string error = refusal(with_pattern(pattern));
        CHECK_MESSAGE(
            error.starts_with(concat("unsupported: ", start, "cannot be enforced: ", cause)),
            error);
    }
    for (const char* pattern :
         {"(a", "a)", "[a", "*a", "a**", "a{2,1}", "[b-a]", "\\", R"(\xg1)"}) {
        const std::string error = refusal(with_pattern(pattern));
        CHECK_MESSAGE(error.starts_with("invalid: " + start + "is not a regular expression"),
                      error);
    }
}

TEST_CASE("a date is one that the calendar has") {
    const Matcher matcher =
        Matcher::for_schema(model().index, R"({"type": "string", "format": "date"})");
    for (const int year : {1, 4, 100, 400, 1900, 1996, 2000, 2027, 2028, 2100, 9999}) {
        for (unsigned month = 0; month <= 13; ++month) {
            for (unsigned day = 0; day <= 32; ++day) {
                char text[32];
                std::snprintf(text, sizeof text, R"("%04d-%02u-%02u")", year, month, day);
                const bool exists =
                    (std::chrono::year(year) / std::chrono::month(month) / std::chrono::day(day))
                        .ok();
                CHECK_MESSAGE(model().takes(matcher, text) == exists, std::string(text));
            }
        }
    }
    check_format("date", {}, {"Monday", "0000-01-01", "2027-1-1", "2027-01-011"});
}

TEST_CASE("formats") {
    check_format("time", {"23:59:59Z", "00:00:00.125-03:30"}, {"24:00:00Z", "12:00:00", "12:00Z"});
    check_format("date-time", {"2028-02-29T12:30:00+01:00"},
                 {"2027-02-29T12:30:00Z", "2028-02-29", "2028-02-29T12:60:00Z"});
    check_format("duration", {"P1Y2M3DT4H5M6S", "PT90M", "P2W"}, {"P", "PT", "P1H", "P1D2M", "1D"});
    check_format("uuid", {"123e4567-E89B-12d3-a456-426614174000"},
                 {"123e4567e89b12d3a456426614174000", "123e4567-e89b-12d3-a456-42661417400g"});
    check_format("uuid4", {"123e4567-e89b-42d3-a456-426614174000"},
                 {"123e4567-e89b-12d3-a456-426614174000"});
    check_format("email", {"a.b+c@mail.example.org"},
                 {"a", "a@", "a..b@example.org", "a b@example.org", "a@-b.org"});
    check_format("hostname", {"a-1.example", repeated("a", 63) + ".b"},
                 {"", "-a", "a..b", "a_b", "b." + repeated("a", 64), repeated("a.", 127) + "a"});
    check_format("ipv4", {"0.10.199.255"}, {"1.2.3", "1.2.3.256", "1.2.3.04"});
    check_format("ipv6",
                 {"::", "::1", "1::", "1:2:3:4:5:6:7:8", "1:2:3:4:5:6:7::", "::ffff:1.2.3.4"},
                 {":", "1::2::3", "1:2:3:4:5:6:7", "1:2:3:4::5:6:7:8", "12345::"});
    check_format("uri",
                 {"https://u@example.org:80/a%20b?c=d#e", "http://localhost:11434", "urn:a:b",
                  "http://[::1]/", "file:///a"},
                 {"example.org", "/a", "http://a b", "http://a/%2", "http://a#b#c"});
    check_format("uri-reference", {"", "../a?b", "#a", "//a/b"}, {"a b", "\\a"});
    check_format("json-pointer", {"", "/a~1b/0"}, {"a", "/~2"});
    check_format("regex", {R"(^(?:[a-z0-9_-]{3,16}|\d+(\.\d*)?)$)", R"(\b[-a]\-\d{10,12})"},
                 {"*", "\\", "(a", "[z-a]", "a{2,1}", "a{12,11}"});
    check_format("base64", {"", "Zg==", "Zm8=", "Zm9v", "+/+/"},
                 {"Z", "Zg", "Zh==", "Zm9=", "-_-_"});
    check_format("base64url", {"", "Zg==", "Zm8=", "-_-_"}, {"Z", "Zg", "Zg=", "+/+/"});
    check_strings(with_pattern("^[A-Za-z0-9_-]*$", R"(, "format": "base64url")"),
                  {"", "Zg", "Zm8", "-_-_"}, {"Z", "Zm9vY", "Zg=="});
    check_format("password", {"Monday"}, {});
    check(R"({"type": "integer", "format": "date"})", {"1"}, {});
}
