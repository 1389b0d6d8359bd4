#include "serving/package_target.h"

#include <sys/utsname.h>

#include "serving/error.h"

namespace sceneops::serving {
namespace {

std::string recorded(const PackageMetadata& metadata, const std::string& key) {
  const auto entry = metadata.find(key);
  return entry == metadata.end() ? "" : entry->second;
}

bool lacks_instructions([[maybe_unused]] std::string_view instructions) {
#ifdef __x86_64__
  return (instructions.starts_with("AVX512") && !__builtin_cpu_supports("avx512f")) ||
         (instructions.starts_with("AVX2") && !__builtin_cpu_supports("avx2"));
#else
  return false;
#endif
}

}  // namespace

void check_package_target(const PackageMetadata& metadata, c10::Device device) {
  const std::string wanted = c10::DeviceTypeName(device.type(), /*lower_case=*/true);
  const std::string compiled = recorded(metadata, "AOTI_DEVICE_KEY");
  if (!compiled.empty() && compiled != wanted) {
    fail("was compiled for ", compiled, ", not for ", wanted, "; run it on ", compiled,
         ", or export it again");
  }
  utsname system{};
  const std::string machine = recorded(metadata, "AOTI_MACHINE");
  if (!machine.empty() && ::uname(&system) == 0 && machine != system.machine) {
    fail("was compiled for ", machine, ", not for ", std::string(system.machine),
         "; export it again here");
  }
  const std::string instructions = recorded(metadata, "AOTI_CPU_ISA");
  if (device.is_cpu() && lacks_instructions(instructions)) {
    fail("was compiled for ", instructions, ", which this processor lacks; export it again here");
  }
}

std::string wrong_gpu_note(const PackageMetadata& metadata, std::string_view cause) {
  const std::string capability = recorded(metadata, "AOTI_COMPUTE_CAPABILITY");
  // When one of our operators has no code for the GPU, its message does not mention the driver.
  const bool lacks_kernel = cause.find("CUDA driver error") != std::string_view::npos &&
                            cause.find("kernel image") != std::string_view::npos;
  if (!lacks_kernel || capability.empty()) {
    return "";
  }
  return c10::str("; the package was compiled for sm_", capability, ", so export it again here");
}

}  // namespace sceneops::serving
