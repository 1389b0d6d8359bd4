// The two kernels that read the values: the forward pass, and the samples' gradients.
//
// An item is one query and head. A group of lanes reads a pixel of it, 16 bytes a lane. In a round,
// each lane works out one sample for the warp, and then each group goes through those of its item.

#include <algorithm>
#include <bit>

#include "ops/attention/cuda/levels.cuh"

namespace sceneops::attention_ops {
namespace {

constexpr int kMostThreads = 256;

struct GatherLaunch : AttentionGradients {
  void* output;
  int pieces;     // Of a head.
  int lane_bits;  // Of a group.
  // A block takes heads together that share a cache line, and so its banks.
  int head_bits;
  unsigned query_blocks;
  unsigned head_sets;
};

template <class T>
class Gather {
 public:
  using Real = OpMath<T>;
  static constexpr int kValues = kPieceValues<T>;
  using Pixels = Vector<int, kCorners>;

  __device__ __forceinline__ Gather(const GatherLaunch& params, const LevelTable& table)
      : params_(params), groups_(kWarpSize >> params.lane_bits) {
    const unsigned set = blockIdx.x / params.query_blocks;
    const int64_t image = set / params.head_sets;
    // A lane works out samples for one item, and reads values for another. Both ways, neighbouring
    // lanes use neighbouring words of shared memory.
    const unsigned in_block = warp_index() * groups_ + (lane_index() & (groups_ - 1));
    const int64_t slot =
        int64_t{blockIdx.x % params.query_blocks} * (blockDim.x >> params.lane_bits) + in_block;
    const int64_t place = slot >> params.head_bits;
    const int head =
        (set % params.head_sets << params.head_bits) + (in_block & ((1 << params.head_bits) - 1));
    sampling_item_ =
        place >= params.queries
            ? -1
            : (image * params.queries + table.query_at(params, static_cast<int>(place))) *
                      params.heads +
                  head;
    item = shuffle(sampling_item_, group());
    head_values_ =
        static_cast<const T*>(params.value) +
        (image * params.pixels * params.heads + shuffle(head, group())) * params.channels;
  }

  __device__ __forceinline__ int lanes() const { return 1 << params_.lane_bits; }
  __device__ __forceinline__ int lane_in_group() const { return lane_index() & (lanes() - 1); }
  __device__ __forceinline__ int group() const { return lane_index() >> params_.lane_bits; }

  // The lane that works out a step of a round for this lane's group.
  __device__ __forceinline__ int lane_for(int step) const { return step * groups_ + group(); }
  __device__ __forceinline__ int own_step() const {
    return lane_index() >> (5 - params_.lane_bits);
  }

  // Of the lane's own sample in the round from `first`, or -1.
  __device__ __forceinline__ int64_t own_place(int first) const {
    const int sample = first + own_step();
    return sampling_item_ >= 0 && sample < params_.samples
               ? sampling_item_ * params_.samples + sample
               : -1;
  }

  __device__ __forceinline__ Given<T> own_given(int first) const {
    return {params_, own_place(first), own_place(first) >= 0};
  }

  // The first is negative for a sample that adds nothing.
  static __device__ __forceinline__ Pixels pixels_of(const Sample<Real>& sample) {
    return {sample.is_inside() ? sample.pixel(0) : -1, sample.pixel(1), sample.pixel(2),
            sample.pixel(3)};
  }

  // Calls use(corner, index, value) for a piece of each corner.
  template <class Use>
  __device__ __forceinline__ void read(const Pixels& pixels, int piece, Use use) const {
    const auto pixel_bytes = static_cast<unsigned>(params_.heads) * params_.pieces * kPieceBytes;
    const T* const source = head_values_ + piece * kValues;
    Words<T, kValues> words[kCorners];
#pragma unroll
    for (int corner = 0; corner < kCorners; ++corner) {
      const uint64_t offset = uint64_t{static_cast<unsigned>(pixels[corner])} * pixel_bytes;
      words[corner] = load_words<kValues>(advanced(source, offset));
    }
#pragma unroll
    for (int corner = 0; corner < kCorners; ++corner) {
      const auto values = bit_cast<Vector<T, kValues>>(words[corner]);
#pragma unroll
      for (int i = 0; i < kValues; ++i) use(corner, i, static_cast<Real>(values[i]));
    }
  }

