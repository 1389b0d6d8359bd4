// The kernels of sparse convolution. All arrays are contiguous.

#pragma once

#include <variant>

#include "ops/common/accessor.h"
#include "ops/common/device.h"
#include "ops/sparse/geometry.h"
#include "ops/sparse/steps.h"

namespace sceneops::sparse_ops {

using Step =
    std::variant<WriteKey, WriteSite, CheckKey, ListWindows, Invert, CountNeighbors, Pool<float>,
                 Pool<double>, Unpool<float>, Unpool<double>, Densify<uint16_t>, Densify<uint32_t>,
                 Densify<uint64_t>, AddParts<float>, AddParts<double>>;

void run_step(Cpu cpu, int64_t rows, int64_t columns, const Step& step);
void run_step(const Gpu& gpu, int64_t rows, int64_t columns, const Step& step);

// On CUDA, torch sorts in place of these two.

// A stable sort. `rows` gets the place that each key had.
void sort_keys(Cpu cpu, int64_t* keys, int64_t* rows, int64_t count);
// Moves the distinct keys to the front, in ascending order and without kNoKey, and counts them.
int64_t keep_distinct_keys(Cpu cpu, int64_t* keys, int64_t count, int64_t largest);

struct NeighborParams {
  SiteIndex inputs;
  Window window;
  const int* sites;      // Of the result.
  const int64_t* order;  // Their rows in ascending order, or null if they are in it.
  int64_t rows;
  int* neighbors;
};

void find_neighbors(Cpu cpu, const NeighborParams& params);
void find_neighbors(const Gpu& gpu, const NeighborParams& params);

// What a convolution and its weight's gradient share. Values are float32 or float64.
struct Product {
  Dtype dtype;
  NeighborMap map;
  int64_t in_channels;
  int64_t out_channels;
  const void* features;
};

struct ConvParams : Product {
  const void* weight;    // (out_channels, taps, in_channels)
  const void* bias;      // May be null.
  const void* residual;  // May be null.
  bool relu;
  void* output;
};

void convolve(Cpu cpu, const ConvParams& params);
void convolve(const Gpu& gpu, const ConvParams& params);

// The map's rows are cut into parts, each of which gives a gradient of its own.
struct WeightGradientParams : Product {
  const void* grad;
  int64_t part_count;
  void* parts;  // (part_count, out_channels, taps, in_channels), all zero at first.

  SCENEOPS_INLINE int64_t first_row(int64_t part) const { return map.rows * part / part_count; }
};

void weight_gradient_parts(Cpu cpu, const WeightGradientParams& params);
void weight_gradient_parts(const Gpu& gpu, const WeightGradientParams& params);

}  // namespace sceneops::sparse_ops
