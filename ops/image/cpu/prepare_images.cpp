#include <algorithm>
#include <atomic>

#include "ops/common/cpu/parallel.h"
#include "ops/image/kernels.h"

namespace sceneops::image_ops {
namespace {

struct CpuStore {
  static void clear(bool* flag) { std::atomic_ref(*flag).store(false, std::memory_order_relaxed); }

  template <class T>
  static void write(T* pixel, const T (&colors)[kColors], int64_t channels) {
    std::fill(std::copy_n(colors, kColors, pixel), pixel + channels, T{0});
  }
};

}  // namespace

void prepare(Cpu cpu, const PrepareParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_item(cpu, params.items(), /*item_cost=*/64, PreparePixel<T, CpuStore>{params});
  });
}

}  // namespace sceneops::image_ops
