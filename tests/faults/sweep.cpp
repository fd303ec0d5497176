// Loads a model, chats, saves and unloads, once for each call of a kind, with that call failing.
//
//   test_faults MODEL CHAT_FILE MOST memory|file|device once|lasting cpu|mtp|layers|ranks|MODULE
//   [offload]
//
// MOST is `all`, or the most calls to fail, which are then spread evenly over the session.
// Vulkan's module needs the idle loader on the library path.
//
// It allocates nothing itself while a fault is armed.
#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <string>

#include "faults/faults.h"
#include "sparkinfer.h"

namespace {

constexpr uint64_t kNul = SPARKINFER_NUL_TERMINATED;
constexpr unsigned kHangSeconds = 30;

struct Setup {
    const char *model, *chat_file;
    sparkinfer_config config;
};

struct Outcome {
    sparkinfer_status status = SPARKINFER_OK;
    std::array<char, 256> message{};
    std::array<char, 512> messages{};
    bool left_chat_busy = false, was_retried = false;
};

class Session {
public:
    explicit Session(const Setup& setup) : drafts_(setup.config.draft != SPARKINFER_DRAFT_NONE) {
        // The idle GPU heeds no mask, and exports no state that could be taken back.
        const bool is_on_cpu = setup.config.backend == SPARKINFER_BACKEND_CPU;
        call(sparkinfer_model_load, setup.model, kNul, &setup.config, &model_);
        call(sparkinfer_chat_create, model_, &chat_);
        const bool is_whole_on_cpu = is_on_cpu && setup.config.device_count == 0;
        const bool is_constrained = is_whole_on_cpu && !drafts_;
        converse(is_constrained);
        if (outcome.status == SPARKINFER_ERROR_OUT_OF_MEMORY && chat_ != nullptr &&
            is_whole_on_cpu) {
            // The same chat must then give the right reply.
            outcome.status = SPARKINFER_OK;
            outcome.was_retried = true;
            converse(is_constrained);
        }
        call(sparkinfer_chat_save, chat_, setup.chat_file, kNul);
        call(sparkinfer_chat_fork, chat_, &fork_);

        if (is_on_cpu) {
            call(sparkinfer_chat_load, fork_, setup.chat_file, kNul);
        }
        uint64_t length = 0;
        std::array<char, 1 << 14> description;
        call(sparkinfer_model_describe, model_, 1, description.data(), description.size(), &length);
        call(sparkinfer_chat_messages, fork_, outcome.messages.data(), outcome.messages.size(),
             &length);
    }
    Session(const Session&) = delete;
    Session& operator=(const Session&) = delete;
    ~Session() {
        sparkinfer_model_free(model_);
        sparkinfer_chat_free(chat_);
        sparkinfer_chat_free(fork_);
    }

    Outcome outcome;

private:
    // Does nothing after a failure.
    template <class Function, class... Arguments>
    bool call(Function function, Arguments... arguments) {
        if (outcome.status != SPARKINFER_OK) return false;
        sparkinfer_error* error = nullptr;
        outcome.status = function(arguments..., &error);
        std::strncpy(outcome.message.data(), sparkinfer_error_message(error),
                     outcome.message.size() - 1);
        sparkinfer_error_free(error);
        return outcome.status == SPARKINFER_OK;
    }

    void converse(bool is_constrained) {
        sparkinfer_sampling sampling;
        sparkinfer_sampling_init(&sampling, sizeof sampling);
        sampling.seed = 1;
        sparkinfer_request request;
        sparkinfer_request_init(&request, sizeof request);
        request.sampling = &sampling;
        request.max_tokens = drafts_ ? 12 : 3;  // several rounds, and text that needs an allocation
        request.messages_json = R"([{"role": "user", "content": "q1 w2 e3 r4 t5 y6 u7 i8 é"}])";
        request.chat_template = "{{ messages[0].content }}{{ '>' if add_generation_prompt }}";
        if (drafts_) request.flags |= SPARKINFER_REQUEST_IGNORE_END;
        if (is_constrained) request.schema_json = R"({"type": "array"})";
        call(sparkinfer_chat_send, chat_, &request);
        sparkinfer_event event{};
        event.size = sizeof event;
        while (event.kind != SPARKINFER_EVENT_END &&
               call(sparkinfer_chat_next, chat_, SPARKINFER_WAIT_FOREVER, &event)) {
        }
        uint64_t length = 0;
        outcome.left_chat_busy |=
            sparkinfer_chat_messages(chat_, nullptr, 0, &length, nullptr) == SPARKINFER_ERROR_BUSY;
    }

