#include "api/boundary.h"
#include "api/inputs.h"
#include "conformance/conformance.h"
#include "text/pattern.h"

using namespace sparkinfer;
using namespace sparkinfer::api;

namespace {

conformance::Filter read_pattern(std::string_view source) {
    if (source.empty()) return conformance::names_containing("");
    try {
        return [pattern = Pattern::regex(source)](const std::string& name) {
            return !pattern.find_all(name).empty();
        };
    } catch (const Error&) {
        fail(SI_INVALID_ARGUMENT, "the pattern '", source, "' is not a valid regular expression");
    }
}

}  // namespace

sparkinfer_status sparkinfer_list_devices(const sparkinfer_config* config,
                                          sparkinfer_device_callback callback, void* user,
                                          sparkinfer_error** error) {
    return guard(error, [&] {
        require(callback, "callback");
        for (const Device& device : list_devices(read_config(config))) {
            const sparkinfer_device_info info{.size = sizeof(sparkinfer_device_info),
                                              .backend = static_cast<int32_t>(device.backend),
                                              .index = device.index,
                                              .available = device.unusable.empty() ? 1U : 0U,
                                              .total_bytes = device.total_bytes,
                                              .free_bytes = device.free_bytes,
                                              .name = device.name.c_str(),
                                              .name_length = device.name.size(),
                                              .reason = device.unusable.c_str(),
                                              .reason_length = device.unusable.size()};
            callback(user, &info);
        }
    });
}

sparkinfer_status sparkinfer_selftest(const sparkinfer_config* config,
                                      sparkinfer_check_callback callback, void* user,
                                      sparkinfer_error** error) {
    return sparkinfer_selftest_only(config, "", 0, callback, user, error);
}

sparkinfer_status sparkinfer_selftest_only(const sparkinfer_config* config, const char* pattern,
                                           uint64_t pattern_length,
                                           sparkinfer_check_callback callback, void* user,
                                           sparkinfer_error** error) {
    return guard(error, [&] {
        const Settings settings = read_config(config);
        const std::string_view source = text_argument(pattern, pattern_length, "the pattern");
        const conformance::Filter filter = read_pattern(source);
        const Device device = choose_device(settings);
        settings.log(LogLevel::kInfo, concat("testing ", backend_name(device.backend), " device ",
                                             device.index, ", ", device.name, ", with the ",
                                             kernels_name(settings.kernels), " kernels"));
        std::string first_failure;
        const auto report = [&](const conformance::Result& result) {
            if (!result.passed && first_failure.empty()) {
                first_failure = concat(result.name, ": ", result.detail);
            }
            const sparkinfer_check check{.size = sizeof(sparkinfer_check),
                                         .passed = result.passed ? 1U : 0U,
                                         .name = result.name.c_str(),
                                         .name_length = result.name.size(),
                                         .detail = result.detail.c_str(),
                                         .detail_length = result.detail.size()};
            if (callback != nullptr) callback(user, &check);
        };
        const std::string& cache = settings.cache_directory;
        const conformance::Totals totals = conformance::run(
            {device.table, device.index, settings.kernels, settings.threads,
             cache.empty() ? nullptr : cache.c_str()},
            filter, report, [&](const char* notice) { settings.log(LogLevel::kWarning, notice); });
        if (totals.passed + totals.failed == 0) {
            fail(SI_INVALID_ARGUMENT, "no check has a name that matches '", source, '\'');
        }
        if (totals.failed > 0) {
            fail(SI_NUMERIC, totals.failed, " of ", totals.passed + totals.failed,
                 " checks failed on ", device.name, "; the first was ", first_failure);
        }
    });
}
