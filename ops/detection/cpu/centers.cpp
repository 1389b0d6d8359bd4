#include <cstring>
#include <functional>

#include "ops/common/cpu/parallel.h"
#include "ops/detection/centers_kernels.h"

namespace sceneops::detection_ops {

void copy_patches(Cpu cpu, const PatchParams& params) {
  for_each_item(cpu, params.patch_pixels(), 30 + params.pixel_bytes / 16, [&](int64_t pixel) {
    char* const target = static_cast<char*>(params.patches) + pixel * params.pixel_bytes;
    if (const char* const source = params.source_of(pixel)) {
      std::memcpy(target, source, params.pixel_bytes);
    } else {
      std::memset(target, 0, params.pixel_bytes);
    }
  });
}

void sum_branches(Cpu cpu, const BranchParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    const BranchSum<T> sum{params};
    for_each_item(cpu, params.rows() * params.value_count, kTaps * params.depth, [&](int64_t item) {
      static_cast<T*>(params.values)[item] = sum.part(item, 0, 1);
    });
  });
}

void decode_centers(Cpu cpu, const DecodeCentersParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_item(cpu, params.rows(), 150, DecodeCenter<T>{params});
  });
}

void suppress_circles(Cpu cpu, const CircleParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    const CircleNms<T> nms{params};
    for_each_item(cpu, params.lists(), 1 + params.length * params.most,
                  [&](int64_t list) { nms.suppress(list, 0, 1, std::identity()); });
  });
}

void list_centers(Cpu cpu, const ListCentersParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_item(cpu, params.lists() * params.most, 30, ListCenter<T>{params});
  });
}

}  // namespace sceneops::detection_ops
