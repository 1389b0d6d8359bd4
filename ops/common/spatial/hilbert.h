// The index of a grid cell along a Hilbert curve. Consecutive indices are neighbouring cells, so a
// run of sorted items has a tighter bounding box than along a Morton curve.

#pragma once

#include <cstdint>

#include "ops/common/portable.h"

namespace sceneops::spatial {

// The kDims index bits of each coordinate bit from `top - 1` down to `bottom`, after the index bits
// `above`. It reflects and exchanges the lower bits of `cell`, so that a next call can go on.
template <int kDims, class Word>
SCENEOPS_INLINE Word hilbert_digits(Word (&cell)[kDims], int top, int bottom, Word above) {
  Word digits{};
  if constexpr (kDims == 2) {
    // The plane needs half the operations, and no Gray code.
    for (int bit = top - 1; bit >= bottom; --bit) {
      const Word right = cell[0] >> bit & 1;
      const Word up = cell[1] >> bit & 1;
      digits = digits << 2 | (right << 1 | (right ^ up));
      // The lower quadrants hold the curve mirrored in a diagonal.
      const Word change = (cell[0] ^ cell[1] ^ (0 - right)) & (up - 1);
      cell[0] ^= change;
      cell[1] ^= change;
    }
  } else {
    // Skilling's method (2004), in which the interleaved bits are the index's Gray code.
    for (int bit = top - 1; bit >= bottom; --bit) {
      const uint32_t lower = (1U << bit) - 1;
      SCENEOPS_UNROLL
      for (int axis = 0; axis < kDims; ++axis) {
        const Word is_high = cell[axis] >> bit & 1;
        const Word exchanged = (cell[0] ^ cell[axis]) & lower & (is_high - 1);
        cell[0] ^= exchanged | (lower & (0 - is_high));
        cell[axis] ^= exchanged;
        digits = digits << 1 | is_high;
      }
    }
    digits ^= (above & 1) << (kDims * (top - bottom) - 1);
    SCENEOPS_UNROLL
    for (int shift = 1; shift < 32; shift *= 2) digits ^= digits >> shift;
  }
  return digits;
}

// The index is `high << low_bits | low`. GPUs and SIMD lanes work fastest on 32-bit halves.
template <class Word>
struct HilbertHalves {
  Word high;
  Word low;
  int low_bits;
};

// Word is uint32_t, or a SIMD vector of them. Each coordinate has `bits` bits: at least 2, and so
// few that a half fits a word. Overwrites `cell`.
template <int kDims, class Word>
SCENEOPS_INLINE HilbertHalves<Word> hilbert_halves(Word (&cell)[kDims], int bits) {
  const Word high = hilbert_digits(cell, bits, bits / 2, Word{});
  return {high, hilbert_digits(cell, bits / 2, 0, high), kDims * (bits / 2)};
}

template <int kDims>
SCENEOPS_INLINE uint64_t hilbert_index(uint32_t (&cell)[kDims], int bits) {
  const HilbertHalves<uint32_t> index = hilbert_halves(cell, bits);
  return uint64_t{index.high} << index.low_bits | index.low;
}

}  // namespace sceneops::spatial
