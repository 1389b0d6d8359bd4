#include "runner/crc32.h"

#include <array>
#include <cstddef>

namespace sceneops::runner {
namespace {

// Taking a block at a time makes the table look-ups independent, and several times as fast.
constexpr size_t kBlockSize = 16;

// Entry [n][byte] is the remainder of `byte` followed by n zero bytes.
constexpr auto kRemainders = [] {
  constexpr uint32_t kPolynomial = 0xEDB88320;
  std::array<std::array<uint32_t, 256>, kBlockSize> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t remainder = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) {
        remainder = (remainder >> 1) ^ ((remainder & 1) * kPolynomial);
      }
      table[byte] = remainder;
    }
  }
  return tables;
}();

}  // namespace

uint32_t crc32(std::span<const unsigned char> bytes) {
  uint32_t crc = ~uint32_t{0};
  for (; bytes.size() >= kBlockSize; bytes = bytes.subspan(kBlockSize)) {
    uint32_t next = 0;
#pragma GCC unroll 16
    for (size_t i = 0; i < kBlockSize; ++i) {
      const uint32_t carried = i < sizeof(crc) ? (crc >> (8 * i)) & 0xFF : 0;
      next ^= kRemainders[kBlockSize - 1 - i][bytes[i] ^ carried];
    }
    crc = next;
  }
  for (const unsigned char byte : bytes) {
    crc = (crc >> 8) ^ kRemainders[0][(crc ^ byte) & 0xFF];
  }
  return ~crc;
}

}  // namespace sceneops::runner
