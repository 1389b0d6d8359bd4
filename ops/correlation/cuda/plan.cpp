// Chooses the block shapes of the tiled kernels. Each planner starts from the shape that is fastest
// on large images, cuts it smaller while the GPU would be left idle, and last trims it to the
// shared memory at hand. The figures come from timing all sensible plans on an H100, over PWC-Net's
// and FlowNetC's sizes and other patches.

#include "ops/correlation/cuda/plan.h"

#include <algorithm>

#include "ops/correlation/cuda/tiling.h"

namespace sceneops::correlation_ops {
namespace {

constexpr int kWarpThreads = 32;

// Covers the barriers, and what the estimates below leave out of each layout's padding.
constexpr int kSpareBytes = 2048;

// The size of each part when `count` is cut into the fewest equal parts of at most `most`.
int even_share(int count, int most, int multiple = 1) {
  return round_up(ceil_div(count, ceil_div(count, std::max(most, multiple))), multiple);
}

// Eight lanes read 128 bytes at once. In a tile narrower than that they span several rows,
// `row_step` apart, which this pitch puts on different banks.
int conflict_free_pitch(int columns, const Plan& plan, int row_step) {
  const bool is_narrow = plan.tile_width == 8 || plan.tile_width == 16;
  return is_narrow ? round_up_to_odd(columns, plan.tile_width / row_step) : columns;
}

// A plan with its request, and the steps that all planners take.
struct Draft : Plan {
  const PlanRequest& request;
  const Stencil& stencil = request.stencil;
  int slot_points = 1;

  // The FMA kernels have a slot for every shift, and code for shifts 1 or 2 points apart.
  // The tensor-core kernels have a slot for every point, and pay for those between shifts.
  explicit Draft(const PlanRequest& request) : request(request) {
    const bool is_mma = is_half(request.dtype);
    for (int divisor = 2; divisor <= (is_mma ? 4 : 2); ++divisor) {
      if (stencil.horizontal.step % divisor == 0) spacing = divisor;
    }
    slot_points = is_mma ? 1 : spacing;
    limit_shift_rows(kMaxShiftRows);
  }

  int element_bytes() const { return request.dtype == Dtype::kFloat64 ? 8 : 4; }

  int lattice_width() const { return ceil_div(stencil.width, stencil.horizontal.step / spacing); }
  int lattice_height() const { return ceil_div(stencil.height, stencil.vertical.step); }

  // Not divided evenly, since tiles of the full width stay aligned to cache lines and banks.
  void limit_width(int most, int multiple) {
    tile_width = std::min(most, round_up(lattice_width(), multiple));
  }
  void limit_height(int most, int multiple) {
    tile_height = even_share(lattice_height(), most, multiple);
  }
  void limit_shift_rows(int most) { shift_rows = even_share(stencil.vertical.count, most); }
  void limit_chunks(int most) { chunks = even_share(shift_grid().chunks(), most); }
  void limit_channels(int most, int multiple) {
    channels = even_share(stencil.channels, most, multiple);
  }

  ShiftGrid shift_grid() const { return {stencil, *this, slot_points}; }
  int channel_sets() const { return ceil_div(stencil.channels, channels); }

  // Blocks for each multiprocessor.
  double waves(int64_t parts) const {
    return static_cast<double>(TileGrid(stencil, *this, parts).blocks_per_image()) *
           static_cast<double>(stencil.images) / request.multiprocessors;
  }
  double forward_waves() const { return waves(shift_grid().blocks()); }
  double backward_waves() const { return waves(int64_t{request.sides} * channel_sets()); }

  // The share of the tiles' points that lie in the image.
  double filling() const {
    const auto share = [](int size, int tile) { return 1.0 * size / round_up(size, tile); };
    return share(lattice_width(), tile_width) * share(lattice_height(), tile_height);
  }

