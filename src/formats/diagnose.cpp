#include "formats/diagnose.h"

#include <algorithm>

namespace sparkinfer {

std::string quote_name(std::string_view name) {
    constexpr size_t kLongest = 120;
    constexpr std::string_view kDigits = "0123456789abcdef";
    std::string text = "'";
    for (const unsigned char byte : name.substr(0, kLongest)) {
        if (byte >= ' ' && byte <= '~') {
            text += static_cast<char>(byte);
        } else {
            text += {'\\', 'x', kDigits[byte >> 4], kDigits[byte & 15]};
        }
    }
    return text + (name.size() > kLongest ? "...'" : "'");
}

std::string_view identify_stray_file(std::span<const uint8_t> bytes) {
    if (bytes.empty()) return "empty; download it again";
    std::string_view head(reinterpret_cast<const char*>(bytes.data()),
                          std::min(bytes.size(), kTellingBytes));
    if (head.starts_with("PK\3\4")) {
        return "a ZIP archive or a PyTorch checkpoint; only GGUF and safetensors are supported";
    }
    if (head.find('\0') != std::string_view::npos) return {};
    if (head.starts_with("\xEF\xBB\xBF")) head.remove_prefix(3);
    head.remove_prefix(std::min(head.find_first_not_of(" \t\r\n"), head.size()));
    if (head.starts_with("version https://git-lfs")) {
        return "a Git LFS pointer; fetch the real file with 'git lfs pull'";
    }
    if (head.starts_with('<')) return "a web page (HTML); download the file itself, not its page";
    return {};
}

}  // namespace sparkinfer
