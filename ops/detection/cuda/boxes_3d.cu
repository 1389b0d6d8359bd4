#include "ops/common/cuda/for_each.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/detection/boxes_3d_kernels.h"

namespace sceneops::detection_ops {

// There are few rows, so small blocks spread them over more multiprocessors.

void decode_rows_3d(const Gpu& gpu, const Decode3dParams& params) {
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    for_each_item<kWarpSize>(gpu, params.rows, DecodeBox3d<T>{params});
  });
}

void list_rows(const Gpu& gpu, const ListParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_item<kWarpSize>(gpu, params.images * params.listed, ListBox<T>{params});
  });
}

}  // namespace sceneops::detection_ops
