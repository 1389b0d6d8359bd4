#pragma once

#include <ATen/core/ivalue.h>

#include <span>
#include <string_view>
#include <vector>

#include "ops/common/export.h"

namespace sceneops::serving {

/// How the flat tensors that a package takes or returns were nested in Python.
struct Nesting {
  bool is_leaf = true;
  std::vector<Nesting> children;
  std::vector<c10::IValue> keys;  ///< One for each child of a dict; none for a sequence.
};

/// Reads a tree as torch.utils._pytree.treespec_dumps writes it. Throws if it is malformed.
SCENEOPS_API Nesting parse_nesting(std::string_view specification);

size_t count_leaves(const Nesting& nesting);

/// Tuples and dicts of `tensors`, or one flat tuple if their number does not fit the nesting.
SCENEOPS_API c10::IValue nest_results(const Nesting& nesting, std::span<const at::Tensor> tensors);

}  // namespace sceneops::serving
