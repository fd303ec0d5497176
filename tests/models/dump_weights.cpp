// dump_weights MODEL FOLDER writes each matrix, as the library computes with it, to FOLDER/NAME in
// F32, and lists the types and names. It lets tests compare weights with other programs'.
#include <fstream>
#include <iostream>

#include "blocks/blocks.h"
#include "models/model.h"

using namespace sparkinfer;

namespace {

void dump(const WeightTable& weights, int32_t index, const std::string& folder) {
    const si_weight& weight = weights[index];
    const size_t slab = size_t{weight.rows} * weight.columns;
    std::vector<float> values(slab * weight.slabs);
    dequantise_row(weight.type, weights.read(index).data(), values.data(), values.size());
    if (weight.factors != nullptr) {
        for (size_t i = 0; i < values.size(); ++i) values[i] *= weight.factors[i / slab];
    }
    std::ofstream file(join_path(folder, weight.name), std::ios::binary);
    file.exceptions(std::ios::failbit | std::ios::badbit);
    file.write(reinterpret_cast<const char*>(values.data()),
               static_cast<std::streamsize>(values.size() * sizeof(float)));
    std::cout << type_name(weight.type) << ' ' << weight.name << '\n';
}

}  // namespace

int main(int count, char** arguments) try {
    if (count != 3) throw std::runtime_error("usage: dump_weights MODEL FOLDER");
    const ModelDescription model = ModelSource(arguments[1]).describe();
    for (int32_t index = 0; index < std::ssize(model.weights.entries()); ++index) {
        if (model.weights[index].role == SI_WEIGHT_MATRIX) dump(model.weights, index, arguments[2]);
    }
    return 0;
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
