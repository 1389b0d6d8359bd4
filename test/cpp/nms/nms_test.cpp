// The public C++ functions, as a program without Python uses them.

#include "ops/nms/nms.h"

#include <ATen/ops/tensor.h>
#include <gtest/gtest.h>

#include <vector>

namespace sceneops {
namespace {

using Indices = std::vector<int64_t>;

Indices indices_in(const at::Tensor& indices) {
  const auto* first = indices.const_data_ptr<int64_t>();
  return {first, first + indices.numel()};
}

// The first two have an IoU of 9/11.
at::Tensor boxes() {
  return at::tensor({0.F, 0.F, 10.F, 10.F, 1.F, 0.F, 11.F, 10.F, 20.F, 20.F, 30.F, 30.F})
      .view({3, 4});
}

at::Tensor scores() {
  return at::tensor({0.8F, 0.9F, 0.7F});
}

TEST(Nms, KeepsTheBetterOfTwoThatOverlap) {
  EXPECT_EQ(indices_in(nms(boxes(), scores(), 0.5)), (Indices{1, 2}));
  EXPECT_EQ(indices_in(nms(boxes(), scores(), 0.9)), (Indices{1, 0, 2}));
}

TEST(Nms, ComparesOnlyEqualLabels) {
  EXPECT_EQ(indices_in(batched_nms(boxes(), scores(), at::tensor({0, 1, 1}), 0.5)),
            (Indices{1, 0, 2}));
}

TEST(Nms, PadsToAFixedShape) {
  const auto [kept_boxes, kept_scores, labels, indices, count] =
      nms_padded(boxes().view({1, 3, 4}), scores().view({1, 3, 1}), 0.5, 3, 0.75);
  EXPECT_EQ(indices_in(indices), (Indices{1, -1, -1}));
  EXPECT_EQ(indices_in(labels), (Indices{0, -1, -1}));
  EXPECT_EQ(indices_in(count), Indices{1});
  EXPECT_TRUE(kept_boxes[0][0].equal(boxes()[1]));
  EXPECT_TRUE(kept_scores[0].equal(at::tensor({0.9F, 0.F, 0.F})));
}

TEST(Nms, MeasuresRotatedBoxesWithCollinearEdges) {
  const at::Tensor pair =
      at::tensor({0.F, 0.F, 10.F, 5.F, 0.5F, 0.F, 0.F, 11.F, 5.F, 0.5F}).view({2, 5});
  const at::Tensor ious = box_iou_rotated(pair, pair);
  EXPECT_EQ(ious[0][0].item<float>(), 1);
  EXPECT_FLOAT_EQ(ious[0][1].item<float>(), 10.F / 11);
  EXPECT_EQ(indices_in(nms_rotated(pair, at::tensor({0.1F, 0.2F}), 0.9)), Indices{1});
}

TEST(Nms, RefusesBadArguments) {
  EXPECT_THROW(nms(boxes(), scores().narrow(0, 0, 2), 0.5), c10::ValueError);
  EXPECT_THROW(nms(boxes().to(at::kInt), scores(), 0.5), c10::TypeError);
}

}  // namespace
}  // namespace sceneops
