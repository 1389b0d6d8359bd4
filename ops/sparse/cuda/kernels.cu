#include "ops/common/cuda/for_each.cuh"
#include "ops/sparse/kernels.h"
#include "ops/sparse/plain_kernels.h"

namespace sceneops::sparse_ops {
namespace {

template <class RowStep>
struct OneColumn {
  RowStep step;

  __device__ __forceinline__ void operator()(int64_t row, int64_t column) const {
    step(row, column, column + 1);
  }
};

}  // namespace

void run_step(const Gpu& gpu, int64_t rows, int64_t columns, const Step& step) {
  const auto run = [&]<class RowStep>(const RowStep& chosen) {
    for_each_in_rows(gpu, rows, columns, OneColumn<RowStep>{chosen});
  };
  std::visit(run, step);
}

void find_neighbors(const Gpu& gpu, const NeighborParams& params) {
  for_each_in_rows(gpu, params.rows, params.window.taps(), FindNeighbor{params});
}

void convolve(const Gpu& gpu, const ConvParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_in_rows(gpu, params.map.rows, params.out_channels, Convolve<T>{params});
  });
}

void weight_gradient_parts(const Gpu& gpu, const WeightGradientParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    const SumWeightGradient<T> step{params};
    for_each_in_rows(gpu, step.filters(), params.in_channels, step);
  });
}

}  // namespace sceneops::sparse_ops
