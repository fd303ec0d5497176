// The commands that need a device but no model.
#include <cstdio>
#include <nlohmann/json.hpp>

#include "commands.h"
#include "console.h"
#include "library.h"

namespace cli {

int devices_command(const Options& options) {
    using Json = nlohmann::ordered_json;
    const sparkinfer_config config = make_config(options.model);
    Json devices = Json::array();
    const sparkinfer_device_callback collect = [](void* user,
                                                  const sparkinfer_device_info* device) {
        static_cast<Json*>(user)->push_back({{"backend", name_of(device->backend, backend_names())},
                                             {"index", device->index},
                                             {"available", device->available != 0},
                                             {"name", device->name},
                                             {"total_bytes", device->total_bytes},
                                             {"free_bytes", device->free_bytes},
                                             {"reason", device->reason}});
    };
    call(sparkinfer_list_devices, &config, collect, &devices);
    if (options.json) {
        print(devices.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
        return 0;
    }
    Table table = {{"backend", "device", ""}};
    for (const Json& device : devices) {
        const std::string name = device["name"];
        const std::string state = device["available"]
                                      ? format_bytes(device["free_bytes"]) + " free of " +
                                            format_bytes(device["total_bytes"])
                                      : "unavailable: " + device["reason"].get<std::string>();
        table.push_back({device["backend"], name.empty() ? "" : device["index"].dump(),
                         name.empty() ? state : name + ", " + state});
    }
    print(format_table(table));
    return 0;
}

int selftest_command(const Options& options) {
    struct Tally {
        unsigned passed = 0;
        unsigned failed = 0;
    } tally;
    sparkinfer_config config = make_config(options.model);
    notice("library " + library_version());
    config.log = [](void*, int32_t level, const char* text, uint64_t length) {
        if (level >= SPARKINFER_LOG_INFO) notice({text, length});
    };
    // Not `print`, whose exception must not cross the library.
    const sparkinfer_check_callback report = [](void* user, const sparkinfer_check* check) {
        Tally& counts = *static_cast<Tally*>(user);
        ++(check->passed ? counts.passed : counts.failed);
        std::printf("%s %s  %s\n", check->passed ? "ok  " : "FAIL", check->name, check->detail);
        std::fflush(stdout);
    };
    try {
        call(sparkinfer_selftest_only, &config, options.only.data(), options.only.size(), report,
             &tally);
    } catch (const LibraryError& error) {
        if (error.status() != SPARKINFER_ERROR_NUMERIC || tally.failed == 0) throw;
    }
    print(format("%u passed, %u failed\n", tally.passed, tally.failed));
    return tally.failed == 0 ? 0 : kExitBadInput;
}

}  // namespace cli
