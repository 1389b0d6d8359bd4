// The filters on the CPU. A thread copies each plane of a tile and its halo to a buffer, and adds
// it to the tile's sums with the vector loop of stencil.h.

#include <algorithm>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/grid/reconstruction/cpu/stencil.h"
#include "ops/grid/reconstruction/kernels.h"

namespace sceneops::grid_ops {
namespace {

// The taps; or each weight repeated for a tile's row of cells, so that vectors run across cells.
template <class Real>
std::vector<Real> spread_weights(const FilterParams& params) {
  std::vector<Real> spread;
  if (!params.weights) {
    for (int i = 0; i < params.window; ++i) spread.push_back(params.taps[i].as<Real>());
    return spread;
  }
  const auto* weights = static_cast<const Real*>(params.weights);
  for (int i = 0; i < params.window * params.window * params.window;
       ++i, weights += params.channels) {
    for (int x = 0; x < params.tile_side(); ++x)
      spread.insert(spread.end(), weights, weights + params.channels);
  }
  return spread;
}

// Filters tiles, with one thread's workspace.
template <class Real>
class TileFilter {
 public:
  TileFilter(const FilterParams& params, const Real* weights)
      : params_(params),
        finder_(params.volume),
        weights_(weights),
        add_(for_simd_level([](auto level) { return &add_stencil<level.value, Real>; })),
        side_(params.tile_side()),
        row_(side_ * params.channels),
        plane_row_(params.plane_side() * params.channels),
        blocks_(params.plane_side() * params.plane_side()),
        plane_(params.plane_side() * plane_row_),
        along_x_(params.plane_side() * row_),
        along_y_(side_ * row_),
        sums_(side_ * side_ * row_) {}

  void run(const Tile& tile) {
    std::ranges::fill(sums_, Real{});
    if (params_.volume.is_live(tile.block)) {
      for (int plane = 0; plane < tile.size[2] + params_.window - 1; ++plane) {
        load_plane(tile, plane);
        const Span layers{max(plane - params_.window + 1, 0), min(plane + 1, tile.size[2])};
        params_.weights ? add_weighted(plane, layers) : add_separable(plane, layers);
      }
    }
    for (int z = 0; z < tile.size[2]; ++z) {
      for (int y = 0; y < tile.size[1]; ++y) {
        const int64_t offset =
            params_.offset_of(tile.block, tile.start[0], tile.start[1] + y, tile.start[2] + z);
        std::copy_n(sums_at(y, z), tile.size[0] * params_.channels,
                    static_cast<Real*>(params_.outputs) + offset);
      }
    }
  }

 private:
  Real* sums_at(int y, int z) { return &sums_[(z * side_ + y) * row_]; }

  void load_plane(const Tile& tile, int plane) {
    const int width = params_.plane_side();
    const auto z = params_.halo_position(tile, 2, plane);
    const BlockCoord own = params_.volume.coord_of(tile.block);
    const bool is_in_new_blocks = plane == 0 || z.cell == 0;
    for (int row = 0; row < width; ++row) {
      const auto y = params_.halo_position(tile, 1, row);
      for (int column = 0, length = 0; column < width; column += length) {
        const auto x = params_.halo_position(tile, 0, column);
        length = min(params_.volume.side() - x.cell, width - column);
        int* const block = &blocks_[row * width + column];
        if (is_in_new_blocks) {
          *block = row > 0 && y.cell > 0 ? block[-width]
                                         : finder_.find(own.moved(x.blocks, y.blocks, z.blocks));
        }
        Real* const target = &plane_[row * plane_row_ + column * params_.channels];
        if (*block == kNoIndex) {
          std::fill_n(target, length * params_.channels, Real{});
        } else {
          std::copy_n(static_cast<const Real*>(params_.inputs) +
                          params_.offset_of(*block, x.cell, y.cell, z.cell),
                      length * params_.channels, target);
        }
      }
    }
  }

  void add_weighted(int plane, Span layers) {
    const int window = params_.window;
    for (int z = layers.begin; z < layers.end; ++z) {
      const Real* const weights = weights_ + (plane - z) * window * window * row_;
      const Stencil<Real> stencil{window, plane_row_, window, params_.channels, weights, row_};
      for (int y = 0; y < side_; ++y) add_(stencil, &plane_[y * plane_row_], sums_at(y, z), row_);
    }
  }

  void add_separable(int plane, Span layers) {
    const auto taps_along = [&](int64_t stride) {
      return Stencil<Real>{1, 0, params_.window, stride, weights_, 0};
    };
    std::ranges::fill(along_x_, Real{});
    std::ranges::fill(along_y_, Real{});
    for (int y = 0; y < params_.plane_side(); ++y) {
      add_(taps_along(params_.channels), &plane_[y * plane_row_], &along_x_[y * row_], row_);
    }
    add_(taps_along(row_), along_x_.data(), along_y_.data(), side_ * row_);
    for (int z = layers.begin; z < layers.end; ++z) {
      add_({1, 0, 1, 0, weights_ + plane - z, 0}, along_y_.data(), sums_at(0, z), side_ * row_);
    }
  }

  const FilterParams& params_;
  BlockFinder finder_;
  const Real* weights_;
  decltype(&add_stencil<SimdLevel::kBaseline, Real>) add_;
  int side_;
  int64_t row_;        // The values in a row of the tile.
  int64_t plane_row_;  // The values in a row of the tile with its halo.
  std::vector<int> blocks_;
  std::vector<Real> plane_;
  std::vector<Real> along_x_;
  std::vector<Real> along_y_;
  std::vector<Real> sums_;
};

template <class Real>
void filter_tiles(const FilterParams& params) {
  const std::vector<Real> weights = spread_weights<Real>(params);
  const int per_block = params.tiles_per_block();
  const int64_t tiles = int64_t{params.volume.table.capacity} * per_block;
  const int64_t side = params.plane_side();
  balanced_ranges(tiles, params.channels * side * side * side, [&](int64_t begin, int64_t end) {
    TileFilter<Real> worker(params, weights.data());
    for (int64_t i = begin; i < end; ++i) {
      worker.run(params.tile_of(static_cast<int>(i / per_block), static_cast<int>(i % per_block)));
    }
  });
}

}  // namespace

void filter(Cpu /*cpu*/, const FilterParams& params) {
  dispatch_opmath(params.dtype, [&]<class Real>(Real) { filter_tiles<Real>(params); });
}

}  // namespace sceneops::grid_ops
