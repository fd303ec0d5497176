#include "cpu_backend.h"

#include "cpu/model.h"

namespace sparkinfer {

const si_backend& cpu_backend() {
    static constexpr si_backend kTable = make_backend_table<cpu::Model>();
    return kTable;
}

std::vector<bool> cpu_reads_in_place(const si_model_desc& desc) {
    const cpu::Program program(desc, cpu::Purpose::kMeasure);
    std::vector<bool> in_place(desc.weight_count);
    for (uint32_t i = 0; i < desc.weight_count; ++i) in_place[i] = program.reads_in_place(i);
    return in_place;
}

}  // namespace sparkinfer
