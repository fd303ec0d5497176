// Released layouts never change: a struct may only gain fields at its end.
#include <doctest/doctest.h>

#include <cstddef>

#include "sparkinfer.h"

extern "C" uint32_t version_seen_from_c();

#define AT(field, offset) CHECK(offsetof(Struct, field) == (offset))

TEST_CASE("the header serves C99, and matches the library") {
    CHECK(version_seen_from_c() == SPARKINFER_VERSION_MAJOR * 10000 +
                                       SPARKINFER_VERSION_MINOR * 100 + SPARKINFER_VERSION_PATCH);
}

TEST_CASE("layout of sparkinfer_config") {
    using Struct = sparkinfer_config;
    AT(size, 0);
    AT(backend, 4);
    AT(devices, 8);
    AT(device_count, 16);
    AT(kernels, 20);
    AT(threads, 24);
    AT(context_length, 28);
    AT(memory_budget, 32);
    AT(kv_type, 40);
    AT(quantize, 44);
    AT(enable_paths, 48);
    AT(disable_paths, 56);
    AT(draft, 64);
    AT(vocabulary_only, 68);
    AT(draft_path, 72);
    AT(draft_path_length, 80);
    AT(module_directory, 88);
    AT(module_directory_length, 96);
    AT(log, 104);
    AT(log_user, 112);
    AT(progress, 120);
    AT(progress_user, 128);
    AT(checkpoint_budget, 136);
    AT(draft_width, 144);
    AT(file_access, 148);
    AT(cache_directory, 152);
    AT(cache_directory_length, 160);
    AT(split, 168);
    AT(offload, 172);
    AT(chats, 176);
    AT(rank_timeout_ms, 180);
    CHECK(sizeof(Struct) == 184);
}

TEST_CASE("layout of sparkinfer_memory_plan") {
    using Struct = sparkinfer_memory_plan;
    AT(size, 0);
    AT(fits, 4);
    AT(backend, 8);
    AT(context_length, 12);
    AT(fitting_context_length, 16);
    AT(cpu_expert_layers, 20);
    AT(cpu_layers, 24);
    AT(reserved, 28);
    AT(device_bytes, 32);
    AT(host_bytes, 40);
    AT(needed_bytes, 48);
    AT(available_bytes, 56);
    CHECK(sizeof(Struct) == 64);
}

TEST_CASE("layout of sparkinfer_device_info") {
    using Struct = sparkinfer_device_info;
    AT(size, 0);
    AT(backend, 4);
    AT(index, 8);
    AT(available, 12);
    AT(total_bytes, 16);
    AT(free_bytes, 24);
    AT(name, 32);
    AT(name_length, 40);
    AT(reason, 48);
    AT(reason_length, 56);
    CHECK(sizeof(Struct) == 64);
}

TEST_CASE("layout of sparkinfer_check") {
    using Struct = sparkinfer_check;
    AT(size, 0);
    AT(passed, 4);
    AT(name, 8);
    AT(name_length, 16);
    AT(detail, 24);
    AT(detail_length, 32);
    CHECK(sizeof(Struct) == 40);
}

TEST_CASE("layout of sparkinfer_model_info") {
    using Struct = sparkinfer_model_info;
    AT(size, 0);
    AT(backend, 4);
    AT(vocabulary_size, 8);
    AT(context_length, 12);
    AT(device_bytes, 16);
    AT(host_bytes, 24);
    AT(architecture, 32);
    AT(architecture_length, 40);
    AT(device, 48);
    AT(device_length, 56);
    AT(capabilities, 64);
    AT(chat_template, 72);
    AT(chat_template_length, 80);
    CHECK(sizeof(Struct) == 88);
}

TEST_CASE("layout of sparkinfer_path_info") {
    using Struct = sparkinfer_path_info;
    AT(size, 0);
    AT(state, 4);
    AT(reason, 8);
    AT(reason_length, 16);
    CHECK(sizeof(Struct) == 24);
}