    bool drafts_;
    sparkinfer_model* model_ = nullptr;
    sparkinfer_chat *chat_ = nullptr, *fork_ = nullptr;
};

bool is_whole(const char* chat_file, const Outcome& sound) {
    Outcome read;
    uint64_t length = 0;
    sparkinfer_chat_file_messages(chat_file, kNul, read.messages.data(), read.messages.size(),
                                  &length, nullptr);
    const std::filesystem::directory_iterator files(std::filesystem::path(chat_file).parent_path());
    return read.messages == sound.messages && std::distance(begin(files), end(files)) == 1;
}

// Null if all is well.
const char* judge(const Setup& setup, faults::Kind kind, const Outcome& outcome,
                  const Outcome& sound) {
    const sparkinfer_status expected =
        kind == faults::Kind::kFile ? SPARKINFER_ERROR_IO : SPARKINFER_ERROR_OUT_OF_MEMORY;
    const bool has_devices =
        setup.config.backend != SPARKINFER_BACKEND_CPU || setup.config.device_count != 0;
    if (outcome.status == SPARKINFER_OK && outcome.messages != sound.messages)
        return "the reply is wrong";
    if (outcome.status != SPARKINFER_OK && outcome.status != expected &&
        (!has_devices || outcome.status != SPARKINFER_ERROR_DEVICE)) {
        return "the status is wrong";
    }
    if (outcome.left_chat_busy) return "the reply has not ended";
    if (!is_whole(setup.chat_file, sound))
        return "the saved chat is spoilt, or has a stray beside it";
    return Session(setup).outcome.messages == sound.messages ? nullptr
                                                             : "the next load does not work";
}

uint64_t count_calls(const Setup& setup, faults::Kind kind) {
    faults::arm(kind, UINT64_MAX, false);
    static_cast<void>(Session(setup));
    return faults::disarm();
}

bool limit_until_offloaded(Setup& setup) {
    setup.config.chats = 2;
    sparkinfer_memory_plan plan{};
    plan.size = sizeof plan;
    while (sparkinfer_plan_memory(setup.model, kNul, &setup.config, &plan, nullptr) ==
               SPARKINFER_OK &&
           plan.fits != 0) {
        if (plan.cpu_expert_layers != 0) return true;
        setup.config.memory_budget = plan.device_bytes - 1;
    }
    return false;
}

}  // namespace

int main(int count, char** arguments) {
    if (count != 7 && count != 8) return 2;
    const std::string most = arguments[3], name = arguments[4], place = arguments[6];
    const faults::Kind kind = name == "memory" ? faults::Kind::kMemory
                              : name == "file" ? faults::Kind::kFile
                                               : faults::Kind::kDevice;
    const bool lasts = std::string(arguments[5]) == "lasting";
    Setup setup{arguments[1], arguments[2], {}};
    sparkinfer_config_init(&setup.config, sizeof setup.config);
    setup.config.backend = SPARKINFER_BACKEND_CPU;
    setup.config.threads = place == "cpu" ? 2 : 1;
    setup.config.context_length = 48;
    const std::string modules = std::filesystem::path(place).parent_path();
    const std::string cache = std::filesystem::path(setup.chat_file).parent_path() += "-cache";
    const std::array<uint32_t, 2> devices{};
    if (place == "layers" || place == "ranks") {
        setup.config.devices = devices.data();
        setup.config.device_count = devices.size();
        setup.config.split = place == "ranks" ? SPARKINFER_SPLIT_TENSOR : SPARKINFER_SPLIT_LAYERS;
    } else if (place == "mtp") {
        setup.config.draft = SPARKINFER_DRAFT_MTP;
        setup.config.draft_width = 3;
    } else if (place != "cpu") {
        // It stays loaded, since the dynamic loader's own faults are not the library's.
        if (dlopen(arguments[6], RTLD_NOW) == nullptr) return 2;
        setup.config.backend = SPARKINFER_BACKEND_CUDA;
        if (place.ends_with("vulkan.so")) {
            if (dlopen("libvulkan.so.1", RTLD_NOW) == nullptr) return 2;
            setup.config.backend = SPARKINFER_BACKEND_VULKAN;
            setup.config.cache_directory = cache.c_str();
        }
        setup.config.module_directory = modules.c_str();
        if (count == 8 && !limit_until_offloaded(setup)) return 2;
    }

    const Outcome sound = Session(setup).outcome;
    std::printf("without a fault: %d %s%s\n", sound.status, sound.message.data(),
                sound.messages.data());
    if (sound.status != SPARKINFER_OK) return 1;
    const uint64_t stride = most == "all" ? 1 : count_calls(setup, kind) / std::stoul(most) + 1;
    uint64_t failed = 0, reported = 0, wrong = 0;
    for (uint64_t number = 1;; number += stride) {
        alarm(kHangSeconds);
        const int64_t held = faults::held_resources();
        faults::arm(kind, number, lasts);
        const Outcome outcome = Session(setup).outcome;
        if (faults::disarm() < number) break;
        ++failed;
        reported += outcome.status != SPARKINFER_OK || outcome.was_retried ? 1 : 0;
        const char* fault = judge(setup, kind, outcome, sound);
        // The C library keeps a few blocks for itself, but only the first time.
        if (const int64_t kept = faults::held_resources(); kept > held) {
            faults::arm(kind, number, lasts);
            static_cast<void>(Session(setup));
            faults::disarm();
            static_cast<void>(Session(setup));
            if (faults::held_resources() > kept) fault = "something leaked";
        }
        if (fault == nullptr) continue;
        std::printf("call %llu: %s: %d %s\n", static_cast<unsigned long long>(number), fault,
                    outcome.status, outcome.message.data());
        std::fflush(stdout);
        if (++wrong == 40) break;
    }
    std::printf("%s calls failed, %s reported\n", std::to_string(failed).c_str(),
                std::to_string(reported).c_str());
    return wrong == 0 ? 0 : 1;
}
