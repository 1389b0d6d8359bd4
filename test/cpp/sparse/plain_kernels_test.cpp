// The steps that only CUDA launches, run on the CPU against the operators.

#include "ops/sparse/plain_kernels.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/stack.h>
#include <gtest/gtest.h>

#include "ops/sparse/sparse.h"

namespace sceneops::sparse_ops {
namespace {

void run_each(int64_t rows, int64_t columns, const auto& step) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) step(row, column);
  }
}

// Small whole numbers, whose sums are exact in any order.
at::Tensor whole_numbers(at::IntArrayRef shape) {
  const at::Tensor places = at::arange(c10::multiply_integers(shape));
  return places.square().remainder(13).sub(6).to(at::kFloat).view(shape);
}

// A strided and dilated layer on 50 scattered sites of two grids of 4 x 5 x 6.
struct PlainKernels : testing::Test {
  PlainKernels() {
    std::tie(reached, neighbors) = strided_neighbors(
        sites, {4, 5, 6}, 2, window.size, window.stride, window.padding, window.dilation);
  }

  Product product() const {
    const NeighborMap map{neighbors.const_data_ptr<int>(), neighbors.size(0), window.taps(), 50};
    return {Dtype::kFloat32, map, 3, 4, features.const_data_ptr()};
  }

  Window window{{2, 3, 3}, {1, 2, 2}, {0, 1, 2}, {1, 1, 2}};
  at::Tensor keys = at::arange(50).mul(77).remainder(240);
  at::Tensor sites = at::stack({keys.floor_divide(120), keys.floor_divide(30).remainder(4),
                                keys.floor_divide(6).remainder(5), keys.remainder(6)},
                               1)
                         .to(at::kInt);
  at::Tensor features = whole_numbers({50, 3});
  at::Tensor reached;
  at::Tensor neighbors;
};

TEST_F(PlainKernels, FindTheSameNeighbors) {
  const auto [sorted, rows] = keys.sort();
  const SiteIndex index{
      {3, 2, {4, 5, 6}}, sorted.const_data_ptr<int64_t>(), rows.const_data_ptr<int64_t>(), 50};
  const at::Tensor found = at::empty_like(neighbors);
  run_each(reached.size(0), window.taps(),
           FindNeighbor{{index, window, reached.const_data_ptr<int>(), nullptr, reached.size(0),
                         found.data_ptr<int>()}});
  EXPECT_TRUE(found.ge(0).any().item<bool>());
  EXPECT_TRUE(found.equal(neighbors));
}

TEST_F(PlainKernels, GiveTheSameConvolution) {
  const at::Tensor weight = whole_numbers({4, window.taps(), 3});
  const at::Tensor bias = whole_numbers({4});
  const at::Tensor residual = whole_numbers({reached.size(0), 4});
  const at::Tensor output = at::empty_like(residual);
  for (const bool relu : {false, true}) {
    run_each(output.size(0), 4,
             Convolve<float>{{product(), weight.const_data_ptr(), bias.const_data_ptr(),
                              residual.const_data_ptr(), relu, output.data_ptr()}});
    EXPECT_TRUE(output.equal(sparse_conv(features, weight, neighbors, bias, residual, relu)));
  }
}

TEST_F(PlainKernels, GiveTheSameWeightGradient) {
  const at::Tensor grad = whole_numbers({reached.size(0), 4});
  const at::Tensor parts = grad.new_zeros({5, 4, window.taps(), 3});
  const SumWeightGradient<float> step{{product(), grad.const_data_ptr(), 5, parts.data_ptr()}};
  run_each(step.filters(), 3, step);
  EXPECT_TRUE(parts.sum(0).equal(_sparse_conv_weight_backward(grad, features, neighbors)));
}

}  // namespace
}  // namespace sceneops::sparse_ops
