// Reports what Benchmark measures, as text or as JSON.
#include <nlohmann/json.hpp>

#include "commands.h"
#include "console.h"
#include "files.h"
#include "measure.h"
#include "request.h"

namespace cli {
namespace {

using Json = nlohmann::ordered_json;

Json median_or_null(const std::vector<double>& rates) {
    return rates.empty() ? Json() : Json(median(rates));
}

std::string rate_text(const std::vector<double>& rates) {
    const auto [slowest, fastest] = std::ranges::minmax(rates);
    return format("%.1f tok/s (%.1f to %.1f)", median(rates), slowest, fastest);
}

double gigabytes_per_second(const StageGroup& stage) {
    return stage.seconds > 0 ? static_cast<double>(stage.bytes) / stage.seconds / 1e9 : 0;
}

Json stages_json(const std::vector<StageGroup>& stages, double bandwidth) {
    Json list = Json::array();
    for (const StageGroup& stage : stages) {
        list.push_back({{"name", stage.name},
                        {"kernel", stage.kernel},
                        {"count", stage.count},
                        {"bytes", stage.bytes},
                        {"us_each", stage.seconds * 1e6 / stage.count},
                        {"us_total", stage.seconds * 1e6},
                        {"gb_s", gigabytes_per_second(stage)}});
        if (bandwidth > 0) list.back()["bandwidth_share"] = gigabytes_per_second(stage) / bandwidth;
    }
    return list;
}

std::string stages_text(std::vector<StageGroup> stages, double bandwidth) {
    StageGroup total{"total", ""};
    for (const StageGroup& stage : stages) {
        total.count += stage.count;
        total.bytes += stage.bytes;
        total.seconds += stage.seconds;
    }
    stages.push_back(total);
    Table table = {{"stage", "kernel", "count", "bytes", "us each", "us total", "GB/s"}};
    if (bandwidth > 0) table[0].emplace_back("share");
    for (const StageGroup& stage : stages) {
        const double rate = gigabytes_per_second(stage);
        table.push_back({stage.name, stage.kernel, std::to_string(stage.count),
                         format_bytes(stage.bytes),
                         format("%.1f", stage.seconds * 1e6 / stage.count),
                         format("%.1f", stage.seconds * 1e6), format("%.1f", rate)});
        if (bandwidth > 0) table.back().push_back(format("%.0f%%", 100 * rate / bandwidth));
    }
    return format_table(table);
}

struct DecodeTotals {
    std::vector<double> rates, round_seconds;
    uint64_t replies = 0;
    uint64_t text_bytes = 0;
    uint64_t drafted = 0, accepted = 0;
};

DecodeTotals add_up(const std::vector<DecodeRun>& runs) {
    DecodeTotals totals;
    for (const DecodeRun& run : runs) {
        totals.rates.push_back(run.rate());
        totals.round_seconds.push_back(run.round_seconds());
        for (const DecodeSpan& span : run.spans) {
            totals.replies += span.replies;
            totals.text_bytes += span.text.size();
            totals.drafted += span.drafted_tokens;
            totals.accepted += span.accepted_tokens;
        }
    }
    return totals;
}

// What the figures were measured with.
Json describe_setup(const Model& model) {
    const Json description = Json::parse(model.describe());
    Json setup = {{"library", library_version()}};
    for (const char* key : {"backend", "device", "kernel_set", "kernel_notice"}) {
        if (description.contains(key)) setup[key] = description[key];
    }
    if (const Json& parts = description["placement"]; parts.size() > 1) {
        std::string text;
        for (const Json& part : parts) {
            text += (text.empty() ? "" : "; ") + part["backend"].get<std::string>() + ": " +
                    part["holds"].get<std::string>();
        }
        setup["placement"] = text;
    }
    return setup;
}

// Empty without --text.
std::vector<int32_t> read_prompt(Options options) {
    if (!options.bench.text_file) return {};
    options.prompt.text = read_text_if_given(options.bench.text_file);
    return Request(options).prompt_tokens(load_vocabulary(options.model));
}

// Single sizes make one workload, with both phases. Lists make one for each depth and prompt, and
// one for each depth and count of chats.
std::vector<Workload> list_workloads(const BenchOptions& bench) {
    const bool single = bench.prompts.size() * bench.depths.size() * bench.chats.size() == 1;
    std::vector<Workload> workloads;
    for (const uint32_t depth : bench.depths) {
        for (const uint32_t prompt : bench.prompts) {
            if (prompt > 0) workloads.push_back({prompt, 0, depth, single ? bench.chats[0] : 1});
        }
        for (const uint32_t chats : bench.chats) {
            if (bench.generate == 0 || uint64_t{depth} * chats > bench.total_depth) continue;
            if (!single || workloads.empty()) workloads.push_back({0, 0, depth, chats});
            workloads.back().generate = bench.generate;
        }
    }
    if (workloads.empty()) throw std::runtime_error("--total-depth leaves nothing to time");
    return workloads;
}

// Every chat gets the longest context, so memory is planned for as many such chats as hold the
// tokens of the largest workload.
Model load_for(const std::vector<Workload>& workloads, const Options& options, size_t text_tokens,
               double& load_seconds) {
    // The last rounds keep a fixed width too.
    const uint32_t overhang = std::max(options.model.config.draft_width, 1U) - 1;
    uint64_t longest = 1, most_tokens = 0;
    for (const Workload& work : workloads) {
        const uint64_t tokens =
            Benchmark::context_needed(options.bench, work) + text_tokens + overhang;
        longest = std::max(longest, tokens);
        most_tokens = std::max(most_tokens, tokens * work.chats);
    }
    ModelOptions model = options.model;
    model.config.chats = static_cast<uint32_t>((most_tokens + longest - 1) / longest);
    return load_model_for(longest, model, &load_seconds);
}

struct Results {
    std::vector<double> prefill;
    DecodeTotals decode;
    std::vector<StageGroup> stages;
};

Results measure(Benchmark benchmark, const BenchOptions& bench, const Workload& work) {
    Results results;
    if (work.prompt > 0) results.prefill = benchmark.prefill_rates();
    if (work.generate > 0) {
        const std::vector<DecodeRun> runs = benchmark.decode_runs();
        results.decode = add_up(runs);
        if (bench.verify) benchmark.verify_alone(runs);
    }
    if (bench.stages) results.stages = benchmark.stages();
    return results;
}

bool has_drafter(const Options& options) {
    return options.model.config.draft != SPARKINFER_DRAFT_NONE;
}

Json results_json(const Options& options, const Workload& work, const Results& results) {
    const BenchOptions& bench = options.bench;
    const DecodeTotals& decode = results.decode;
    Json report = {
        {"prompt", work.prompt},
        {"generate", work.generate},
        {"depth", work.depth},
        {"chats", work.chats},
        {"prefill_tok_s", median_or_null(results.prefill)},
        {"decode_tok_s", median_or_null(decode.rates)},
        {"round_ms", work.generate > 0 ? Json(1000 * median(decode.round_seconds)) : Json()},
        {"prefill_runs", results.prefill},
        {"decode_runs", decode.rates}};
    if (has_drafter(options)) {
        report.update({{"drafted", decode.drafted}, {"accepted", decode.accepted}});
    }
    if (bench.schema_file) report["replies"] = decode.replies;
    if (bench.verify) report["verified_bytes"] = decode.text_bytes;
    if (bench.stages) report["stages"] = stages_json(results.stages, bench.bandwidth_gb_s);
    return report;
}

Table setup_facts(const Json& setup, uint64_t device_bytes, double load_seconds) {
    Table table;
    for (const auto& fact : setup.items()) {
        table.push_back({fact.key(), fact.value()});
        std::ranges::replace(table.back()[0], '_', ' ');
    }
    table.push_back({"memory", format_bytes(device_bytes)});
    table.push_back({"load", format("%.2f s", load_seconds)});
    return table;
}

// The results go below the facts that `table` already has.
std::string results_text(Table table, const Options& options, const Workload& work,
                         const Results& results) {
    const BenchOptions& bench = options.bench;
    const DecodeTotals& decode = results.decode;
    if (work.depth > 0) table.push_back({"depth", format("%u tokens", work.depth)});
    if (work.prompt > 0) {
        table.push_back({format("prefill %u", work.prompt), rate_text(results.prefill)});
    }
    if (work.generate > 0) {
        const std::string chats = work.chats > 1 ? format(" x %u chats", work.chats) : "";
        table.push_back({format("decode %u", work.generate) + chats,
                         rate_text(decode.rates) +
                             format(", %.3f ms a round", 1000 * median(decode.round_seconds))});
        if (has_drafter(options)) {
            table.push_back({"drafts", std::to_string(decode.accepted) + " of " +
                                           std::to_string(decode.drafted) + " accepted"});
        }
        if (bench.schema_file) {
            table.push_back({"schema", std::to_string(decode.replies) + " replies"});
        }
        if (bench.verify) {
            table.push_back({"verified", format_bytes(decode.text_bytes) +
                                             " of text, as each chat gives it alone"});
        }
    }
    return format_facts(table) +
           (bench.stages ? "\n" + stages_text(results.stages, bench.bandwidth_gb_s) : "");
}

}  // namespace

int bench_command(const Options& options) {
    const BenchOptions& bench = options.bench;
    const std::vector<Workload> workloads = list_workloads(bench);
    const std::optional<std::string> schema = read_text_if_given(bench.schema_file);
    const std::vector<int32_t> prompt = read_prompt(options);
    double load_seconds = 0;
    const Model model = load_for(workloads, options, prompt.size(), load_seconds);
    const uint64_t device_bytes = model.info().device_bytes;
    const Json setup = describe_setup(model);

    for (const Workload& work : workloads) {
        const Results results = measure(Benchmark(model, bench, work, schema, prompt), bench, work);
        if (options.json) {
            Json report = setup;
            report.update({{"device_bytes", device_bytes}, {"load_s", load_seconds}});
            report.update(results_json(options, work, results));
            print(report.dump() + "\n");
        } else if (&work == workloads.data()) {
            print(results_text(setup_facts(setup, device_bytes, load_seconds), options, work,
                               results));
        } else {
            print("\n" + results_text({}, options, work, results));
        }
    }
    return 0;
}

}  // namespace cli
