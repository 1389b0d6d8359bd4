// Marching along rays. Both devices share this, so they agree on every count. A time is reckoned
// from its step's number, so rounding does not add up along a ray.

#pragma once

#include "ops/grid/reconstruction/occupancy.h"

namespace sceneops::grid_ops::reconstruction {

// Contiguous (N, 3) origins and directions.
struct Rays {
  const void* origins;
  const void* directions;
  bool is_double;
  int64_t count;
};

template <class Real>
struct Ray {
  struct Passage {
    Real enters;
    Real leaves;
  };

  Real origin[kAxes];
  Real direction[kAxes];

  SCENEOPS_INLINE Ray(const Rays& rays, int64_t ray) {
    for (int axis = 0; axis < kAxes; ++axis) {
      origin[axis] = static_cast<const Real*>(rays.origins)[ray * kAxes + axis];
      direction[axis] = static_cast<const Real*>(rays.directions)[ray * kAxes + axis];
    }
  }

  SCENEOPS_INLINE BlockPlace place_at(const Lattice& lattice, Real t) const {
    Real position[kAxes];
    for (int axis = 0; axis < kAxes; ++axis) position[axis] = origin[axis] + t * direction[axis];
    return BlockPlace::holding(lattice, position);
  }

  // Through the box around the live blocks, widened by more than a position can round. A ray that
  // misses it leaves before it enters.
  SCENEOPS_INLINE Passage passage(const Volume& volume, const LiveBlocks& blocks) const {
    Passage passage{-INFINITY, INFINITY};
    bool misses = blocks.are_none();
    SCENEOPS_UNROLL
    for (int axis = 0; axis < kAxes; ++axis) {
      const Real start = origin[axis];
      const Real speed = direction[axis];
      const auto low = static_cast<Real>(volume.in_world(blocks.least, axis));
      const auto high = static_cast<Real>(volume.in_world(blocks.greatest, axis, volume.side()));
      const Real margin = Real{0x1p-20} * (magnitude(start) + magnitude(low) + magnitude(high) +
                                           magnitude(volume.origin[axis].as<Real>()));
      const Real to_low = low - margin - start;
      const Real to_high = high + margin - start;
      misses |= !is_finite_number(start) || !is_finite_number(speed);
      if (speed != 0) {
        passage.enters = greater(passage.enters, (speed > 0 ? to_low : to_high) / speed);
        passage.leaves = lesser((speed > 0 ? to_high : to_low) / speed, passage.leaves);
      } else {
        misses |= to_low > 0 || to_high < 0;
      }
    }
    return misses ? Passage{INFINITY, -INFINITY} : passage;
  }

 private:
  SCENEOPS_INLINE static Real magnitude(Real value) { return greater(value, -value); }
};

struct NearFarJob : OccupancyJob {
  // Doubles count this many exactly.
  static constexpr double kMostSteps = 0x1p52;

  Rays rays;
  double t_min;
  double t_max;
  double step;
  int64_t steps;  // Those before `t_max`.
  float* nears;
  float* fars;

  SCENEOPS_INLINE float time(int64_t k) const {
    return static_cast<float>(t_min + static_cast<double>(k) * step);
  }

  template <class Real>
  SCENEOPS_INLINE void run(int64_t index) const {
    const Ray<Real> ray(rays, index);
    const LiveBlocks blocks(*this);
    const auto [enters, leaves] = ray.passage(volume, blocks);
    const int64_t begin = step_at(enters);
    const int64_t last = lesser(step_at(leaves) + 1, steps - 1);
    const int64_t first = begin <= last ? first_hit(ray, blocks, begin, last) : kNoHit;
    const auto end = static_cast<float>(t_max);
    const float miss = -volume.cell_size.narrow;
    const float near = first == kNoHit ? miss : time(first);
    // A hit at that very time moves on by the least amount, or it would pass for a miss.
    nears[index] = first != kNoHit && near == miss ? from_bits<float>(bits_of(near) - 1) : near;
    fars[index] =
        first == kNoHit ? end : lesser(time(first_hit(ray, blocks, last, first) + 1), end);
  }

 private:
  static constexpr int64_t kNoHit = -1;

  SCENEOPS_INLINE int64_t step_at(double t) const {
    return static_cast<int64_t>(lesser(greater((t - t_min) / step, 0.0), double{kMostSteps}));
  }

