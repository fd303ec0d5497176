#include <nlohmann/json.hpp>

#include "commands.h"
#include "console.h"
#include "library.h"

namespace cli {
namespace {

using Json = nlohmann::ordered_json;

std::string label(std::string key) {
    std::ranges::replace(key, '_', ' ');
    return key;
}

std::string cell(const std::string& key, const Json& value) {
    if (key.ends_with("bytes") && value.is_number_unsigned()) return format_bytes(value);
    if (value.is_string()) return value;
    if (value.is_primitive()) return value.dump();
    std::string text;
    for (const auto& item : value.items()) {
        if (!text.empty()) text += ", ";
        if (value.is_object()) text += label(item.key()) + " ";
        text += cell(item.key(), item.value());
    }
    return text;
}

bool is_records(const Json& value) {
    return value.is_structured() && !value.empty() &&
           std::ranges::all_of(value, [](const Json& item) { return item.is_object(); });
}

// A column for each field, after one for the names if the records have any.
Table records_table(const Json& records) {
    std::vector<std::string> fields;
    for (const Json& record : records) {
        for (const auto& item : record.items()) {
            if (std::ranges::count(fields, item.key()) == 0) fields.push_back(item.key());
        }
    }
    Table table(1);
    if (records.is_object()) table[0].emplace_back("name");
    for (const std::string& field : fields) table[0].push_back(label(field));
    for (const auto& item : records.items()) {
        std::vector<std::string>& row = table.emplace_back();
        if (records.is_object()) row.push_back(item.key());
        for (const std::string& field : fields) {
            row.push_back(item.value().contains(field) ? cell(field, item.value()[field]) : "");
        }
    }
    return table;
}

// Follows the description's own shape, so that what a newer library adds is shown too.
std::string render(const Json& object, const std::string& indent) {
    Table facts;
    std::string sections;
    for (const auto& item : object.items()) {
        const Json& value = item.value();
        if (value.is_structured() && value.empty()) continue;
        if (!value.is_object() && !is_records(value)) {
            facts.push_back({label(item.key()), cell(item.key(), value)});
            continue;
        }
        sections += "\n" + indent + label(item.key()) + "\n";
        sections += is_records(value) ? format_table(records_table(value), indent + "  ")
                                      : render(value, indent + "  ");
    }
    return format_facts(facts, indent) + sections;
}

Json describe_plan(const sparkinfer_memory_plan& plan) {
    Json json = {{"fits", plan.fits != 0},
                 {"backend", name_of(plan.backend, backend_names())},
                 {"context_length", plan.context_length},
                 {"device_bytes", plan.device_bytes},
                 {"host_bytes", plan.host_bytes},
                 {"cpu_expert_layers", plan.cpu_expert_layers},
                 {"cpu_layers", plan.cpu_layers}};
    if (plan.fits == 0) {
        json.update({{"needed_bytes", plan.needed_bytes},
                     {"available_bytes", plan.available_bytes},
                     {"fitting_context_length", plan.fitting_context_length}});
    }
    return json;
}

Json describe_model(const Options& options) {
    const Model model = load_model(options.model);
    return Json::parse(model.describe(options.width));
}

}  // namespace

int info_command(const Options& options) {
    const Json description =
        options.plan ? describe_plan(plan_memory(options.model)) : describe_model(options);
    print(options.json ? description.dump(2) + "\n" : render(description, ""));
    return 0;
}

}  // namespace cli
