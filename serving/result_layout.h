#pragma once

#include <ATen/core/ivalue.h>

#include <span>
#include <string_view>
#include <vector>

namespace sceneops::serving {

/// How the flat tensors that a package returns were nested in Python.
struct ResultLayout {
  bool is_leaf = true;
  std::vector<ResultLayout> children;
  std::vector<c10::IValue> keys;  ///< One for each child of a dict; none for a sequence.
};

/// Reads a tree as torch.utils._pytree.treespec_dumps writes it. Throws if it is malformed.
ResultLayout parse_result_layout(std::string_view specification);

/// Tuples and dicts of `tensors`, or one flat tuple if their number does not fit the layout.
c10::IValue nest_results(const ResultLayout& layout, std::span<const at::Tensor> tensors);

}  // namespace sceneops::serving