  bool fits(int64_t bytes) const { return bytes + kSpareBytes <= request.shared_bytes; }
};

// With fewer waves than this, smaller blocks are faster despite their larger halo.
constexpr double kEnoughWaves = 0.6;

// A box of half values in shared memory, in the larger of its NCHW and NHWC layouts.
int64_t half_box_bytes(int points, int channels) {
  constexpr int kPadding = 8;
  return int64_t{2} * (points * channels + kPadding * std::max(points, 2 * channels));
}

// The ShiftPlanes of band.cuh, whose runs and planes each have a little padding.
int64_t shift_plane_bytes(const Draft& plan, int columns, int warp_rows) {
  const int runs = plan.tile_height / warp_rows * columns / kRunPixels;
  return int64_t{2} * plan.shift_grid().block_columns() *
         (runs * (plan.shift_rows * warp_rows + 1) * kRunPixels + 16);
}

}  // namespace

int FmaForward::threads(const Plan& plan) {
  return plan.tile_points() / kRunPixels * plan.chunks * plan.shift_rows * plan.groups;
}

// Neighbouring lanes take the two rows of a pair, which must therefore be 16 words apart.
int FmaForward::tile_pitch(const Plan& plan) {
  return plan.tile_width <= 8 ? plan.tile_width : round_up_to_odd(plan.tile_width, 16);
}

int FmaForward::region_pitch(const Plan& plan) {
  return conflict_free_pitch(plan.region_width(plan.spacing), plan, /*row_step=*/2);
}

Plan FmaForward::plan(const PlanRequest& request) {
  Draft plan(request);
  const Stencil& stencil = request.stencil;
  plan.limit_chunks(kMaxShiftRows / plan.shift_rows);
  const bool is_double = plan.element_bytes() == 8;
  const bool has_aligned_rows = stencil.width % kRunPixels == 0;
  const bool has_few_channels = stencil.channels <= 32;
  // Where a block spends long on its copies, more and smaller ones hide that better.
  const bool takes_small_tiles = plan.shift_rows > 5 && plan.shift_grid().chunks() == 1 &&
                                 (is_double || (has_few_channels && !has_aligned_rows));
  plan.limit_width(request.is_channels_last || takes_small_tiles ? 16 : 32, kRunPixels);
  plan.limit_height((takes_small_tiles ? 64 : 128) / plan.tile_width / 2 * 2, 2);
  // A wide patch on a small image: a block reuses more input across chunks than across rows.
  if (plan.shift_grid().chunks() > 1 && plan.forward_waves() < 4) {
    plan.limit_chunks(std::min(21 / plan.shift_rows, 9));
    plan.limit_height(2, 2);
  }
  while (plan.forward_waves() < kEnoughWaves && plan.tile_height > 2) {
    plan.limit_height(plan.tile_height / 4 * 2, 2);
  }
  if (plan.forward_waves() < kEnoughWaves) plan.limit_shift_rows(5);
  if (plan.forward_waves() < kEnoughWaves) plan.limit_width(16, kRunPixels);
  for (const int rows : {3, 1}) {
    if (plan.forward_waves() < kEnoughWaves) plan.limit_shift_rows(rows);
  }
  if (plan.forward_waves() < 2 && threads(plan) < 64) {
    plan.groups = std::max(std::min(160 / threads(plan), stencil.channels / kBundleChannels), 1);
  }

  // With few channels in a stage the arithmetic starts sooner, but only TMA fills one cheaply.
  const bool may_use_tma = !request.is_channels_last && !is_double && has_aligned_rows;
  int bundles = request.is_channels_last && plan.forward_waves() < 2 ? 4 : 2;
  if (has_few_channels) bundles = may_use_tma ? 1 : 4;
  plan.limit_channels(bundles * plan.groups * kBundleChannels, kBundleChannels);
  plan.groups = std::min(plan.groups, plan.channels / kBundleChannels);
  plan.stages = bundles == 1 ? 4 : plan.forward_waves() < 2 ? 3 : 2;

  const auto bytes = [&] {
    const int points =
        plan.tile_height * tile_pitch(plan) + plan.region_height() * region_pitch(plan);
    return int64_t{plan.element_bytes()} * (points + 16) * plan.channels *
           std::min(plan.stages, plan.channel_sets());
  };
  while (!plan.fits(bytes())) {
    if (plan.stages > 2) {
      --plan.stages;
    } else if (plan.channels > kBundleChannels) {
      plan.channels -= kBundleChannels;
      plan.groups = std::min(plan.groups, plan.channels / kBundleChannels);
    } else if (plan.chunks > 1) {
      --plan.chunks;
    } else if (plan.tile_height > 2) {
      plan.tile_height -= 2;
    } else {
      --plan.shift_rows;
    }
  }
  return plan;
}

int FmaBackward::threads(const Plan& plan) {
  return plan.tile_points() / kRunPixels * plan.groups;
}

int FmaBackward::region_pitch(const Plan& plan) {
  return conflict_free_pitch(plan.region_width(plan.spacing), plan, /*row_step=*/1);
}

Plan FmaBackward::plan(const PlanRequest& request) {
  Draft plan(request);
  const Stencil& stencil = request.stencil;
  plan.limit_chunks(kMaxShiftRows / plan.shift_rows);
  // A tall tile pays only if the patch has several rows, so that its rows reuse the same input.
  plan.limit_width(plan.shift_rows == 1 ? 128 : plan.shift_rows <= 3 ? 64 : 32, kRunPixels);
  plan.limit_height(std::min(512 / plan.tile_width, 16), /*multiple=*/plan.tile_width > 64 ? 2 : 4);
  const bool takes_two_bundles = plan.element_bytes() == 4 && stencil.channels > kBundleChannels;
  int thread_channels = plan.channels = (takes_two_bundles ? 2 : 1) * kBundleChannels;
  const double threads_per_multiprocessor = plan.backward_waves() * threads(plan) * plan.filling();
  if (threads_per_multiprocessor < 256) plan.limit_chunks(std::max(plan.chunks, 3));
  if (threads_per_multiprocessor < 100) {
    thread_channels = plan.channels = kBundleChannels;
    plan.limit_height(4, 4);
  }
  while (threads(plan) < 64 && plan.channels < stencil.channels) {
    plan.channels = ++plan.groups * thread_channels;
  }

  const auto bytes = [&] {
    return int64_t{plan.element_bytes()} * (plan.region_height() * region_pitch(plan) + 8) *
           plan.channels;
  };
  while (!plan.fits(bytes())) {
    if (plan.groups > 1) {
      plan.channels = --plan.groups * thread_channels;
    } else if (plan.tile_height > 1) {
      --plan.tile_height;
    } else {
      --plan.chunks;
    }
  }
  return plan;
}

int MmaForward::threads(const Plan& plan) {
  return plan.tile_points() / (kBandPixels * kWarpRows) * plan.chunks * plan.groups * kWarpThreads;
}

Plan MmaForward::plan(const PlanRequest& request) {
  Draft plan(request);
  const Stencil& stencil = request.stencil;
  plan.limit_chunks(2);
  plan.limit_width(request.is_channels_last || plan.shift_grid().chunks() == 2 ? 16 : 32,
                   kBandPixels);
  plan.limit_height(4, kWarpRows);
  if (plan.forward_waves() < kEnoughWaves) plan.limit_width(16, kBandPixels);
  if (plan.forward_waves() < kEnoughWaves) plan.limit_height(2, kWarpRows);
  if (plan.forward_waves() < kEnoughWaves) plan.limit_shift_rows(3);

  const bool is_one_wave = plan.forward_waves() <= (threads(plan) <= 128 ? 2 : 1);
  if (is_one_wave) plan.groups = std::max(256 / threads(plan), 1);
  plan.limit_channels(is_one_wave ? 256 : stencil.channels <= 64 ? 32 : 64, kMmaChannels);
  const auto bytes = [&] {
    return (half_box_bytes(plan.tile_points(), plan.channels) +
            half_box_bytes(plan.region_height() * plan.region_width(1), plan.channels)) *
           std::min(plan.stages, plan.channel_sets());
  };
  while (!plan.fits(bytes())) plan.limit_channels(plan.channels - kMmaChannels, kMmaChannels);
  return plan;
}

int MmaBackward::threads(const Plan& plan) {
  return plan.tile_points() / (kBandPixels * kWarpRows) * (plan.channels / kWarpChannels) *
         plan.groups * kWarpThreads;
}

Plan MmaBackward::plan(const PlanRequest& request) {
  Draft plan(request);
  const Stencil& stencil = request.stencil;
  plan.limit_chunks(6);
  // More channels reuse the weights, and more rows the halo. With several chunks, more width reuses
  // both.
  plan.limit_width(plan.chunks > 2 ? 64 : 32, kBandPixels);
  plan.limit_height(stencil.channels > kWarpChannels || plan.chunks > 2 ? 4 : 8, kWarpRows);
  plan.limit_channels((plan.chunks > 1 ? 2 : 3) * kWarpChannels, kWarpChannels);
  if (plan.backward_waves() < 1) plan.limit_width(32, kBandPixels);
  while (plan.backward_waves() < 0.8 && plan.channels > kWarpChannels) {
    plan.channels -= kWarpChannels;
  }

  const auto bytes = [&] {
    return half_box_bytes(plan.region_height() * plan.region_width(1), plan.channels) +
           shift_plane_bytes(plan, plan.tile_width + kRunPixels, kWarpRows);
  };
  while (!plan.fits(bytes())) {
    if (plan.chunks > 1) {
      plan.limit_chunks(plan.chunks - 1);
    } else if (plan.channels > kWarpChannels) {
      plan.channels -= kWarpChannels;
    } else {
      plan.tile_width -= kBandPixels;
    }
  }
  // A block that has its multiprocessor to itself needs more warps to keep the loads coming.
  const bool is_alone = plan.backward_waves() <= 1 || !plan.fits(2 * bytes());
  if (plan.backward_waves() <= 2 || is_alone) {
    plan.groups = std::clamp((is_alone ? kMaxThreads : 256) / threads(plan), 1, 4);
  }
  return plan;
}

}  // namespace sceneops::correlation_ops
