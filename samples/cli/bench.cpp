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
    const Json description =
        Json::parse(call_for<std::string>(1 << 18, sparkinfer_model_describe, model.get(), 1));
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

}  // namespace

int bench_command(const Options& options) {
    const BenchOptions& bench = options.bench;
    std::optional<std::string> schema = read_text_if_given(bench.schema_file);
    std::vector<int32_t> prompt = read_prompt(options);
    double load_seconds = 0;
    // The last rounds keep a fixed width too.
    const uint32_t overhang = std::max(options.model.config.draft_width, 1U) - 1;
    const Model model = load_model_for(Benchmark::context_needed(bench) + prompt.size() + overhang,
                                       options.model, &load_seconds);
    const bool drafts = options.model.config.draft != SPARKINFER_DRAFT_NONE;
    const sparkinfer_model_info info = model_info(model);
    const Json setup = describe_setup(model);

    Benchmark benchmark(model, bench, std::move(schema), std::move(prompt));
    const auto prefill = bench.prompt > 0 ? benchmark.prefill_rates() : std::vector<double>();
    const auto runs = bench.generate > 0 ? benchmark.decode_runs() : std::vector<DecodeRun>();
    const auto [decode, round_seconds, replies, text_bytes, drafted, accepted] = add_up(runs);
    if (bench.verify) benchmark.verify_alone(runs);
    const auto stages = bench.stages ? benchmark.stages() : std::vector<StageGroup>();
    const double round_ms = decode.empty() ? 0 : 1000 * median(round_seconds);

    if (options.json) {
        Json report = setup;
        report.update({{"device_bytes", info.device_bytes},
                       {"load_s", load_seconds},
                       {"prompt", bench.prompt},
                       {"generate", bench.generate},
                       {"depth", bench.depth},
                       {"chats", bench.chats},
                       {"prefill_tok_s", median_or_null(prefill)},
                       {"decode_tok_s", median_or_null(decode)},
                       {"round_ms", decode.empty() ? Json() : Json(round_ms)},
                       {"prefill_runs", prefill},
                       {"decode_runs", decode}});
        if (drafts) report.update({{"drafted", drafted}, {"accepted", accepted}});
        if (bench.schema_file) report["replies"] = replies;
        if (bench.verify) report["verified_bytes"] = text_bytes;
        if (bench.stages) report["stages"] = stages_json(stages, bench.bandwidth_gb_s);
        print(report.dump() + "\n");
        return 0;
    }
    Table table;
    for (const auto& fact : setup.items()) {
        table.push_back({fact.key(), fact.value()});
        std::ranges::replace(table.back()[0], '_', ' ');
    }
    table.push_back({"memory", format_bytes(info.device_bytes)});
    table.push_back({"load", format("%.2f s", load_seconds)});
    if (bench.depth > 0) table.push_back({"depth", format("%u tokens", bench.depth)});
    if (!prefill.empty()) table.push_back({format("prefill %u", bench.prompt), rate_text(prefill)});
    if (!decode.empty()) {
        const std::string chats = bench.chats > 1 ? format(" x %u chats", bench.chats) : "";
        table.push_back({format("decode %u", bench.generate) + chats,
                         rate_text(decode) + format(", %.3f ms a round", round_ms)});
    }
    if (drafts) {
        table.push_back(
            {"drafts", std::to_string(accepted) + " of " + std::to_string(drafted) + " accepted"});
    }
    if (bench.schema_file) table.push_back({"schema", std::to_string(replies) + " replies"});
    if (bench.verify) {
        table.push_back(
            {"verified", format_bytes(text_bytes) + " of text, as each chat gives it alone"});
    }
    print(format_facts(table));
    if (bench.stages) print("\n" + stages_text(stages, bench.bandwidth_gb_s));
    return 0;
}

}  // namespace cli