TEST_CASE("layout of sparkinfer_sampling") {
    using Struct = sparkinfer_sampling;
    AT(size, 0);
    AT(temperature, 4);
    AT(top_k, 8);
    AT(top_p, 12);
    AT(min_p, 16);
    AT(repetition_penalty, 20);
    AT(presence_penalty, 24);
    AT(frequency_penalty, 28);
    AT(seed, 32);
    AT(penalty_window, 40);
    AT(bias_tokens, 48);
    AT(bias_values, 56);
    AT(bias_count, 64);
    CHECK(sizeof(Struct) == 72);
}

TEST_CASE("layout of sparkinfer_stage") {
    using Struct = sparkinfer_stage;
    AT(size, 0);
    AT(reserved, 4);
    AT(name, 8);
    AT(name_length, 16);
    AT(kernel, 24);
    AT(kernel_length, 32);
    AT(bytes, 40);
    AT(seconds, 48);
    CHECK(sizeof(Struct) == 56);
}

TEST_CASE("layout of sparkinfer_message") {
    using Struct = sparkinfer_message;
    AT(size, 0);
    AT(reserved, 4);
    AT(role, 8);
    AT(role_length, 16);
    AT(content, 24);
    AT(content_length, 32);
    CHECK(sizeof(Struct) == 40);
}

TEST_CASE("layout of sparkinfer_request") {
    using Struct = sparkinfer_request;
    AT(size, 0);
    AT(flags, 4);
    AT(messages, 8);
    AT(message_count, 16);
    AT(messages_json, 24);
    AT(messages_json_length, 32);
    AT(raw_text, 40);
    AT(raw_text_length, 48);
    AT(raw_tokens, 56);
    AT(raw_token_count, 64);
    AT(tools_json, 72);
    AT(tools_json_length, 80);
    AT(chat_template, 88);
    AT(chat_template_length, 96);
    AT(sampling, 104);
    AT(stops, 112);
    AT(stop_lengths, 120);
    AT(stop_count, 128);
    AT(max_tokens, 136);
    AT(think, 140);
    AT(think_budget, 144);
    AT(top_logprobs, 148);
    AT(schema_json, 152);
    AT(schema_json_length, 160);
    AT(tool_name, 168);
    AT(tool_name_length, 176);
    AT(tool_choice, 184);
    AT(reserved, 188);
    AT(variables_json, 192);
    AT(variables_json_length, 200);
    AT(prefix, 208);
    AT(prefix_length, 216);
    AT(suffix, 224);
    AT(suffix_length, 232);
    AT(regex, 240);
    AT(regex_length, 248);
    AT(choices, 256);
    AT(choice_lengths, 264);
    AT(choice_count, 272);
    CHECK(sizeof(Struct) == 280);
}

TEST_CASE("layout of sparkinfer_event") {
    using Struct = sparkinfer_event;
    AT(size, 0);
    AT(kind, 4);
    AT(text, 8);
    AT(text_length, 16);
    AT(end_reason, 24);
    AT(prompt_tokens, 28);
    AT(reused_tokens, 32);
    AT(processed_tokens, 36);
    AT(generated_tokens, 40);
    AT(drafted_tokens, 44);
    AT(accepted_tokens, 48);
    AT(dropped_messages, 52);
    AT(cut_short, 56);
    AT(token, 60);
    AT(logprob, 64);
    AT(top_count, 68);
    AT(top_tokens, 72);
    AT(top_logprobs, 80);
    AT(tool_name, 88);
    AT(tool_name_length, 96);
    AT(tool_call_id, 104);
    AT(tool_call_id_length, 112);
    AT(prompt_seconds, 120);
    AT(generation_seconds, 128);
    AT(reasoning_tokens, 136);
    AT(reserved, 140);
    CHECK(sizeof(Struct) == 144);
}
