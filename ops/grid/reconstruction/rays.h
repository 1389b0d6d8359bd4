// Marching along rays, and placing samples. Both devices share this, so they agree on every count.
// A time is reckoned from its step's number, so rounding does not add up along a ray.

#pragma once

#include "ops/grid/reconstruction/volume.h"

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
};

struct NearFarJob {
  // Doubles count this many exactly.
  static constexpr double kMostSteps = 0x1p52;

  Volume volume;
  Rays rays;
  const int64_t* bounds;  // The least coordinates of the live blocks, and then the greatest.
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
    const BlockFinder finder(volume);
    const Steps range = steps_near_blocks(ray);
    const int64_t first =
        range.first <= range.last ? first_hit(ray, finder, range.first, range.last) : kNoHit;
    const auto end = static_cast<float>(t_max);
    nears[index] = first == kNoHit ? -volume.cell_size.narrow : time(first);
    fars[index] =
        first == kNoHit ? end : lesser(time(first_hit(ray, finder, range.last, first) + 1), end);
  }

 private:
  static constexpr int64_t kNoHit = -1;

  struct Steps {
    int64_t first = 0;
    int64_t last = -1;
  };

  // Those in the box around the live blocks, widened by more than a position can round.
  template <class Real>
  SCENEOPS_INLINE Steps steps_near_blocks(const Ray<Real>& ray) const {
    const BlockPlace least{{bounds[0], bounds[1], bounds[2]}};
    const BlockPlace greatest{{bounds[3], bounds[4], bounds[5]}};
    if (least.block[0] > greatest.block[0]) return {};
    double enters = t_min;
    double leaves = t_max;
    for (int axis = 0; axis < kAxes; ++axis) {
      const double start = ray.origin[axis];
      const double speed = ray.direction[axis];
      if (!is_finite_number(start) || !is_finite_number(speed)) return {};
      const double low = volume.in_world(least, axis);
      const double high = volume.in_world(greatest, axis, volume.side());
      const double margin =
          0x1p-20 * (fabs(start) + fabs(low) + fabs(high) + fabs(volume.origin[axis].wide));
      const double to_low = low - margin - start;
      const double to_high = high + margin - start;
      if (speed != 0) {
        enters = greater(enters, (speed > 0 ? to_low : to_high) / speed);
        leaves = lesser(leaves, (speed > 0 ? to_high : to_low) / speed);
      } else if (to_low > 0 || to_high < 0) {
        return {};
      }
    }
    if (enters > leaves) return {};
    const auto step_at = [&](double t) {
      return static_cast<int64_t>(lesser((t - t_min) / step, double{kMostSteps}));
    };
    return {step_at(enters), lesser(step_at(leaves) + 1, steps - 1)};
  }

  // The first step in a live block, going either way from `k` to `end`, both included.
  template <class Real>
  SCENEOPS_INLINE int64_t first_hit(const Ray<Real>& ray, const BlockFinder& finder, int64_t k,
                                    int64_t end) const {
    // A ray never comes back to a block, so two steps in one vouch for all between them. Strides
    // grow while that holds, or a short direction would take without end.
    constexpr int kPlainSteps = 4;
    BlockPlace place = ray.place_at(volume, time(k));
    while (finder.find(place) == kNoIndex) {
      for (int stays = 0;;) {
        if (k == end) return kNoHit;
        const int64_t stride = int64_t{1} << greater(stays - kPlainSteps, 0);
        const int64_t next = end > k ? lesser(k + stride, end) : greater(k - stride, end);
        const BlockPlace reached = ray.place_at(volume, time(next));
        if (reached.is(place)) {
          k = next;
          ++stays;
        } else if (stride > 1) {
          stays = 0;
        } else {
          k = next;
          place = reached;
          break;
        }
      }
    }
    return k;
  }
};

struct SampleJob {
  Volume volume;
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
        : volume_(job.volume),
          finder_(job.volume),
          ray_(job.rays, ray),
          far_(static_cast<const Real*>(job.fars)[ray]) {
      const Real near = static_cast<const Real*>(job.nears)[ray];
      const Real even_step = (far_ - near) / static_cast<Real>(job.most_samples);
      times_ = {near, greater(job.least_step.as<Real>(), even_step)};
      const bool is_a_miss = static_cast<float>(near) == -volume_.cell_size.narrow;
      steps_ = is_a_miss || !is_finite_number(even_step) ? 0 : job.most_samples;
    }

    SCENEOPS_INLINE Times<Real> times() const { return times_; }

    // Up to so many more steps in a row that start in live blocks; none once the ray has ended.
    SCENEOPS_INLINE Span next_run(int64_t most) {
      int length = 0;
      while (length < most && k_ < steps_ && times_.at(k_) < far_) {
        if (is_in_live_block()) {
          ++k_;
          ++length;
        } else if (length == 0) {
          k_ += volume_.side();
        } else {
          break;
        }
      }
      return {k_ - length, k_};
    }

   private:
    SCENEOPS_INLINE bool is_in_live_block() {
      const BlockPlace place = ray_.place_at(volume_, times_.at(k_));
      if (!place.is(last_place_)) is_last_live_ = finder_.find(place) != kNoIndex;
      last_place_ = place;
      return is_last_live_;
    }

    const Volume& volume_;
    BlockFinder finder_;
    Ray<Real> ray_;
    Real far_;
    Times<Real> times_{};
    int steps_ = 0;
    int k_ = 0;
    BlockPlace last_place_{{}, false};
    bool is_last_live_ = false;
  };

  // Counts a ray's intervals.
  template <class Real>
  SCENEOPS_INLINE void run(int64_t ray) const {
    March<Real> march(*this, ray);
    int count = 0;
    while (const int length = march.next_run(most_samples).size()) count += length;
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

struct PlaceJob {
  Volume volume;
  const int* ranks;  // The inclusive running count of live blocks.
  const int64_t* picks;
  const void* fractions;
  bool is_double;
  int64_t count;
  void* positions;

  template <class Real>
  SCENEOPS_INLINE void run(int64_t sample) const {
    const int blocks = ranks[volume.table.capacity - 1];
    const auto rank = static_cast<int>(static_cast<uint64_t>(picks[sample]) % greater(blocks, 1));
    int index = 0;
    for (int last = volume.table.capacity - 1; index < last;) {
      const int middle = index + (last - index) / 2;
      if (ranks[middle] > rank) {
        last = middle;
      } else {
        index = middle + 1;
      }
    }
    const BlockPlace place = volume.place_of(index);
    const Real* const fraction = static_cast<const Real*>(fractions) + sample * kAxes;
    const auto position_at = [&](int axis, double part) {
      return static_cast<Real>(blocks > 0 ? volume.in_world(place, axis, part * volume.side())
                                          : NAN);
    };
    Real position[kAxes];
    for (int axis = 0; axis < kAxes; ++axis) position[axis] = position_at(axis, fraction[axis]);
    // A few in a million round into the next block.
    const BlockPlace rounded = BlockPlace::holding(volume, position);
    for (int axis = 0; axis < kAxes; ++axis) {
      static_cast<Real*>(positions)[sample * kAxes + axis] =
          rounded.block[axis] == place.block[axis] ? position[axis] : position_at(axis, 0.5);
    }
  }
};

}  // namespace sceneops::grid_ops::reconstruction
