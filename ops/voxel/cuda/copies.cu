// The kernels that only move values: points into voxels and back, and pillars to and from a canvas.

#include "ops/common/cuda/for_each.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/voxel/kernels.h"

namespace sceneops::voxel_ops {
namespace {

// Calls run(Unit{}, units in a row), for the widest memory access that suits both matrices.
template <class Run>
void dispatch_unit(const Matrix& source, const Matrix& target, Run run) {
  const int bytes = access_bytes(target.row_bytes(), {source.data, target.data});
  const int64_t units = target.row_bytes() / bytes;
  if (bytes == sizeof(uint4)) return run(uint4{}, units);
  dispatch_bits(bytes, [&](auto bits) { run(bits, units); });
}

template <class Unit>
__device__ __forceinline__ Unit& unit_of(const Matrix& matrix, int64_t row, int64_t unit) {
  return reinterpret_cast<Unit*>(matrix.bytes_of(row))[unit];
}

template <class Unit>
struct ScatterRow {
  Matrix source;
  const int64_t* places;
  Matrix target;

  __device__ __forceinline__ void operator()(int64_t row, int64_t unit) const {
    const Unit value = unit_of<Unit>(source, row, unit);
    if (const int64_t place = places[row]; place >= 0) unit_of<Unit>(target, place, unit) = value;
  }
};

template <class Unit, class Index>
struct GatherRow {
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
void gather(const Gpu& gpu, const Matrix& source, const Index* rows, const Matrix& target) {
  dispatch_unit(source, target, [&]<class Unit>(Unit, int64_t units) {
    for_each_in_rows(gpu, target.rows, units, GatherRow<Unit, Index>{source, rows, target});
  });
}

struct ClaimPixel {
  Pillars pillars;
  int* owners;

  __device__ __forceinline__ void operator()(int64_t pillar, int64_t /*unit*/) const {
    const int64_t pixel = pillars.place_of(pillar).pixel;
    if (pixel >= 0) atomicMax(owners + pixel, static_cast<int>(pillar));
  }
};

// The last pillar on each pixel, or -1.
DeviceBuffer<int> find_owners(const Gpu& gpu, const Pillars& pillars) {
  DeviceBuffer<int> owners(pillars.pixels());
  check(cudaMemsetAsync(owners.get(), 0xff, pillars.pixels() * sizeof(int), gpu.stream));
  for_each_in_rows(gpu, pillars.coors.rows, 1, ClaimPixel{pillars, owners.get()});
  return owners;
}

// Writes every value of an NCHW canvas once. A thread has a few pixels in a band of channels.
template <class Bits, int kPixels>
struct WritePlanes {
  static constexpr int kBand = 16;

  Matrix features;
  const int* owners;
  Bits* canvas;
  int64_t plane;
  int64_t bands;

  __device__ __forceinline__ void operator()(int64_t item, int64_t /*unit*/) const {
    const int64_t strip = item * kPixels / plane;
    const int64_t pixel = item * kPixels - strip * plane;
    const int64_t cloud = strip / bands;
    const int64_t first = (strip - cloud * bands) * kBand;
    const auto pillars = load_vector<kPixels>(owners + cloud * plane + pixel);
    const auto channels = static_cast<int>(min<int64_t>(features.columns - first, kBand));
    Bits* const target = canvas + (cloud * features.columns + first) * plane + pixel;
#pragma unroll 4
    for (int c = 0; c < channels; ++c) {
      Vector<Bits, kPixels> values;
#pragma unroll
      for (int i = 0; i < kPixels; ++i) {
        values[i] = pillars[i] < 0 ? 0 : __ldg(features.row<const Bits>(pillars[i]) + first + c);
      }
      store_vector(target + c * plane, values);
    }
  }
};

template <class Bits, int kPixels>
void write_planes(const Gpu& gpu, const NchwSizes& sizes, const Matrix& features, const int* owners,
                  void* canvas) {
  using Write = WritePlanes<Bits, kPixels>;
  const int64_t plane = sizes.height * sizes.width;
  const int64_t bands = ceil_div(sizes.channels, Write::kBand);
  for_each_in_rows(gpu, sizes.images * bands * plane / kPixels, 1,
                   Write{features, owners, static_cast<Bits*>(canvas), plane, bands});
}

template <class Bits>
struct ReadCanvas {
  Pillars pillars;
  const int* owners;
  Accessor canvas;
  Matrix features;

  __device__ __forceinline__ void operator()(int64_t pillar, int64_t channel) const {
    const Pillars::Place place = pillars.place_of(pillar);
    const bool is_owner = place.pixel >= 0 && owners[place.pixel] == pillar;
    features.row<Bits>(pillar)[channel] =
        is_owner ? *canvas.at<const Bits>(place.cloud, channel, place.y, place.x) : 0;
  }
};

}  // namespace

void scatter_rows(const Gpu& gpu, const RowCopyParams& params) {
  const Matrix& target = params.target;
  check(cudaMemsetAsync(target.data, 0, target.rows * target.row_bytes(), gpu.stream));
  dispatch_unit(params.source, target, [&]<class Unit>(Unit, int64_t units) {
    for_each_in_rows(gpu, params.source.rows, units,
                     ScatterRow<Unit>{params.source, params.indices, target});
  });
}

void gather_rows(const Gpu& gpu, const RowCopyParams& params) {
  gather(gpu, params.source, params.indices, params.target);
}

void write_canvas(const Gpu& gpu, const CanvasParams& params) {
  const Matrix& features = params.features;
  void* const canvas = params.canvas.data;
  const DeviceBuffer<int> owners = find_owners(gpu, params.pillars);
  if (params.canvas.channel_stride == 1) {
    return gather(gpu, features, owners.get(),
                  {canvas, params.pillars.pixels(), features.columns, features.element_bytes});
  }
  constexpr int kPixels = 4;
  const NchwSizes& sizes = params.pillars.canvas;
  dispatch_bits(features.element_bytes, [&]<class Bits>(Bits) {
    if (sizes.height * sizes.width % kPixels == 0) {
      write_planes<Bits, kPixels>(gpu, sizes, features, owners.get(), canvas);
    } else {
      write_planes<Bits, 1>(gpu, sizes, features, owners.get(), canvas);
    }
  });
}

void read_canvas(const Gpu& gpu, const CanvasParams& params) {
  const Matrix& features = params.features;
  const DeviceBuffer<int> owners = find_owners(gpu, params.pillars);
  dispatch_bits(features.element_bytes, [&]<class Bits>(Bits) {
    for_each_in_rows(gpu, features.rows, features.columns,
                     ReadCanvas<Bits>{params.pillars, owners.get(), params.canvas, features});
  });
}

}  // namespace sceneops::voxel_ops
