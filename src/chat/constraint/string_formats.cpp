#include "chat/constraint/string_formats.h"

#include <map>
#include <tuple>

#include "chat/constraint/web_tokens.h"
#include "platform/error.h"

namespace sparkinfer::constraint {
namespace {

using Formats = std::map<std::string, StringFormat, std::less<>>;

constexpr std::string_view kHex = "[0-9A-Fa-f]";
constexpr std::string_view kByte = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
constexpr std::string_view kPort =
    R"(\d{1,4}|[1-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])";
constexpr uint32_t kLongestHostname = 253;
// An address may be longer, but the part before its @ may not.
constexpr uint32_t kLongestMailbox = 64;

// RFC 3339, from the year 1 on.
std::string date() {
    const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
    return concat(R"((\d\d\d[1-9]|\d\d[1-9]0|\d[1-9]00|[1-9]000)-()",
                  R"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|)",
                  R"((0[13578]|1[02])-31)|(\d\d)", fourth, '|', fourth, "00)-02-29");
}

constexpr std::string_view kHoursAndMinutes = R"(([01]\d|2[0-3]):[0-5]\d)";

std::string local_time() {
    return concat(kHoursAndMinutes, R"(:[0-5]\d(\.\d{1,9})?)");
}

std::string time_of_day() {
    return concat(local_time(), "(Z|[+-]", kHoursAndMinutes, ')');
}

// RFC 3339, appendix A. The counts are short enough for the types that hold durations.
std::string duration() {
    const std::string count = R"(\d{1,6})";
    const auto run = [&](char first, char second, char third) {
        const std::string last = concat(count, third),
                          middle = concat(count, second, '(', last, ")?");
        return concat('(', count, first, '(', middle, ")?|", middle, '|', last, ')');
    };
    const std::string clock = 'T' + run('H', 'M', 'S');
    return concat("P(", run('Y', 'M', 'D'), '(', clock, ")?|", clock, '|', count, "W)");
}

// Without a version, any 128 bits.
std::string uuid(std::string_view version) {
    return concat(kHex, "{8}-", kHex, "{4}-", version.empty() ? kHex : version, kHex, "{3}-",
                  version.empty() ? kHex : "[89ABab]", kHex, "{3}-", kHex, "{12}");
}

std::string ipv4() {
    return concat(kByte, R"((\.)", kByte, "){3}");
}

// Eight groups, of which "::" stands for at least one and an IPv4 address for the last two.
std::string ipv6() {
    const std::string group = concat(kHex, "{1,4}");
    std::string forms = concat('(', group, ":){6}(", group, ':', group, '|', ipv4(), ')');
    for (int before = 0; before <= 7; ++before) {
        forms += before == 0 ? "|::" : concat("|(", group, ":){", before, "}:");
        if (before == 7) break;
        forms += concat("((", group, ":){0,", 6 - before, '}', group);
        if (before <= 5) forms += concat("|(", group, ":){0,", 5 - before, '}', ipv4());
        forms += ")?";
    }
    return forms;
}

// A network's address has no bit set beyond its prefix.
std::string ipv4_network() {
    std::string forms = R"(0\.0\.0\.0/0)";
    for (int prefix = 1; prefix <= 32; ++prefix) {
        const int whole_bytes = (prefix - 1) / 8, step = 1 << (8 * whole_bytes + 8 - prefix);
        forms += concat("|(", kByte, R"(\.){)", whole_bytes, "}(0");
        for (int byte = step; byte < 256; byte += step) forms += concat('|', byte);
        forms += concat(R"()(\.0){)", 3 - whole_bytes, "}/", prefix);
    }
    return forms;
}

// The same, for prefixes of whole groups.
std::string ipv6_network() {
    std::string forms = "::/0";
    for (int groups = 1; groups <= 7; ++groups)
        forms += concat("|(", kHex, "{1,4}:){1,", groups, "}:/", 16 * groups);
    return forms;
}

// RFC 3986.
struct UriParts {
    std::string scheme = "[A-Za-z][A-Za-z0-9+.-]*:";
    std::string authority_path, rest;

