// The kernels of sparse convolution. All arrays are contiguous.

#pragma once

#include <variant>
#include <vector>

#include "ops/common/accessor.h"
#include "ops/common/device.h"
#include "ops/sparse/geometry.h"
#include "ops/sparse/site_trie.h"
#include "ops/sparse/steps.h"

namespace sceneops::sparse_ops {

using Step = std::variant<Invert, CountNeighbors, Pool<float>, Pool<double>, Unpool<float>,
                          Unpool<double>, Reorder<uint16_t>, Reorder<uint32_t>, Reorder<uint64_t>,
                          Densify<uint16_t>, Densify<uint32_t>, Densify<uint64_t>>;

void run_step(Cpu cpu, Rows rows, int64_t columns, const Step& step);
void run_step(const Gpu& gpu, Rows rows, int64_t columns, const Step& step);

// A caller's sites, in any order.
struct GivenSites {
  const int* sites;
  const bool* mask;  // Which rows count. May be null.
  int64_t rows;
};

// The windows that hold one of some sites.
struct ReachedSites {
  Reach reach;
  const int* sites;
  Rows rows;
};

// The CPU's index of a set of sites is their keys, in ascending order.

// A site outside the grid has kNoKey, and repeats stay. `order` gets each key's row.
std::vector<int64_t> sorted_keys(Cpu cpu, const Grid& grid, const GivenSites& given, int* order);
std::vector<int64_t> sorted_keys(Cpu cpu, const Grid& grid, const ReachedSites& reached);
void write_sites(Cpu cpu, const Grid& grid, const std::vector<int64_t>& keys, int* sites);

// A GPU's index is a trie.

enum Fault : int8_t { kNoFault, kOverflow, kBadSite };

struct Status {
  int count;  // Of the distinct sites in the grid, up to the capacity.
  int fault;  // The worst of this set and those that it was reached from.
};

struct TrieParams {
  Grid grid;
  SiteTrie trie;
  int* sites;  // Gets them in ascending order.
  Status* status;
};

// `order` gets each site's row.
void build_trie(const Gpu& gpu, const TrieParams& params, const GivenSites& given, int* order);
void build_trie(const Gpu& gpu, const TrieParams& params, const ReachedSites& reached,
                const Status* inputs);

struct NeighborParams {
  Grid grid;               // Of the inputs.
  const int* input_order;  // Their rows in ascending order, or null if they are in it.
  Window window;
  const int* sites;  // Of the result, in ascending order.
  const int* order;  // Their rows of the map, or null for the same order.
  Rows rows;
  int* neighbors;
};

void find_neighbors(Cpu cpu, const NeighborParams& params, const std::vector<int64_t>& inputs);
void find_neighbors(const Gpu& gpu, const NeighborParams& params, const SiteTrie& inputs);

// On a GPU, the products need channel counts that are multiples of this, and aligned arrays.
constexpr int kChannelMultiple = 8;

// Whether the products take half types.
inline bool has_tensor_cores(Cpu /*cpu*/) {
  return false;
}
bool has_tensor_cores(const Gpu& gpu);

// What a convolution and its weight's gradient share.
struct Product {
  Dtype dtype;
  NeighborMap map;
  int64_t in_channels;
  int64_t out_channels;
  const void* features;
};

struct ConvParams : Product {
  const int* count;      // Of the map's rows, as in Rows.
  const void* weight;    // (out_channels, taps, in_channels)
  const void* bias;      // May be null.
  const void* residual;  // May be null.
  bool relu;
  void* output;
};

void convolve(Cpu cpu, const ConvParams& params);
void convolve(const Gpu& gpu, const ConvParams& params);

struct WeightGradientParams : Product {
  const void* grad;
  void* grad_weight;
};

void weight_gradient(Cpu cpu, const WeightGradientParams& params);
void weight_gradient(const Gpu& gpu, const WeightGradientParams& params);

}  // namespace sceneops::sparse_ops
