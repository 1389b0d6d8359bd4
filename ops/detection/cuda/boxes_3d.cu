#include "ops/common/cuda/for_each.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/detection/boxes_3d_kernels.h"

namespace sceneops::detection_ops {
namespace {

// A row finds its place by counting those that come before it. That is quadratic, as the padded
// NMS that kept them is, but needs only one launch.
template <class T>
struct ListBox : RowLister<T> {
  __device__ void operator()(int64_t item) const {
    const int64_t image = item / this->listed;
    const int64_t row = item - image * this->listed;
    const int64_t sorted = this->rows_to_sort(image);
    if (row >= sorted) return this->move(image, row, row);
    const int64_t* const own = this->labels + image * this->kept;
    int64_t place = 0;
    for (int64_t other = 0; other < sorted; ++other) {
      place += (other < row ? own[other] <= own[row] : own[other] < own[row]) ? 1 : 0;
    }
    this->move(image, row, place);
  }
};

}  // namespace

// There are few rows, so small blocks spread them over more multiprocessors.

void decode_rows_3d(const Gpu& gpu, const Decode3dParams& params) {
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    for_each_item<kWarpSize>(gpu, params.rows, DecodeBox3d<T>{params});
  });
}

void list_rows(const Gpu& gpu, const ListParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_item<kWarpSize>(gpu, params.images * params.listed, ListBox<T>{{params}});
  });
}

}  // namespace sceneops::detection_ops
