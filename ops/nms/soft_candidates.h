// The boxes that Soft-NMS chooses among, and the exact rule by which a pick lowers their scores.
// Each step rounds as mmcv's kernel does, so nothing here may be fused or reordered.

#pragma once

#include <cmath>
#include <cstdint>

#include "ops/nms/candidates.h"
#include "ops/nms/exponential.h"

namespace sceneops::nms_ops {

// An axis-aligned box, with `offset` added to every width and height.
template <class T>
struct OffsetBox {
  using Value = T;

  UprightBox<T> edges;
  T offset;

  SCENEOPS_INLINE T width() const { return edges.x2 - edges.x1 + offset; }
  SCENEOPS_INLINE T height() const { return edges.y2 - edges.y1 + offset; }
  SCENEOPS_INLINE T area() const { return width() * height(); }
  SCENEOPS_INLINE bool has_inside() const { return width() > 0 && height() > 0; }

  SCENEOPS_INLINE Aabb aabb() const {
    if (offset == 0) return edges.aabb();
    const double reach = offset * (1 + 0x1p-20);  // It covers the rounding of a sum with 1.
    return aabb_around(edges.x1, edges.y1, edges.x2 + reach, edges.y2 + reach);
  }

  SCENEOPS_INLINE T intersection(const OffsetBox& other) const {
    const UprightBox<T>& a = edges;
    const UprightBox<T>& b = other.edges;
    return max<T>(0, min(a.x2, b.x2) - max(a.x1, b.x1) + offset) *
           max<T>(0, min(a.y2, b.y2) - max(a.y1, b.y1) + offset);
  }
};

template <class T>
class SoftCandidates {
 public:
  using Box = Candidate<UprightBox<T>>;

  // The score of a box that has been picked or dropped. No live box has a negative one.
  static constexpr T kGone = -1;

  explicit SoftCandidates(const SoftNmsParams& params)
      : upright_(params),
        prefilter_(prefilter_threshold(params)),
        scores_(params.scores.row<T>(0)),
        has_score_threshold_(params.score_threshold.has_value()),
        method_(params.method),
        score_threshold_(static_cast<T>(params.score_threshold.value_or(0))),
        iou_threshold_(static_cast<T>(params.iou_threshold)),
        sigma_(static_cast<T>(params.sigma)),
        min_score_(static_cast<T>(params.min_score)),
        offset_(static_cast<T>(params.offset)) {}

  SCENEOPS_INLINE static bool is_gone(T score) { return score < 0; }

  SCENEOPS_INLINE int per_image() const { return upright_.layout.candidates(); }

  SCENEOPS_INLINE Box at(int64_t image, int id) const { return upright_.at(image, id); }

  SCENEOPS_INLINE T first_score(int64_t image, int id) const {
    const T score = scores_[image * per_image() + id];
    return score < min_score_ || (has_score_threshold_ && !(score > score_threshold_)) ? kGone
                                                                                       : score;
  }

  // Boxes have rank 0. A pick may lower any of them, and so searches with rank 1.
  SCENEOPS_INLINE Proxy proxy(const Box& box) const {
    return prefilter_.proxy({{box.box, offset_}, box.label}, 0);
  }

  SCENEOPS_INLINE static Proxy as_query(Proxy proxy) {
    proxy.rank = 1;
    return proxy;
  }

  // Whether a pick of either box may change the other's score.
  SCENEOPS_INLINE bool interact(const Box& a, const Box& b) const {
    return a.label == b.label && lowers(iou(a, b));
  }

  // A live box's score after the pick. It never rises.
  SCENEOPS_INLINE T decayed(const Box& pick, const Box& box, T score) const {
    const T overlap = iou(pick, box);
    if (pick.label != box.label || !lowers(overlap)) return score;
    return weighted(score, weight(overlap));
  }

  // The steps of decayed(), which a CPU takes for many boxes at a time.

  SCENEOPS_INLINE T iou(const Box& first, const Box& second) const {
    const OffsetBox<T> a{first.box, offset_};
    const OffsetBox<T> b{second.box, offset_};
    const T overlap = a.intersection(b);
    const T united = a.area() + b.area() - overlap;
    // The result of the division, which is slow on a GPU for a zero.
    if (overlap == 0) return united < 0 || united > 0 ? 0 : NAN;
    return overlap / united;
  }

  SCENEOPS_INLINE bool lowers(T overlap) const {
    if (method_ == SoftMethod::kGaussian) return overlap > 0;
    return overlap >= iou_threshold_ && (overlap > 0 || method_ == SoftMethod::kNaive);
  }

  SCENEOPS_INLINE bool is_gaussian() const { return method_ == SoftMethod::kGaussian; }

  SCENEOPS_INLINE T weight(T overlap) const {
    if (is_gaussian()) return gaussian_weight(overlap);
    return method_ == SoftMethod::kLinear ? 1 - overlap : 0;
  }

  SCENEOPS_INLINE T gaussian_weight(T overlap) const {
    const T exponent = -(overlap * overlap) / sigma_;
    // A mask, since a branch would keep a loop over this from being vectorised.
    const BitsOf<T> is_in_range = exponent > kLeastExponent ? ~BitsOf<T>{0} : 0;
    return from_bits<T>(bits_of(exponential(exponent)) & is_in_range);
  }

  SCENEOPS_INLINE T weighted(T score, T weight) const {
    const T product = weight == 0 ? 0 : score * weight;  // Infinity must not become NaN.
    return product < min_score_ ? kGone : product;
  }

 private:
  // A threshold for ordinary NMS whose prefilter passes every pair that interacts here. Its slack
  // takes in the pairs at the threshold itself.
  static double prefilter_threshold(const SoftNmsParams& params) {
    const auto threshold = double{static_cast<T>(params.iou_threshold)};
    if (params.method == SoftMethod::kGaussian) return 0;
    if (threshold > 0) return min(threshold, 0.999);
    return params.method == SoftMethod::kNaive ? -1 : 0;
  }

  Candidates<UprightBox<T>> upright_;
  IouRule<OffsetBox<T>> prefilter_;
  const T* scores_;
  bool has_score_threshold_;
  SoftMethod method_;
  T score_threshold_;
  T iou_threshold_;
  T sigma_;
  T min_score_;
  T offset_;
};

}  // namespace sceneops::nms_ops
