// Near, far and samples of one ray, for both devices. A stretch is an unbroken range of t in which
// the ray is inside live blocks.

#pragma once

#include "ops/grid/reconstruction/traversal.h"

namespace sceneops::grid_ops {

// Contiguous (N, 3) origins and directions.
struct Rays {
  const void* origins;
  const void* directions;
  Dtype dtype;  // float32 or float64.
  int64_t count;
};

template <class Real>
class Ray {
 public:
  SCENEOPS_INLINE Ray(const OccupancyParams& params, const Rays& rays, int64_t ray,
                      TimeRange<double> limits)
      : volume_(params.volume), blocks_(params) {
    const double block_size = volume_.cell_size.f64 * volume_.side();
    const double scale = 1 / block_size;
    bool is_usable = !blocks_.is_empty();
    bool has_zero_axis = false;
    SCENEOPS_UNROLL
    for (int axis = 0; axis < kAxes; ++axis) {
      origin_[axis] = static_cast<const Real*>(rays.origins)[ray * kAxes + axis];
      direction_[axis] = static_cast<const Real*>(rays.directions)[ray * kAxes + axis];
      const double period = block_size / direction_[axis];
      const bool moves = magnitude(period) < Line::kMaxPeriod;
      line_.origin[axis] = (origin_[axis] - volume_.origin[axis].f64) / block_size;
      line_.direction[axis] = moves ? direction_[axis] * scale : 0;
      line_.period[axis] = moves ? period : HUGE_VAL;
      has_zero_axis |= !moves;
      is_usable &= is_finite_number(line_.origin[axis]) && magnitude(period) > 1 / Line::kMaxPeriod;
    }
    if (has_zero_axis) {
      // A ray in the plane of a face is in the blocks in which a query would find it.
      const BlockCoord coord = BlockCoord::containing(volume_, origin_);
      SCENEOPS_UNROLL
      for (int axis = 0; axis < kAxes; ++axis) {
        if (line_.direction[axis] != 0) continue;
        line_.origin[axis] = static_cast<double>(coord.block[axis]) + 0.5;
      }
    }
    if (is_usable) range_ = line_.clipped(limits, blocks_.least, blocks_.greatest);
  }

  // The part of its limits that lies in the box around the live blocks.
  SCENEOPS_INLINE TimeRange<double> range() const { return range_; }

  SCENEOPS_INLINE double blocks_per_unit() const {
    const auto square = [&](int axis) { return line_.direction[axis] * line_.direction[axis]; };
    return sqrt(square(0) + square(1) + square(2));
  }

  // Calls visit(stretch) in order, until that returns false. It finds kBatch at a time, so that a
  // warp's lanes diverge less.
  template <int kBatch, class Visit>
  SCENEOPS_INLINE void for_each_stretch(const Visit& visit) const {
    if (range_.is_empty()) return;
    const bool moves = is_finite_number(line_.min_period());
    Traversal traversal(volume_, blocks_, line_, range_);
    double times[2 * kBatch];
    times[0] = range_.begin;
    times[1] = range_.end;
    for (bool has_more = true; has_more;) {
      const int count = moves ? traversal.find_crossings(times, 2 * kBatch) : 2;
      for (int i = 0; i < count; i += 2) {
        const TimeRange<Real> stretch = rounded(times[i], times[i + 1]);
        if (!stretch.is_empty() && !visit(stretch)) return;
      }
      has_more = moves && count == 2 * kBatch;
    }
  }

  // When it last leaves a live block, or `after` if that is later.
  SCENEOPS_INLINE Real last_exit(Real after) const {
    double time = -static_cast<double>(after);
    if (after < static_cast<Real>(range_.end)) {
      Traversal(volume_, blocks_, line_.reversed(), {-range_.end, time}).find_crossings(&time, 1);
    }
    return static_cast<Real>(-time);
  }

 private:
  // An entry lies on a face, where o + t * d may round to either side. So it is advanced until a
  // query there would find a live block. A stretch that only rounding made ends up empty.
  SCENEOPS_INLINE TimeRange<Real> rounded(double entry, double exit) const {
    constexpr Real kEpsilon = sizeof(Real) == sizeof(float) ? 0x1p-23 : 0x1p-52;
    const auto first = static_cast<Real>(entry);
    TimeRange<Real> stretch{first, static_cast<Real>(exit)};
    Real slack = max(kEpsilon * max(magnitude(first), stretch.end - first), Real{0x1p-126});
    for (; !stretch.is_empty() && !is_live_at(stretch.begin); slack *= 4) {
      stretch.begin = first + slack;
    }
    return stretch;
  }

  SCENEOPS_INLINE bool is_live_at(Real t) const {
    Real position[kAxes];
    for (int axis = 0; axis < kAxes; ++axis) position[axis] = origin_[axis] + t * direction_[axis];
    return blocks_.contains(BlockCoord::containing(volume_, position));
  }

  const Volume& volume_;
  LiveBlocks blocks_;
  Real origin_[kAxes];
  Real direction_[kAxes];
  Line line_;
  TimeRange<double> range_{};
};

// A near of -cell_size marks a miss, in whichever precision it is kept.
template <class Real>
SCENEOPS_INLINE bool marks_a_miss(const Lattice& lattice, Real near) {
  return static_cast<float>(near) == -lattice.cell_size.f32;
}

struct NearFarParams : OccupancyParams {
  Rays rays;
  double t_min;
  double t_max;
  double far_step;  // Unless it is zero, far is rounded up to t_min plus a multiple of it.
  void* nears;
  void* fars;

