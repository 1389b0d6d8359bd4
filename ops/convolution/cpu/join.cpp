#include "ops/common/cpu/parallel.h"
#include "ops/convolution/cpu/rows.h"

namespace sceneops::convolution_ops {

void join(Cpu /*cpu*/, const JoinParams& params) {
  const auto join_rows = dispatch_opmath(params.dtype, []<class T>(T) {
    return for_simd_level([](auto level) { return &cpu::join_rows<level.value, T>; });
  });
  const NchwSizes& sizes = params.sizes;
  parallel_ranges(sizes.images * sizes.height, sizes.width * sizes.channels,
                  [&](int64_t begin, int64_t end) { join_rows(params, begin, end); });
}

}  // namespace sceneops::convolution_ops
