#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/grid/reconstruction/cpu/stencil.h"
#include "ops/grid/reconstruction/kernels.h"

namespace sceneops::grid_ops::reconstruction {
namespace cpu {
namespace {

// The taps; or each weight repeated for a tile's row of cells, so that vectors run across cells.
template <class Real>
std::vector<Real> spread_weights(const FilterJob& job) {
  std::vector<Real> spread;
  if (!job.weights) {
    for (int i = 0; i < job.window; ++i) spread.push_back(job.taps[i].as<Real>());
    return spread;
  }
  const auto* weights = static_cast<const Real*>(job.weights);
  for (int i = 0; i < job.window * job.window * job.window; ++i, weights += job.channels) {
    for (int x = 0; x < job.tile_side(); ++x)
      spread.insert(spread.end(), weights, weights + job.channels);
  }
  return spread;
}

// One thread's scratch memory.
template <class Real>
class TileFilter {
 public:
  TileFilter(const FilterJob& job, const Real* weights)
      : job_(job),
        finder_(job.volume),
        weights_(weights),
        add_(for_simd_level([](auto level) { return stencil_loop<level.value, Real>(); })),
        side_(job.tile_side()),
        row_(side_ * job.channels),
        plane_row_(job.plane_side() * job.channels),
        blocks_(job.plane_side() * job.plane_side()),
        plane_(job.plane_side() * plane_row_),
        along_x_(job.plane_side() * row_),
        along_y_(side_ * row_),
        sums_(side_ * side_ * row_) {}

  void run(const Tile& tile) {
    std::ranges::fill(sums_, Real{});
    if (job_.volume.is_live(tile.block)) {
      for (int plane = 0; plane < tile.size[2] + job_.window - 1; ++plane) {
        gather(tile, plane);
        const Span layers{max(plane - job_.window + 1, 0), min(plane + 1, tile.size[2])};
        job_.weights ? add_weighted(plane, layers) : add_separable(plane, layers);
      }
    }
    for (int z = 0; z < tile.size[2]; ++z) {
      for (int y = 0; y < tile.size[1]; ++y) {
        const int64_t offset =
            job_.offset_of(tile.block, tile.start[0], tile.start[1] + y, tile.start[2] + z);
        std::copy_n(sums_at(y, z), tile.size[0] * job_.channels,
                    static_cast<Real*>(job_.outputs) + offset);
      }
    }
  }

 private:
  Real* sums_at(int y, int z) { return &sums_[(z * side_ + y) * row_]; }

  void gather(const Tile& tile, int plane) {
    const int width = job_.plane_side();
    const FilterJob::Reach z = job_.reach(tile, 2, plane);
    const bool is_in_new_blocks = plane == 0 || z.cell == 0;
    for (int row = 0; row < width; ++row) {
      const FilterJob::Reach y = job_.reach(tile, 1, row);
      for (int column = 0, length = 0; column < width; column += length) {
        const FilterJob::Reach x = job_.reach(tile, 0, column);
        length = min(job_.volume.side() - x.cell, width - column);
        int* const block = &blocks_[row * width + column];
        if (is_in_new_blocks) {
          *block = row > 0 && y.cell > 0
                       ? block[-width]
                       : finder_.find(
                             job_.volume.place_of(tile.block).moved(x.blocks, y.blocks, z.blocks));
        }
        Real* const target = &plane_[row * plane_row_ + column * job_.channels];
        if (*block == kNoIndex) {
          std::fill_n(target, length * job_.channels, Real{});
        } else {
          std::copy_n(static_cast<const Real*>(job_.inputs) +
                          job_.offset_of(*block, x.cell, y.cell, z.cell),
                      length * job_.channels, target);
        }
      }
    }
  }

  void add_weighted(int plane, Span layers) {
    const int window = job_.window;
    for (int z = layers.begin; z < layers.end; ++z) {
      const Stencil<Real> stencil{window,
                                  plane_row_,
                                  window,
                                  job_.channels,
                                  weights_ + (plane - z) * window * window * row_,
                                  row_};
      for (int y = 0; y < side_; ++y) add_(stencil, &plane_[y * plane_row_], sums_at(y, z), row_);
    }
  }

  void add_separable(int plane, Span layers) {
    const auto taps_along = [&](int64_t stride) {
      return Stencil<Real>{1, 0, job_.window, stride, weights_, 0};
    };
    std::ranges::fill(along_x_, Real{});
    std::ranges::fill(along_y_, Real{});
    for (int y = 0; y < job_.plane_side(); ++y) {
      add_(taps_along(job_.channels), &plane_[y * plane_row_], &along_x_[y * row_], row_);
    }
    add_(taps_along(row_), along_x_.data(), along_y_.data(), side_ * row_);
    for (int z = layers.begin; z < layers.end; ++z) {
      add_({1, 0, 1, 0, weights_ + plane - z, 0}, along_y_.data(), sums_at(0, z), side_ * row_);
    }
  }

  const FilterJob& job_;
  BlockFinder finder_;
  const Real* weights_;
  AddStencil<Real> add_;
  int side_;
  int64_t row_;        // The values in a row of the tile.
  int64_t plane_row_;  // The values in a row of its surroundings.
  std::vector<int> blocks_;
  std::vector<Real> plane_;
  std::vector<Real> along_x_;
  std::vector<Real> along_y_;
  std::vector<Real> sums_;
};

template <class Real>
void filter_tiles(const FilterJob& job) {
  const std::vector<Real> weights = spread_weights<Real>(job);
  const int each = job.block_tiles();
  const int64_t cost = job.channels * job.plane_side() * job.plane_side() * job.plane_side();
  balanced_ranges(int64_t{job.volume.table.capacity} * each, cost, [&](int64_t begin, int64_t end) {
    TileFilter<Real> filter(job, weights.data());
    for (int64_t tile = begin; tile < end; ++tile) {
      filter.run(job.tile_of(static_cast<int>(tile / each), static_cast<int>(tile % each)));
    }
  });
}

}  // namespace
}  // namespace cpu

template <>
void CpuKernels::filter(c10::Device /*device*/, const FilterJob& job) {
  job.is_double ? cpu::filter_tiles<double>(job) : cpu::filter_tiles<float>(job);
}

}  // namespace sceneops::grid_ops::reconstruction