  template <class Real>
  SCENEOPS_INLINE void run(int64_t index) const {
    const Ray<Real> ray(*this, rays, index, {t_min, t_max});
    TimeRange<Real> hit{};
    ray.template for_each_stretch<1>([&](TimeRange<Real> first) {
      hit = first;
      return false;
    });
    if (hit.is_empty()) {
      hit = {-volume.cell_size.as<Real>(), static_cast<Real>(t_max)};
    } else {
      hit.end = ray.last_exit(hit.end);
      if (far_step > 0) {
        const double steps = ceil((hit.end - t_min) / far_step);
        hit.end = static_cast<Real>(min(t_min + steps * far_step, t_max));
      }
      // A hit at exactly that time moves on by one ulp.
      if (marks_a_miss(volume, hit.begin)) {
        hit.begin = from_bits<float>(bits_of(-volume.cell_size.f32) - 1);
      }
    }
    static_cast<Real*>(nears)[index] = hit.begin;
    static_cast<Real*>(fars)[index] = hit.end;
  }
};

// A range of t, cut into equal intervals.
template <class Real>
struct Segment {
  Real begin;
  Real end;
  int count;

  SCENEOPS_INLINE Real at(int k) const {
    const Real step = (end - begin) / static_cast<Real>(count);
    return k == count ? end : min(begin + static_cast<Real>(k) * step, end);
  }
};

struct RaySampleParams : OccupancyParams {
  // The counting pass stores this many segments of each ray, so that few rays are traversed twice.
  static constexpr int kKeptSegments = 8;
  static constexpr double kMinStepInCells = 0.7;

  Rays rays;
  const void* nears;
  const void* fars;
  int max_samples;
  void* segments;   // (kKeptSegments, N)
  int64_t* prefix;  // Each ray's count, and later their inclusive prefix sum.
  int64_t* ray_indices = nullptr;
  void* t_nears = nullptr;
  void* t_fars = nullptr;

  // Counts a ray's intervals.
  template <class Real>
  SCENEOPS_INLINE void run(int64_t ray) const {
    int count = 0;
    int number = 0;
    for_each_segment<Real>(ray, [&](const Segment<Real>& segment) {
      if (number < kKeptSegments) kept<Real>(ray, number++) = segment;
      count += segment.count;
    });
    prefix[ray] = count;
  }

  SCENEOPS_INLINE int64_t first_row(int64_t ray) const { return ray > 0 ? prefix[ray - 1] : 0; }

  template <class Real>
  SCENEOPS_INLINE Segment<Real>& kept(int64_t ray, int number) const {
    return static_cast<Segment<Real>*>(segments)[number * rays.count + ray];
  }

  template <class Real>
  SCENEOPS_INLINE void write(int64_t row, int64_t ray, const Segment<Real>& segment, int k) const {
    ray_indices[row] = ray;
    static_cast<Real*>(t_nears)[row] = segment.at(k);
    static_cast<Real*>(t_fars)[row] = segment.at(k + 1);
  }

  // Writes the intervals of the segments that were not kept, and `with_kept` those of the others.
  template <class Real>
  SCENEOPS_INLINE void write_ray(int64_t ray, bool with_kept) const {
    int64_t row = first_row(ray);
    const int64_t end = prefix[ray];
    const auto write_all = [&](const Segment<Real> segment) {
      for (int k = 0; k < segment.count && row < end; ++k) write(row++, ray, segment, k);
    };
    for (int number = 0; number < kKeptSegments && row < end; ++number) {
      if (with_kept) {
        write_all(kept<Real>(ray, number));
      } else {
        row += kept<Real>(ray, number).count;
      }
    }
    if (row == end) return;
    int number = 0;
    for_each_segment<Real>(ray, [&](const Segment<Real>& segment) {
      if (number++ >= kKeptSegments) write_all(segment);
    });
  }

 private:
  // Each stretch is one segment. Once a ray has a single interval left, that one spans all its
  // remaining stretches.
  template <class Real, class Use>
  SCENEOPS_INLINE void for_each_segment(int64_t index, const Use& use) const {
    const Real near = static_cast<const Real*>(nears)[index];
    if (marks_a_miss(volume, near)) return;
    const Ray<Real> ray(*this, rays, index, {near, static_cast<const Real*>(fars)[index]});
    const TimeRange<double> range = ray.range();
    // Intervals per unit of t.
    const double density = min(ray.blocks_per_unit() * volume.side() / kMinStepInCells,
                               max_samples / (range.end - range.begin));
    int left = max_samples;
    TimeRange<Real> pending{};
    const auto cut_pending = [&](int most) {
      const double length = static_cast<double>(pending.end) - pending.begin;
      if (!is_finite_number(pending.end - pending.begin)) return;
      // Rounding up gives short stretches extra intervals, so later ones may get a lower density.
      const double wanted = ceil(length * min(left / (range.end - pending.begin), density));
      const int count = wanted >= most ? most : wanted > 1 ? static_cast<int>(wanted) : 1;
      use(Segment<Real>{pending.begin, pending.end, count});
      left -= count;
    };
    ray.template for_each_stretch<kKeptSegments>([&](TimeRange<Real> stretch) {
      if (pending.is_empty()) {
        pending.begin = stretch.begin;
      } else if (left > 1) {
        cut_pending(left - 1);
        pending.begin = stretch.begin;
      }
      pending.end = stretch.end;
      return true;
    });
    if (!pending.is_empty()) cut_pending(left);
  }
};

}  // namespace sceneops::grid_ops