    static std::string character(std::string_view others) {
        return concat("([A-Za-z0-9._~!$&'()*+,;=", others, "-]|%", kHex, "{2})");
    }

    UriParts()
        : authority_path(concat("//(", character(":"), "*@)?(\\[(", ipv6(), ")\\]|", character(""),
                                "+)(:(", kPort, "))?(/", character(":@/"), "*)?")),
          rest(concat("(\\?", character(":@/?"), "*)?(#", character(":@/?"), "*)?")) {}

    [[nodiscard]] std::string absolute() const {
        const std::string path = concat("(/|///)?", character(":@"), character(":@/"), '*');
        return concat(scheme, '(', authority_path, '|', path, ')', rest);
    }

    [[nodiscard]] std::string reference() const {
        const std::string path = concat("/(", character(":@"), character(":@/"), "*)?|",
                                        character("@"), "+(/", character(":@/"), "*)?");
        return concat(absolute(), "|(", authority_path, '|', path, ")?", rest);
    }
};

// What may stand in a repetition's braces. The counts are below 100, and in order.
std::string repeat_counts() {
    std::string counts = R"([1-9]?\d,?|\d,[1-9]\d)";
    for (int low = 0; low <= 9; ++low) {
        counts += concat('|', low, ",[", low, "-9]");
        for (int tens = 1; tens <= 9; ++tens)
            counts += concat('|', tens, low, ',', tens, '[', low, "-9]");
        if (low >= 1 && low < 9) counts += concat('|', low, R"(\d,[)", low + 1, R"(-9]\d)");
    }
    return counts;
}

// Expressions that ECMAScript, Python and Go all read, with groups at most two deep.
std::string regular_expression() {
    const std::string escape = R"(\\[dDsSwWnrt$()*+./?[\\\]^{|}-])";
    const std::string range = "a-[a-z]|A-[A-Z]|0-[0-9]|[b-y]-z|[B-Y]-Z|[1-8]-9";
    const std::string set =
        concat(R"(\[\^?-?([\w !"#$%'()*+,./:;<=>?@{}]|)", escape, '|', range, R"()+-?\])");
    const std::string count = concat(R"(\{()", repeat_counts(), R"()\})");
    const std::string single = concat(R"([\w !"#%&',./:;<=>@`~-]|)", escape, '|', set);
    std::string group, whole;
    for (int depth = 0; depth <= 2; ++depth) {
        whole = concat("((", single, group, ")(([*+?]|", count, R"()\??)?|[|^$]|\\b)*)");
        group = concat(R"(|\((\?:)?)", whole, R"(\))");
    }
    return whole;
}

Formats list_formats() {
    Formats formats;
    const auto add = [&](std::initializer_list<std::string> names, std::string_view written,
                         std::string_view outline, uint32_t longest = UINT32_MAX) {
        for (const std::string& name : names)
            formats[name] = {concat("^(", written, ")$"), concat("^(", outline, ")$"), longest};
    };
    const std::string any = "[^]*", date_outline = R"(\d{4}-\d\d-\d\d)",
                      time_outline = R"(\d\d:\d\d:)" + any;
    add({"date"}, date(), date_outline);
    add({"time"}, time_of_day(), time_outline);
    add({"date-time"}, concat('(', date(), ")T", time_of_day()),
        date_outline + "[Tt ]" + time_outline);
    add({"time-local"}, local_time(), time_outline);
    add({"date-time-local"}, concat('(', date(), ")T", local_time()),
        date_outline + "[Tt ]" + time_outline);
    add({"duration"}, duration(), "[+-]?[Pp]" + any);
    add({"uuid"}, uuid(""), uuid(""));
    for (const std::string version : {"1", "3", "4", "5", "6", "7", "8"})
        add({"uuid" + version}, uuid(version), uuid(""));
    add({"ipv4"}, ipv4(), R"([\d.]+)");
    add({"ipv6"}, ipv6(), "[0-9A-Fa-f]*:[0-9A-Fa-f:.]*");
    add({"ipvanyaddress"}, concat(ipv4(), '|', ipv6()), "[0-9A-Fa-f:.]+");
    for (const auto& [kind, old_form, new_form] :
         {std::tuple{"network", ipv4_network(), ipv6_network()},
          std::tuple{"interface", ipv4() + R"(/([12]?\d|3[0-2]))",
                     concat('(', ipv6(), R"()/([1-9]?\d|1[01]\d|12[0-8]))")}}) {
        const std::string_view outline = "[0-9A-Fa-f:./]+";
        add({concat("ipv4", kind)}, old_form, outline);
        add({concat("ipv6", kind)}, new_form, outline);
        add({concat("ipvany", kind)}, concat(old_form, '|', new_form), outline);
    }
    add({"fraction"}, R"(-?\d{1,19}(/[1-9]\d{0,18})?)", any);

    // Two hyphens in a row are left out, since they can mark a label as encoded.
    const std::string label = "[A-Za-z0-9]+(-[A-Za-z0-9]+)*";
    const std::string host = concat('(', label, R"(\.)*)", label);
    const std::string short_labels = R"((?!([^]*\.)?[^.]{64}))";
    const std::string atom = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+";
    const std::string mail = concat(atom, R"((\.)", atom, ")*@(", label, R"(\.)+[A-Za-z]{2,})");
    add({"hostname"}, short_labels + host, R"([\w.-]+)", kLongestHostname);
    add({"idn-hostname"}, short_labels + host, R"([^\s/:@]+)", kLongestHostname);
    add({"email", "idn-email"}, mail, any + '@' + any, kLongestMailbox);

    const UriParts uri;
    add({"uri", "iri", "multi-host-uri"}, uri.absolute(), uri.scheme + any);
    add({"uri-reference", "iri-reference"}, uri.reference(), any);
    const std::string pointer = "(/([^~/]|~[01])*)*";
    add({"json-pointer"}, pointer, pointer);
    add({"relative-json-pointer"}, R"([1-9]?\d(#|)" + pointer + ')', R"(\d)" + any);
    add({"uri-template"},
        concat(R"(([\w!#$&()*+,./:;=?@[\]~-]|%)", kHex, R"({2}|\{[+#./;?&]?\w+\*?(,\w+\*?)*\})*)"),
        any);
    add({"regex"}, regular_expression(), any);

    add({"base64"}, base64("[A-Za-z0-9+/]", Padding::kPresent), R"([A-Za-z0-9+/=\s]*)");
    // Python's reader needs the padding, and Zod's forbids it with a pattern.
    add({"base64url"}, base64(R"([\w-])", Padding::kPresent), R"([\w=-]*)");
    formats["base64url"].written_beside_pattern =
        concat('^', base64(R"([\w-])", Padding::kEither), '$');
    add({"jwt"}, "", R"([\w=-]+(\.[\w=-]*){2,4})");
    formats["jwt"].build_written = web_tokens;
    return formats;
}

}  // namespace

std::string base64(std::string_view digit, Padding padding) {
    const auto pad = [&](std::string_view signs) {
        return padding == Padding::kAbsent
                   ? ""
                   : concat('(', signs, padding == Padding::kEither ? ")?" : ")");
    };
    return concat('(', digit, "{4})*(", digit, "[AQgw]", pad("=="), '|', digit,
                  "{2}[AEIMQUYcgkosw048]", pad("="), ")?");
}

const StringFormat* find_string_format(std::string_view name) {
    static const Formats kFormats = list_formats();
    const auto entry = kFormats.find(name);
    return entry != kFormats.end() ? &entry->second : nullptr;
}

}  // namespace sparkinfer::constraint
