#include "serving/signature.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <sstream>

#include "serving/error.h"

namespace sceneops::serving {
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
  return c10::Join(" or ", parameter.dtypes) + " " + format_shape(sizes);
}

bool fits(const TensorParameter& parameter, const at::Tensor& tensor, KnownSizes& known) {
  const std::vector<std::string>& dtypes = parameter.dtypes;
  if (std::find(dtypes.begin(), dtypes.end(), dtype_name(tensor.scalar_type())) == dtypes.end() ||
      tensor.sizes().size() != parameter.sizes.size()) {
    return false;
  }
  for (size_t i = 0; i < parameter.sizes.size(); ++i) {
    const std::string& size = parameter.sizes[i];
    const std::string actual = std::to_string(tensor.sizes()[i]);
    const bool is_number = std::isdigit(static_cast<unsigned char>(size.front())) != 0;
    if (actual != (is_number ? size : known.try_emplace(size, actual).first->second)) {
      return false;
    }
  }
  return true;
}

std::string list_parameters(const Signature& parameters) {
  std::vector<std::string> descriptions;
  for (const TensorParameter& parameter : parameters) {
    descriptions.push_back(parameter.name + ": " + describe_parameter(parameter, {}));
  }
  return descriptions.empty() ? "none" : c10::Join(", ", descriptions);
}

}  // namespace

Signature parse_signature(std::string_view text) {
  Signature parameters;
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

void check_signature(const Signature& parameters, std::span<const NamedTensor> inputs) {
  if (inputs.size() != parameters.size()) {
    fail(inputs.size() > parameters.size() ? "too many" : "too few", " inputs (", inputs.size(),
         ") for a package that takes ", list_parameters(parameters));
  }
  KnownSizes known;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const KnownSizes from_earlier_inputs = known;
    if (!fits(parameters[i], inputs[i].tensor, known)) {
      fail("argument '", parameters[i].name, "': ", inputs[i].name,
           ": the package was compiled for ",
           describe_parameter(parameters[i], from_earlier_inputs), ", got ",
           describe_tensor(inputs[i].tensor));
    }
  }
}

std::string dtype_name(c10::ScalarType dtype) {
  return c10::str(c10::getDtypeNames(dtype).first);
}

std::string describe_tensor(const at::Tensor& tensor) {
  return dtype_name(tensor.scalar_type()) + " " + format_shape(tensor.sizes());
}

}  // namespace sceneops::serving
