#include "runner/signature.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <sstream>

#include "runner/error.h"
#include "runner/npy.h"
#include "runner/npy_header.h"

namespace sceneops::runner {
namespace {

// The value that each named size has taken.
using KnownSizes = std::map<std::string, std::string>;

// "float32 (N0, 4)"
std::string describe_parameter(const TensorParameter& parameter, const KnownSizes& known) {
  std::vector<std::string> sizes;
  sizes.reserve(parameter.sizes.size());
  for (const std::string& size : parameter.sizes) {
    sizes.push_back(known.contains(size) ? size + "=" + known.at(size) : size);
  }
  return c10::str(c10::Join(" or ", parameter.dtypes), " (", c10::Join(", ", sizes),
                  sizes.size() == 1 ? ",)" : ")");
}

bool fits(const TensorParameter& parameter, const at::Tensor& array, KnownSizes& known) {
  const std::vector<std::string>& dtypes = parameter.dtypes;
  if (std::find(dtypes.begin(), dtypes.end(), dtype_name(array.scalar_type())) == dtypes.end() ||
      array.sizes().size() != parameter.sizes.size()) {
    return false;
  }
  for (size_t i = 0; i < parameter.sizes.size(); ++i) {
    const std::string& size = parameter.sizes[i];
    const std::string actual = std::to_string(array.sizes()[i]);
    const bool is_number = std::isdigit(static_cast<unsigned char>(size.front())) != 0;
    if (actual != (is_number ? size : known.try_emplace(size, actual).first->second)) {
      return false;
    }
  }
  return true;
}

std::string list_parameters(std::span<const TensorParameter> parameters) {
  std::vector<std::string> descriptions;
  for (const TensorParameter& parameter : parameters) {
    descriptions.push_back(parameter.name + ": " + describe_parameter(parameter, {}));
  }
  return descriptions.empty() ? "none" : c10::Join(", ", descriptions);
}

}  // namespace

std::vector<TensorParameter> parse_signature(std::string_view text) {
  std::vector<TensorParameter> parameters;
  std::istringstream entries{std::string(text)};
  for (std::string entry; std::getline(entries, entry, ';');) {
    TensorParameter& parameter = parameters.emplace_back();
    std::istringstream words(entry);
    std::string dtypes;
    words >> parameter.name >> dtypes;
    std::istringstream choices(dtypes);
    for (std::string dtype; std::getline(choices, dtype, '|');) {
      parameter.dtypes.push_back(dtype);
    }
    for (std::string size; words >> size;) {
      parameter.sizes.push_back(size);
    }
  }
  return parameters;
}

void check_signature(std::span<const TensorParameter> parameters,
                     std::span<const NamedArray> arrays) {
  if (arrays.size() != parameters.size()) {
    fail(arrays.size() > parameters.size() ? "too many" : "too few", " inputs (", arrays.size(),
         ") for a package that takes ", list_parameters(parameters));
  }
  KnownSizes known;
  for (size_t i = 0; i < arrays.size(); ++i) {
    const KnownSizes from_earlier_inputs = known;
    if (!fits(parameters[i], arrays[i].array, known)) {
      fail("argument '", parameters[i].name, "': ", arrays[i].name,
           ": the package was compiled for ",
           describe_parameter(parameters[i], from_earlier_inputs), ", got ",
           describe_array(arrays[i].array));
    }
  }
}

}  // namespace sceneops::runner