  // The first step in a live block, going either way from `k` to `end`, both included.
  template <class Real>
  SCENEOPS_INLINE int64_t first_hit(const Ray<Real>& ray, const LiveBlocks& blocks, int64_t k,
                                    int64_t end) const {
    // A ray never comes back to a block, so two steps in one vouch for all between them. Strides
    // grow while that holds, or a short direction would take without end.
    constexpr int kPlainSteps = 4;
    BlockPlace place = ray.place_at(volume, time(k));
    for (int stays = 0; !blocks.contain(place);) {
      if (k == end) return kNoHit;
      const int64_t stride = int64_t{1} << greater(stays - kPlainSteps, 0);
      const int64_t next = end > k ? lesser(k + stride, end) : greater(k - stride, end);
      const BlockPlace reached = ray.place_at(volume, time(next));
      stays = reached.is(place) ? stays + 1 : 0;
      if (stays > 0 || stride == 1) {
        k = next;
        place = reached;
      }
    }
    return k;
  }
};

struct SampleJob : OccupancyJob {
  Rays rays;
  const void* nears;
  const void* fars;
  int most_samples;
  Constant least_step;
  int64_t* prefix;  // Each ray's count, and later their running sum.
  int64_t* ray_indices;
  void* t_nears;
  void* t_fars;

  template <class Real>
  struct Times {
    Real near;
    Real step;

    SCENEOPS_INLINE Real at(int k) const { return near + static_cast<Real>(k) * step; }
  };

  template <class Real>
  class March {
   public:
    SCENEOPS_INLINE March(const SampleJob& job, int64_t ray)
        : volume_(job.volume), blocks_(job), ray_(job.rays, ray) {
      const Real near = static_cast<const Real*>(job.nears)[ray];
      const Real far = static_cast<const Real*>(job.fars)[ray];
      const auto most = static_cast<Real>(job.most_samples);
      const Real even_step = (far - near) / most;
      times_ = {near, greater(job.least_step.as<Real>(), even_step)};
      const bool is_a_miss = static_cast<float>(near) == -volume_.cell_size.narrow;
      if (is_a_miss || !is_finite_number(even_step)) return;
      steps_ = job.most_samples;

      // Outside the box every step is a long one, so those can be taken at once.
      const auto [enters, leaves] = ray_.passage(volume_, blocks_);
      end_ = lesser(far, leaves);
      const Real outside = lesser(greater((enters - near) / times_.step, Real{}), most);
      const int leap = volume_.grid_dim.divide(static_cast<int>(outside)) * volume_.side();
      if (times_.at(leap) <= enters) k_ = leap;
    }

    SCENEOPS_INLINE Times<Real> times() const { return times_; }
    SCENEOPS_INLINE bool goes_on() const { return (k_ < steps_) & (times_.at(k_) < end_); }

    // Returns whether the step was an interval.
    SCENEOPS_INLINE bool take_step() {
      const bool is_live = blocks_.contain(ray_.place_at(volume_, times_.at(k_)));
      k_ += is_live ? 1 : volume_.side();
      return is_live;
    }

    // Up to so many more steps in a row that are intervals; none once the ray has ended.
    SCENEOPS_INLINE Span next_run(int64_t most) {
      int length = 0;
      int end = 0;
      for (bool is_open = most > 0; is_open && goes_on();) {
        const bool is_live = take_step();
        length += is_live ? 1 : 0;
        end = is_live ? k_ : end;
        is_open = is_live ? length < most : length == 0;
      }
      return {end - length, end};
    }

   private:
    const Volume& volume_;
    LiveBlocks blocks_;
    Ray<Real> ray_;
    Times<Real> times_{};
    Real end_ = 0;
    int steps_ = 0;
    int k_ = 0;
  };

  // Counts a ray's intervals.
  template <class Real>
  SCENEOPS_INLINE void run(int64_t ray) const {
    int count = 0;
    for (March<Real> march(*this, ray); march.goes_on();) count += march.take_step() ? 1 : 0;
    prefix[ray] = count;
  }

  SCENEOPS_INLINE int64_t first_row(int64_t ray) const { return ray > 0 ? prefix[ray - 1] : 0; }

  template <class Real>
  SCENEOPS_INLINE void write(int64_t row, int64_t ray, Times<Real> times, int k) const {
    ray_indices[row] = ray;
    static_cast<Real*>(t_nears)[row] = times.at(k);
    static_cast<Real*>(t_fars)[row] = times.at(k + 1);
  }
};

}  // namespace sceneops::grid_ops::reconstruction
