#include "runner/model.h"

#include <algorithm>

#include "runner/error.h"
#include "runner/file.h"
#include "runner/package.h"
#include "runner/torchscript.h"
#include "runner/zip_directory.h"

namespace sceneops::runner {

Model load_model(const ModelRequest& request) {
  return with_context(request.path.string(), [&] {
    const std::vector<ZipEntry> entries = read_zip_directory(File::open(request.path));
    if (const std::vector<std::string> names = packaged_models(entries); !names.empty()) {
      return load_package(request, names);
    }
    const auto marks_pt2 = [](const ZipEntry& entry) {
      return entry.name.ends_with("/archive_format");
    };
    if (std::any_of(entries.begin(), entries.end(), marks_pt2)) {
      fail("holds an exported program, but no compiled one; use sceneops.export.save_package");
    }
    if (entries.empty() && request.path.extension() == ".pt2") {
      fail("is not an AOTInductor package, or is cut off");
    }
    return load_torchscript(request);
  });
}

}  // namespace sceneops::runner
