#pragma once

#include <filesystem>

namespace sceneops::runner {

/// Throws if an entry of a torch archive does not match its CRC-32, which torch never checks. A
/// file that is no archive passes, for the loader to judge.
void verify_archive(const std::filesystem::path& path);

}  // namespace sceneops::runner
