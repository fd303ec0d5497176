// HIP's calls for modules, launches and graphs.
#include <elf.h>

#include <algorithm>
#include <cstring>

#include "gpu/images.h"
#include "hip/emulator/emulated.h"
#include "machine.h"
#include "platform/error.h"

namespace sparkinfer::hip {

using namespace stand_in;

namespace {

// A code object does not say which image it belongs to, so it is compared with the plain one's
// units. A unit that both images have runs no matrix instruction. Equal headers mean equal sizes.
bool is_plain(const void* unit) {
    static const auto embedded = [] {
        std::vector<std::vector<char>> units;
        for (const gpu::PackedCode& code : gpu::embedded_code()) {
            if (code.name.find("_plain_") != std::string_view::npos)
                units.push_back(gpu::unpack_code(code.name));
        }
        return units;
    }();
    return std::ranges::any_of(embedded, [&](const std::vector<char>& code) {
        return std::memcmp(unit, code.data(), sizeof(Elf64_Ehdr)) == 0 &&
               std::memcmp(unit, code.data(), code.size() - 1) == 0;
    });
}

// Checks a launch against the card and the kernel's metadata, and copies its argument.
std::function<void()> prepare(const Machine& m, const KernelNode& launch) {
    const Function& function = *m.functions.at(static_cast<const Function*>(launch.function));
    const Module& module = current(m.modules, function.module.lock().get());
    const Card& card = m.cards[module.device];
    const KernelFacts facts = function.facts;
    const auto demand = [&](bool condition, const char* rule) {
        if (!condition) misuse(concat(function.name, ": ", rule));
    };
    const Extent grid = launch.grid, block = launch.block;
    demand(block.x == facts.threads && block.y == 1 && block.z == 1,
           "a block must have the threads that its kernel was compiled for");
    demand(facts.wave_lanes == card.wave_lanes, "a kernel must have its card's wave size");
    demand(grid.x != 0 && grid.y != 0 && grid.z != 0, "a grid must not be empty");
    demand(uint64_t{grid.x} * block.x <= UINT32_MAX && grid.y <= 65535 && grid.z <= 65535,
           "a grid must be within the card's limits");
    demand(facts.static_shared_bytes + launch.shared_bytes <= card.shared_bytes,
           "a block's shared memory must fit the card's");
    demand(launch.parameters != nullptr && launch.extra == nullptr,
           "the argument must be given as a parameter");

    // HIP copies as many bytes as the metadata says, and the emulator demands the struct's size.
    const auto* const argument = static_cast<const std::byte*>(launch.parameters[0]);
    const emulator::AmdImage image{card.target, module.has_matrices, m.wrong_layout};
    return [image, function, grid, shared_bytes = launch.shared_bytes,
            bytes = std::vector(argument, argument + facts.argument_bytes)] {
        require(!function.module.expired(), "a module must stay loaded while its kernels run");
        emulator::run_amd_kernel(image, function.name, {grid.x, grid.y, grid.z},
                                 function.facts.threads, shared_bytes, bytes);
    };
}

}  // namespace

Status hipModuleLoadData(Module** module, const void* image) {
    return enter(__func__, [&](Machine& m) {
        std::optional<CodeObject> code = read_code_object(image);
        if (!code) return kInvalidImage;
        if (code->target != m.cards[current_device()].target) return kNoBinaryForGpu;
        const bool has_matrices = !is_plain(image);
        *module = m.modules.add({current_device(), image, has_matrices, std::move(*code)});
        return Status::kSuccess;
    });
}

Status hipModuleGetFunction(Function** function, Module* module, const char* name) {
    return enter(__func__, [&](Machine& m) {
        const CodeObject& code = current(m.modules, module).code;
        if (!code.kernels.contains(name)) return kNotFound;
        *function = m.functions.add({m.modules.at(module), name, code.kernels.at(name)});
        return Status::kSuccess;
    });
}

Status hipModuleUnload(Module* module) {
    return release(__func__, [&](Machine& m) {
        require(std::memcmp(m.modules.at(module)->image, ELFMAG, SELFMAG) == 0,
                "an image must outlive its module");
        m.modules.remove(module);
        for (const auto functions = m.functions.all(); const auto& [handle, function] : functions) {
            if (function->module.expired()) m.functions.remove(handle);
        }
    });
}

Status hipModuleLaunchKernel(Function* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                             unsigned block_x, unsigned block_y, unsigned block_z,
                             unsigned shared_bytes, Stream* stream, void** parameters,
                             void** extra) {
    return enter(__func__, [&](Machine& m) {
        const Extent block{block_x, block_y, block_z}, grid{grid_x, grid_y, grid_z};
        const KernelNode launch{block, extra, function, grid, parameters, shared_bytes};
        current(m.streams, stream).queue.push_back(prepare(m, launch));
        return Status::kSuccess;
    });
}

Status hipGraphCreate(Graph** graph, unsigned flags) {
    return enter(__func__, [&](Machine& m) {
        require(flags == 0, "a graph has no flags");
        *graph = m.graphs.add({current_device(), {}});
        return Status::kSuccess;
    });
}

Status hipGraphAddKernelNode(GraphNode** node, Graph* graph, GraphNode* const* dependencies,
                             size_t dependency_count, const KernelNode* launch) {
    return enter(__func__, [&](Machine& m) {
        std::deque<GraphNode>& nodes = current(m.graphs, graph).nodes;
        require(nodes.empty() ? dependency_count == 0
                              : dependency_count == 1 && dependencies[0] == &nodes.back(),
                "a node that does not depend on its predecessor would run beside it");
        nodes.push_back({prepare(m, *launch)});
        *node = &nodes.back();
        return Status::kSuccess;
    });
}

Status hipGraphInstantiateWithFlags(ReadyGraph** ready, Graph* graph, unsigned long long flags) {
    return enter(__func__, [&](Machine& m) {
        require(flags == 0, "a graph of kernels needs no flags");
        *ready = m.ready_graphs.add({current(m.graphs, graph)});
        return Status::kSuccess;
    });
}

Status hipGraphDestroy(Graph* graph) {
    return release(__func__, [&](Machine& m) { m.graphs.remove(graph); });
}

Status hipGraphLaunch(ReadyGraph* ready, Stream* stream) {
    return enter(__func__, [&](Machine& m) {
        Stream& queue = current(m.streams, stream);
        for (const GraphNode& node : current(m.ready_graphs, ready).nodes) {
            queue.queue.push_back(node.work);
        }
        return Status::kSuccess;
    });
}

Status hipGraphExecDestroy(ReadyGraph* ready) {
    return release(__func__, [&](Machine& m) { m.ready_graphs.remove(ready); });
}

}  // namespace sparkinfer::hip
