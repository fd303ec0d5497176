// JSON from a file, as a tree of bounded depth and size.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace sparkinfer {

// nlohmann::json allocates to destroy a container that has members, and would end the process if
// that failed. This owner empties the tree from its leaves first. Never copy a container out of it.
class JsonTree {
public:
    JsonTree() = default;
    JsonTree(JsonTree&&) noexcept = default;
    JsonTree& operator=(JsonTree&&) = delete;
    ~JsonTree();

    const nlohmann::json& operator*() const { return root_; }
    const nlohmann::json* operator->() const { return &root_; }

private:
    friend class JsonBuilder;
    nlohmann::json root_;
};

// Receives the parser's events. A reader that takes some of them itself hides those calls.
class JsonBuilder {
public:
    using Json = nlohmann::json;

    JsonBuilder(const std::string& path, std::string_view text) : path_(path), text_(text) {}

    // Fails unless the text was an object.
    JsonTree take() &&;

    bool null() { return add(nullptr); }
    bool boolean(bool value) { return add(value); }
    bool number_integer(int64_t value) { return add(value); }
    bool number_unsigned(uint64_t value) { return add(value); }
    bool number_float(double value, const std::string& /*spelling*/) { return add(value); }
    bool string(std::string& value) { return add(value); }
    static bool binary(Json::binary_t& /*bytes*/) { return false; }
    bool key(std::string& name);
    bool start_object(size_t /*count*/) { return open(Json::value_t::object); }
    bool start_array(size_t /*count*/) { return open(Json::value_t::array); }
    bool end_object() { return close(); }
    bool end_array() { return close(); }
    bool parse_error(size_t position, const std::string& token, const Json::exception& error);

protected:
    // Counts a value against the limit.
    void count();
    [[nodiscard]] const std::string& path() const { return path_; }
    [[nodiscard]] const std::string& last_key() const { return key_; }
    // The containers that are being filled, from the root.
    [[nodiscard]] const std::vector<Json*>& open_containers() const { return open_; }

private:
    Json& place(Json value);
    bool add(Json value);
    bool open(Json::value_t kind);
    bool close();

    const std::string& path_;
    std::string_view text_;
    JsonTree tree_;
    std::vector<Json*> open_;
    std::string key_;
    size_t values_ = 0;
};

}  // namespace sparkinfer
