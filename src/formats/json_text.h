// Writes JSON straight as text. A tree would allocate as it is destroyed: see JsonTree.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace sparkinfer {

class JsonText {
public:
    template <class Scalar>
    JsonText(const Scalar& value)  // names come from the model's file, and need not be UTF-8
        : text_(nlohmann::json(value).dump(-1, ' ', false,
                                           nlohmann::json::error_handler_t::replace)) {}

    static JsonText array() { return with_text("[]"); }
    static JsonText object(std::initializer_list<std::pair<const char*, JsonText>> members = {}) {
        JsonText result = with_text("{}");
        for (const auto& [key, value] : members) result.add(key, value);
        return result;
    }

    void add(const JsonText& item) {
        text_.insert(text_.size() - 1, (text_.size() > 2 ? "," : "") + item.text_);
    }
    void add(const char* key, const JsonText& value) {
        add(with_text(JsonText(key).text_ + ':' + value.text_));
    }
    [[nodiscard]] const std::string& text() const { return text_; }

private:
    static JsonText with_text(std::string text) {
        JsonText result(0);
        result.text_ = std::move(text);
        return result;
    }

    std::string text_;
};

}  // namespace sparkinfer
