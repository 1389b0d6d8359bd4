// The kernels that only move values: points into voxels and back, and pillars to and from a canvas.

#include "ops/common/cuda/rows.cuh"
#include "ops/common/cuda/scalar.cuh"
#include "ops/voxel/cuda/launchers.h"

namespace sceneops::voxel_ops::cuda {
namespace {

// Returns run(Unit{}, units in a row), for the widest unit that suits both matrices.
template <class Run>
cudaError_t with_unit(const Matrix& source, const Matrix& target, Run run) {
  const int bytes = access_bytes(target.row_bytes(), {source.data, target.data});
  const int64_t units = target.row_bytes() / bytes;
  if (bytes == sizeof(uint4)) return run(uint4{}, units);
  return with_bits(bytes, [&](auto bits) { return run(bits, units); });
}

template <class Unit>
__device__ __forceinline__ Unit& unit_of(const Matrix& matrix, int64_t row, int64_t unit) {
  return reinterpret_cast<Unit*>(matrix.bytes_of(row))[unit];
}

template <class Unit>
struct Place {
  Matrix source;
  const int64_t* places;
  Matrix target;

  __device__ __forceinline__ void operator()(int64_t row, int64_t unit) const {
    const Unit value = unit_of<Unit>(source, row, unit);
    if (const int64_t place = places[row]; place >= 0) unit_of<Unit>(target, place, unit) = value;
  }
};

template <class Unit, class Index>
struct Take {
  Matrix source;
  const Index* rows;
  Matrix target;

  __device__ __forceinline__ void operator()(int64_t row, int64_t unit) const {
    const int64_t from = rows[row];
    Unit value{};
    if (is_inside(from, source.rows)) value = unit_of<Unit>(source, from, unit);
    unit_of<Unit>(target, row, unit) = value;
  }
};

template <class Index>
cudaError_t take(const Gpu& gpu, const Matrix& source, const Index* rows, const Matrix& target) {
  return with_unit(source, target, [&]<class Unit>(Unit, int64_t units) {
    return for_each_unit(gpu, target.rows, units, Take<Unit, Index>{source, rows, target});
  });
}

struct Claim {
  Pillars pillars;
  int* owners;

  __device__ __forceinline__ void operator()(int64_t pillar, int64_t /*unit*/) const {
    const int64_t pixel = pillars.place_of(pillar).pixel;
    if (pixel >= 0) atomicMax(owners + pixel, static_cast<int>(pillar));
  }
};

// The last pillar on each pixel, or -1.
cudaError_t find_owners(const Gpu& gpu, const Pillars& pillars, int* owners) {
  const cudaError_t cleared =
      cudaMemsetAsync(owners, 0xff, pillars.pixels() * sizeof(int), gpu.stream);
  if (cleared != cudaSuccess) return cleared;
  return for_each_unit(gpu, pillars.coors.rows, 1, Claim{pillars, owners});
}

// Writes every value of a planar canvas once. A thread has a few pixels in a band of channels.
template <class Bits, int kPixels>
struct PaintPlanes {
  static constexpr int kBand = 16;

  Matrix features;
  const int* owners;
  Bits* canvas;
  int64_t plane;
  int64_t bands;

  __device__ __forceinline__ void operator()(int64_t task, int64_t /*unit*/) const {
    const int64_t strip = task * kPixels / plane;
    const int64_t pixel = task * kPixels - strip * plane;
    const int64_t cloud = strip / bands;
    const int64_t first = (strip - cloud * bands) * kBand;
    const auto pillars = load_pack<kPixels>(owners + cloud * plane + pixel);
    const auto channels = static_cast<int>(lesser<int64_t>(features.columns - first, kBand));
    Bits* const target = canvas + (cloud * features.columns + first) * plane + pixel;
#pragma unroll 4
    for (int c = 0; c < channels; ++c) {
      Pack<Bits, kPixels> values;
#pragma unroll
      for (int i = 0; i < kPixels; ++i) {
        values[i] = pillars[i] < 0 ? 0 : __ldg(features.row<const Bits>(pillars[i]) + first + c);
      }
      store_pack(target + c * plane, values);
    }
  }
};

template <class Bits, int kPixels>
cudaError_t paint_planes(const Gpu& gpu, const MapSizes& sizes, const Matrix& features,
                         const int* owners, void* canvas) {
  using Paint = PaintPlanes<Bits, kPixels>;
  const int64_t plane = sizes.height * sizes.width;
  const int64_t bands = ceil_div(sizes.channels, Paint::kBand);
  return for_each_unit(gpu, sizes.images * bands * plane / kPixels, 1,
                       Paint{features, owners, static_cast<Bits*>(canvas), plane, bands});
}

template <class Bits>
struct ReadCanvas {
  Pillars pillars;
  const int* owners;
  Maps canvas;
  Matrix features;

  __device__ __forceinline__ void operator()(int64_t pillar, int64_t channel) const {
    const Pillars::Place place = pillars.place_of(pillar);
    const bool is_owner = place.pixel >= 0 && owners[place.pixel] == pillar;
    features.row<Bits>(pillar)[channel] =
        is_owner ? *canvas.at<const Bits>(place.cloud, channel, place.y, place.x) : 0;
  }
};

}  // namespace

cudaError_t launch_place(const Gpu& gpu, const Matrix& source, const int64_t* places,
                         const Matrix& target) {
  const cudaError_t cleared =
      cudaMemsetAsync(target.data, 0, target.rows * target.row_bytes(), gpu.stream);
  if (cleared != cudaSuccess) return cleared;
  return with_unit(source, target, [&]<class Unit>(Unit, int64_t units) {
    return for_each_unit(gpu, source.rows, units, Place<Unit>{source, places, target});
  });
}

cudaError_t launch_take(const Gpu& gpu, const Matrix& source, const int64_t* rows,
                        const Matrix& target) {
  return take(gpu, source, rows, target);
}

cudaError_t launch_paint(const Gpu& gpu, const Pillars& pillars, const Matrix& features,
                         const Maps& canvas, int* owners) {
  if (const cudaError_t status = find_owners(gpu, pillars, owners); status != cudaSuccess) {
    return status;
  }
  if (canvas.channel_stride == 1) {
    return take(gpu, features, owners,
                {canvas.data, pillars.pixels(), features.columns, features.element_bytes});
  }
  constexpr int kPixels = 4;
  const MapSizes& sizes = pillars.canvas;
  return with_bits(features.element_bytes, [&]<class Bits>(Bits) {
    return sizes.height * sizes.width % kPixels == 0
               ? paint_planes<Bits, kPixels>(gpu, sizes, features, owners, canvas.data)
               : paint_planes<Bits, 1>(gpu, sizes, features, owners, canvas.data);
  });
}

cudaError_t launch_read_canvas(const Gpu& gpu, const Pillars& pillars, const Maps& canvas,
                               const Matrix& features, int* owners) {
  if (const cudaError_t status = find_owners(gpu, pillars, owners); status != cudaSuccess) {
    return status;
  }
  return with_bits(features.element_bytes, [&]<class Bits>(Bits) {
    return for_each_unit(gpu, features.rows, features.columns,
                         ReadCanvas<Bits>{pillars, owners, canvas, features});
  });
}

}  // namespace sceneops::voxel_ops::cuda
