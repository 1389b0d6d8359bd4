#pragma once

#include <cstdint>
#include <span>

namespace sceneops::runner {

/// The CRC-32 that zip archives record.
uint32_t crc32(std::span<const unsigned char> bytes);

}  // namespace sceneops::runner