  int64_t item;  // Whose values the lane reads, or -1.

 private:
  const GatherLaunch& params_;
  int groups_;
  int64_t sampling_item_;
  const T* head_values_;
};

template <class T>
__global__ void __launch_bounds__(kMostThreads, 4) forward_kernel(const GatherLaunch params) {
  using Real = OpMath<T>;
  constexpr int kValues = Gather<T>::kValues;
  __shared__ LevelTable table;
  table.fill(params);
  __syncthreads();
  if (params.passed != nullptr && thread_in_grid() == 0) *params.passed = table.is_right;
  const Gather<T> gather(params, table);
  auto* const pixels = dynamic_shared<Vector<int, kCorners>>() + warp_index() * kWarpSize;
  auto* const shares = reinterpret_cast<Vector<Real, kCorners>*>(
                           dynamic_shared<Vector<int, kCorners>>() + blockDim.x) +
                       warp_index() * kWarpSize;

  for (int first_piece = 0; first_piece < params.pieces; first_piece += kWarpSize) {
    // Spare lanes repeat the last piece.
    const int piece = min(first_piece + gather.lane_in_group(), params.pieces - 1);
    Real sums[kValues] = {};
    Given<T> given = gather.own_given(0);
    for (int first = 0, level = 0; first < params.samples; first += gather.lanes()) {
      const Sample<Real> sample =
          given.in(params, table.level_of(first + gather.own_step(), level));
      const Real weight = given.weight(params);
      __syncwarp();
      pixels[lane_index()] = gather.pixels_of(sample);
      shares[lane_index()] = {weight * sample.share(0), weight * sample.share(1),
                              weight * sample.share(2), weight * sample.share(3)};
      __syncwarp();
      given = gather.own_given(first + gather.lanes());
      const int steps = min(gather.lanes(), params.samples - first);
#pragma unroll 1
      for (int step = 0; step < steps; ++step) {
        const Vector<int, kCorners> corners = pixels[gather.lane_for(step)];
        const Vector<Real, kCorners> weights = shares[gather.lane_for(step)];
        if (corners[0] < 0) continue;
        gather.read(corners, piece,
                    [&](int corner, int i, Real value) { sums[i] += weights[corner] * value; });
      }
    }
    if (gather.item < 0 || piece != first_piece + gather.lane_in_group()) continue;
    Vector<T, kValues> results;
#pragma unroll
    for (int i = 0; i < kValues; ++i)
      results[i] = static_cast<T>(table.is_right ? sums[i] : Real{NAN});
    store_vector(static_cast<T*>(params.output) + gather.item * params.channels + piece * kValues,
                 results);
  }
}

// A group hands its four products with the result's gradient back to the sample's own lane.
template <class T>
__global__ void __launch_bounds__(kMostThreads, 4)
    sample_gradients_kernel(const GatherLaunch params) {
  using Real = OpMath<T>;
  constexpr int kValues = Gather<T>::kValues;
  __shared__ LevelTable table;
  table.fill(params);
  __syncthreads();
  const Gather<T> gather(params, table);
  auto* const pixels = dynamic_shared<Vector<int, kCorners>>() + warp_index() * kWarpSize;
  Real* const products =
      reinterpret_cast<Real*>(dynamic_shared<Vector<int, kCorners>>() + blockDim.x) +
      warp_index() * kWarpSize * kCorners;
  const auto grad_at = [&](int piece) {
    Vector<Real, kValues> grads{};
    if (gather.item < 0 || piece >= params.pieces) return grads;
    const auto values = load_vector<kValues>(static_cast<const T*>(params.grad) +
                                             gather.item * params.channels + piece * kValues);
#pragma unroll
    for (int i = 0; i < kValues; ++i) grads[i] = static_cast<Real>(values[i]);
    return grads;
  };
  const int piece = gather.lane_in_group();
  const Vector<Real, kValues> grads = grad_at(piece);

  Given<T> next = gather.own_given(0);
  for (int first = 0, level = 0; first < params.samples; first += gather.lanes()) {
    const Given<T> given = next;
    const auto own_sample = [&] {
      return given.in(params, table.level_of(first + gather.own_step(), level));
    };
    pixels[lane_index()] = gather.pixels_of(own_sample());
    __syncwarp();
    next = gather.own_given(first + gather.lanes());
    const int steps = min(gather.lanes(), params.samples - first);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const Vector<int, kCorners> corners = pixels[gather.lane_for(step)];
      Real sums[kCorners] = {};
      if (corners[0] >= 0 && piece < params.pieces) {
        gather.read(corners, piece,
                    [&](int corner, int i, Real value) { sums[corner] += grads[i] * value; });
#pragma unroll 1
        for (int further = piece + kWarpSize; further < params.pieces; further += kWarpSize) {
          const Vector<Real, kValues> others = grad_at(further);
          gather.read(corners, further,
                      [&](int corner, int i, Real value) { sums[corner] += others[i] * value; });
        }
      }
      // Two exchanges leave each of four lanes with one corner's sum over them.
      const bool is_odd = (piece & 1) != 0;
      const bool is_upper = (piece & 2) != 0;
      const auto exchange = [](bool keeps_second, Real first, Real second, int distance) {
        return (keeps_second ? second : first) +
               __shfl_xor_sync(kFullMask, keeps_second ? first : second, distance);
      };
      Real sum = exchange(is_upper, exchange(is_odd, sums[0], sums[1], 1),
                          exchange(is_odd, sums[2], sums[3], 1), 2);
      for (int distance = kCorners; distance < gather.lanes(); distance *= 2) {
        sum += __shfl_xor_sync(kFullMask, sum, distance);
      }
      if (piece < kCorners) products[gather.lane_for(step) * kCorners + piece] = sum;
    }
    __syncwarp();
    if (const int64_t place = gather.own_place(first); place >= 0) {
      const Sample<Real> sample = own_sample();  // Keeping it would take too many registers.
      const auto gradients =
          sample.gradients(load_vector<kCorners>(products + lane_index() * kCorners).values);
      const Real factor = !table.is_right      ? Real{NAN}
                          : sample.is_inside() ? given.weight(params)
                                               : 0;
      write_real<T>(params.grad_locations, 2 * place, factor * gradients.x);
      write_real<T>(params.grad_locations, 2 * place + 1, factor * gradients.y);
      write_real<T>(params.grad_weights, place, table.is_right ? gradients.weight : Real{NAN});
    }
  }
}

template <class T>
void launch_gather(void (*kernel)(GatherLaunch), const Gpu& gpu, GatherLaunch params) {
  constexpr int kLineLanes = 128 / kPieceBytes;
  params.pieces = static_cast<int>(params.channels * sizeof(T) / kPieceBytes);
  const int lanes = std::clamp<int>(std::bit_ceil<unsigned>(params.pieces), kCorners, kWarpSize);
  params.lane_bits = std::countr_zero<unsigned>(lanes);
  params.head_bits = lanes < kLineLanes && params.heads % 2 == 0 ? 1 : 0;
  // Only an encoder's queries gain from sharing a block.
  const int threads = params.queries == params.pixels ? kMostThreads : 128;
  params.query_blocks =
      max<int64_t>(ceil_div(params.queries << params.head_bits, threads / lanes), 1);
  params.head_sets = params.heads >> params.head_bits;
  launch(kernel, gpu, params.batch_size * params.head_sets * params.query_blocks, threads,
         threads * kCorners * (sizeof(int) + sizeof(OpMath<T>)), params);
}

}  // namespace

void attend(const Gpu& gpu, const Attention& params, void* output) {
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    launch_gather<T>(forward_kernel<T>, gpu,
                     {{params, nullptr, nullptr, {}, {}}, output, 0, 0, 0, 0, 0});
  });
}

void sample_gradients(const Gpu& gpu, const AttentionGradients& params) {
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    launch_gather<T>(sample_gradients_kernel<T>, gpu, {params, nullptr, 0, 0, 0, 0, 0});
  });
}

}  // namespace sceneops::attention_ops
