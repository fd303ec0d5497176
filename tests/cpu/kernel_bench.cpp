// Times a kernel set's products on one thread, by its processor time.
//
//   cpu_kernel_bench best|avx2|avx_vnni|avx512 COLUMNS TYPE...
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <limits>
#include <map>
#include <string_view>

#include "cpu/kernel_choice.h"
#include "cpu/products.h"
#include "platform/pages.h"

using namespace sparkinfer;
using namespace sparkinfer::cpu;

namespace {

constexpr size_t kPoolBytes = size_t{256} << 20;  // more than the caches hold
constexpr uint32_t kInputCounts[] = {1, 2, 4, 8, 16, 128};
constexpr int kRepeats = 7;

template <class Work>
double least_seconds(const Work& work) {
    double least = std::numeric_limits<double>::infinity();
    for (int repeat = 0; repeat < kRepeats; ++repeat) {
        const std::clock_t start = std::clock();
        work();
        least = std::min(least, static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
    }
    return least;
}

void report(const Kernels& kernels, const si_weight& tile, bool interleaved, std::byte* pool) {
    conformance::Random random("weights");
    std::vector<std::byte> bytes = conformance::random_matrix(random, tile);
    if (interleaved) bytes = interleaved_copy(tile, kernels.strip_rows, bytes);
    const size_t tiles = kPoolBytes / bytes.size();
    for (size_t i = 0; i < tiles; ++i) std::ranges::copy(bytes, pool + i * bytes.size());

    std::printf("%-8s%-12s", type_name(tile.type), interleaved ? "interleaved" : "file");
    size_t next = 0;
    for (const uint32_t count : kInputCounts) {
        const Inputs inputs(kernels, random_inputs(count, tile.columns), tile);
        const Buffer<float> products(size_t{count} * kTileRows);
        const size_t timed = std::max<size_t>(tiles / 4 / (3 + count), 1);
        const double seconds = least_seconds([&] {
            for (size_t i = 0; i < timed; ++i, next = (next + 1) % tiles) {
                inputs.multiply(tile, pool + next * bytes.size(), interleaved, 0, count,
                                products.data());
            }
        });
        const double billions = static_cast<double>(timed) / seconds / 1e9;
        std::printf(" |%3u: %5.1f %5.1f", count, billions * static_cast<double>(bytes.size()),
                    billions * tile.rows * tile.columns * count);
    }
    std::printf("\n");
}

}  // namespace

int main(int argc, char** argv) {
    const std::map<std::string_view, si_kernels> sets = {{"best", SI_KERNELS_BEST},
                                                         {"avx2", SI_KERNELS_AVX2},
                                                         {"avx_vnni", SI_KERNELS_AVX_VNNI},
                                                         {"avx512", SI_KERNELS_AVX512}};
    const auto columns = static_cast<uint32_t>(argc > 3 ? std::atoi(argv[2]) : 0);
    if (columns == 0 || columns % kLargeBlock != 0 || columns > 65536 || !sets.contains(argv[1])) {
        std::fprintf(
            stderr,
            "usage: %s best|avx2|avx_vnni|avx512 COLUMNS TYPE...   (a multiple of 256, to 65536)\n",
            argv[0]);
        return 2;
    }
    const KernelChoice choice = choose_kernels(sets.at(argv[1]), true);
    std::printf("%s kernels. %s\nBy inputs: GB/s of weights, billions of products a second\n",
                choice.kernels.name, choice.notice.c_str());
    const std::shared_ptr<std::byte[]> pool = allocate_resident(kPoolBytes);
    for (const std::string_view name : std::span(argv + 3, argv + argc)) {
        const auto* traits = std::ranges::find(kTypes, name, &TypeTraits::name);
        if (traits == std::end(kTypes)) {
            std::fprintf(stderr, "%s is not a type\n", name.data());
            return 1;
        }
        const si_weight tile = matrix_shape(traits->type, kTileRows, columns);
        report(choice.kernels, tile, false, pool.get());
        if (choice.kernels.strip_rows != 0 && can_interleave(tile)) {
            report(choice.kernels, tile, true, pool.get());
        }
    }
    return 0;
}
