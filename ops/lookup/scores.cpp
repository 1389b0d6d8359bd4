// The matrix product that gives a correlation pyramid.

#include <ATen/Context.h>
#include <ATen/ops/bmm.h>

#include "ops/common/torch/launch.h"
#include "ops/common/torch/tensors.h"
#include "ops/lookup/host.h"

namespace sceneops::lookup_ops {
namespace {

// Each takes contiguous (N, rows, C) factors, and fills (N, left rows, right rows) scores.

// Returns whether it did.
bool try_split_product(const at::Tensor& left, const at::Tensor& right, double scale,
                       at::Tensor& scores) {
  // With fewer rows, writing the terms takes as long as the product saves.
  constexpr int64_t kLeastRows = 1024;
  const bool allows_tf32 =
      at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
      at::Float32Precision::TF32;
  if (!left.is_cuda() || left.scalar_type() != at::kFloat || allows_tf32 || left.size(2) == 0 ||
      min(left.size(1), right.size(1)) < kLeastRows) {
    return false;
  }
  bool is_done = false;
  on_gpu(left.device(), [&](auto gpu) {
    if (!gains_from_split(gpu)) return;
    const auto terms_of = [&](const at::Tensor& factor, bool is_left) {
      const int64_t padded = round_up(factor.size(2), kPieceBytes / 2);
      at::Tensor terms =
          allocate({factor.size(0), factor.size(1), kSplitTerms * padded}, at::kBFloat16, factor);
      split(gpu, {address<float>(factor), factor.size(0) * factor.size(1), factor.size(2), padded,
                  is_left ? static_cast<float>(scale) : 1, is_left, address<void>(terms)});
      return terms;
    };
    at::bmm_out(scores, terms_of(left, true), terms_of(right, false).mT(), at::kFloat);
    is_done = true;
  });
  return is_done;
}

// Most processors have no quick product of half types. Slices keep the float32 scores small.
void widened_product(const at::Tensor& left, const at::Tensor& right, double scale,
                     const at::Tensor& scores) {
  constexpr int64_t kSliceScores = 1 << 22;
  const int64_t rows = ceil_div(kSliceScores, scores.size(0) * scores.size(2));
  const at::Tensor wide = to_opmath(right).mT();
  for (int64_t row = 0; row < scores.size(1); row += rows) {
    scores.slice(1, row, row + rows)
        .copy_(to_opmath(left.slice(1, row, row + rows)).bmm(wide).mul_(scale));
  }
}

}  // namespace

void write_scores(const at::Tensor& first, const at::Tensor& features, const at::Tensor& pyramid) {
  if (pyramid.numel() == 0) return;
  // One product for each image, or for each row of a stereo pair. cuBLAS is quickest with rows of
  // channels, which are also aligned at any size of the map.
  const int64_t axis = features.dim() == 4 ? 0 : 1;
  const at::Tensor left = first.permute({0, 2, 3, 1}).contiguous().flatten(axis, axis + 1);
  const at::Tensor right = features.contiguous().flatten(0, -3);
  at::Tensor scores = pyramid.flatten(axis, axis + 1);
  const double scale = scale_for(first.size(1));
  if (kernel_type(first) != first.scalar_type()) {
    widened_product(left, right, scale, scores);
  } else if (!try_split_product(left, right, scale, scores)) {
    scores.baddbmm_(left, right.mT(), /*beta=*/0, scale);
  }
}

}  // namespace sceneops::lookup_ops
